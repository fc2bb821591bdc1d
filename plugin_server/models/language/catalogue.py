"""From the name of a model to something that can be asked, for those allowed to ask it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pathrag.chat import ChatModel, Prompt
from plugin_server.core.jobs import Job
from plugin_server.core.settings import ModelSettings
from plugin_server.errors import AccessError, RequestError, UnavailableError
from plugin_server.models.language.address import Address, is_url
from plugin_server.models.language.endpoint import EndpointChat
from plugin_server.models.language.local import ChooseModel, LocalChat
from plugin_server.models.language.presets import PRESETS, SMOLVLM, display_name, find_preset
from plugin_server.workers.devices import has_gpu_driver
from plugin_server.workers.pool import WorkerPool

AUTO = "auto"
NO_MEDICAL_MODEL = (
    "No medical vision-language model is set up, and no other is used unless you name it. "
    "On a GPU with 11 GB, accept the terms at huggingface.co/google/medgemma-1.5-4b-it and run "
    "`hf auth login`; without one, set vlm to the URL of a server that has a medical model, or "
    "to medgemma (minutes for each view)."
)
Chat = LocalChat | EndpointChat
Role = Literal["vlm", "reasoner", "knowledge_llm"]
_ROLES: tuple[Role, ...] = ("vlm", "reasoner", "knowledge_llm")
_OPENAI = "https://api.openai.com/v1"


@dataclass(frozen=True)
class TextModel:
    """A chat model as the knowledge step wants it: text in, text out, and an error on failure."""

    chat: ChatModel

    @property
    def name(self) -> str:
        return self.chat.name

    def complete(self, prompt: str) -> str:
        (reply,) = self.chat.replies([Prompt(prompt)], lambda _: None)
        if reply.failure:
            raise UnavailableError(f"The knowledge model failed. {reply.failure}")
        return reply.text.strip()


class Models:
    """No model is loaded, downloaded or contacted until it is asked something."""

    def __init__(self, settings: ModelSettings, pool: WorkerPool) -> None:
        self._settings = settings
        self._pool = pool

    def offered(self) -> list[str]:
        """The names that any client may choose. They give away no path and no address."""
        return [*self._offers(), "none"]

    def for_answer(self, vlm: str, reasoner: str, job: Job) -> tuple[Chat | None, Chat | None]:
        """The models of those names, or the configured ones for empty names.

        No reasoner means that the vision-language model reasons too. "auto" gives a medical model
        or none: see `why_no_vlm`.
        """
        seer, thinker = self._choose("vlm", vlm, job), self._choose("reasoner", reasoner, job)
        if seer == "same":
            raise RequestError('Only the reasoner can be "same". Name a model, or "none".')
        return (
            self._open("vlm", seer, job),
            None if thinker in ("same", seer) else self._open("reasoner", thinker, job),
        )

    def why_no_vlm(self, vlm: str) -> str:
        """What to tell the user when `for_answer` gave no model for `vlm`. Empty for "none"."""
        return NO_MEDICAL_MODEL if (_source(vlm) or self._configured("vlm")) == AUTO else ""

    def wants_no_reasoner(self, reasoner: str) -> bool:
        """Whether this name, or the configured one for an empty name, is "none"."""
        return (reasoner.strip() or self._settings.reasoner).lower() == "none"

    def knowledge(self, job: Job) -> TextModel | None:
        """The configured knowledge model, if there is one."""
        chat = self._open("knowledge_llm", self._choose("knowledge_llm", "", job), job)
        return TextModel(chat) if chat else None

    def _configured(self, role: Role) -> str:
        default = ModelSettings.model_fields[role].default
        return _source(getattr(self._settings, role) or default)

    def _offers(self) -> dict[str, str]:
        sources = [self._configured("vlm"), self._configured("reasoner")]
        sources += [SMOLVLM.source] if AUTO in sources else []
        sources += map(_source, self._settings.other_models.split(","))
        return {
            name: source
            for source in sources
            if source not in ("", "none", "same") and (name := _public_name(source))
        }

    def _choose(self, role: Role, name: str, job: Job) -> str:
        source, offers = _source(name), self._offers()
        if not source:
            return self._configured(role)
        for offer, offered in offers.items():
            if name.strip().lower() == offer.lower() or (source == offered and find_preset(source)):
                return offered
        if job.trusted or source in ("none", "same"):
            return source
        raise AccessError(
            f"This server does not offer that model. Choose one of: {', '.join(self.offered())}. "
            "Whoever runs it can add more with the setting other_models."
        )

    def _open(self, role: Role, source: str, job: Job) -> Chat | None:
        if source == AUTO:
            on_cpu = not has_gpu_driver() or self._pool.is_cpu_only
            source = (None if on_cpu else self._pool.run(ChooseModel(), job)) or "none"
        if source in ("none", "same"):
            return None
        if is_url(source):
            address = Address.parse(source)
            return EndpointChat(address, self._key(role, address), self._settings, job)
        folder = Path(source).expanduser()
        if os.path.isdir(folder):  # noqa: PTH112 (Path's raises on long names)
            source = str(folder.resolve())
        elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
            raise RequestError(
                f"There is no model {source!r}. Give a preset "
                f"({', '.join(preset.name for preset in PRESETS)}), a Hugging Face id, a folder, "
                "a URL such as http://localhost:8000/v1, or none."
            )
        return LocalChat(source, role, self._pool, job)

    def _key(self, role: Role, address: Address) -> str | None:
        """A key goes to the endpoint that it is configured beside, and to no other.

        A key beside no endpoint is for the one that a trusted caller names for its role.
        """
        for other in sorted(_ROLES, key=lambda other: other != role):
            key, source = getattr(self._settings, f"{other}_api_key"), self._configured(other)
            if not key:
                continue
            if is_url(source):
                belongs = Address.parse(source).base_url == address.base_url
            else:
                listed = [_source(entry) for entry in self._settings.other_models.split(",")]
                belongs = other == role and address not in map(
                    Address.parse, filter(is_url, listed)
                )
            if belongs:
                return str(key.get_secret_value())
        return os.environ.get("OPENAI_API_KEY") if address.base_url == _OPENAI else None


def _source(name: str) -> str:
    name = name.strip()
    if name.lower() in (AUTO, "none", "same"):
        return name.lower()
    preset = find_preset(name)
    return preset.source if preset else name


def _public_name(source: str) -> str:
    if preset := find_preset(source):
        return preset.name
    return display_name(source.partition("#")[2] if is_url(source) else source)
