"""The models that are known by a short name, with their terms and their needs."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    source: str
    """A Hugging Face id, or an endpoint as URL#MODEL."""
    licence: str
    download_gb: float = 0
    memory_gb: float = 0
    """Weights at 16 bits, and room to generate."""
    max_tokens: int | None = None
    """A lower limit, for a model that only repeats itself when it goes on."""
    chat_template: str | None = None
    """Used if the checkpoint brings none."""
    square: bool = False
    """Pad pictures, since the processor would crop them to a square."""
    image_options: dict[str, Any] = field(default_factory=dict)
    """For the image processor."""


_MISTRAL_INSTRUCT = (
    "[INST] {% for part in messages[-1].content %}"
    "{{ '<image>\\n' if part.type == 'image' else part.text }}{% endfor %} [/INST]"
)
# Splitting a view into 17 pictures takes twenty times as long on a CPU.
_WHOLE_IMAGE = {"do_image_splitting": False, "size": {"longest_edge": 512}}

MEDGEMMA = Preset(
    name="medgemma",
    source="google/medgemma-1.5-4b-it",
    licence="Health AI Developer Foundations terms; gated",
    download_gb=8.6,
    memory_gb=11,
)
SMOLVLM = Preset(
    name="smolvlm",
    source="HuggingFaceTB/SmolVLM-256M-Instruct",
    licence="Apache-2.0",
    download_gb=0.5,
    memory_gb=1.5,
    max_tokens=64,
    image_options=_WHOLE_IMAGE,
)
PRESETS = (
    MEDGEMMA,
    Preset(
        name="llava-med",
        source="chaoyinshe/llava-med-v1.5-mistral-7b-hf",
        licence="Microsoft Research License; a third party's conversion",
        download_gb=15,
        memory_gb=18,
        chat_template=_MISTRAL_INSTRUCT,
        square=True,
    ),
    Preset(
        name="qwen3-vl",
        source="Qwen/Qwen3-VL-8B-Instruct",
        licence="Apache-2.0",
        download_gb=17.5,
        memory_gb=21,
    ),
    SMOLVLM,
    Preset(
        name="gpt-4",
        source="https://api.openai.com/v1#gpt-4-0125-preview",
        licence="OpenAI's terms; paid; text only",
    ),
)
RETIRED = {
    "gpt-4-0125-preview": "OpenAI is reported to have retired this model, which the preset gpt-4 "
    "stands for. Name a current one in its place, such as https://api.openai.com/v1#gpt-4.1."
}
"""What to add when an endpoint refuses a model."""


def find_preset(name: str) -> Preset | None:
    """The preset with this short name or this source, in any case."""
    return next((p for p in PRESETS if name.lower() in (p.name, p.source.lower())), None)


def local_preset(source: str) -> Preset:
    """The preset for a Hugging Face id or a folder, or a plain one if there is none."""
    options = _WHOLE_IMAGE if re.search(r"smolvlm2?-(256|500)m", source.lower()) else {}
    plain = Preset(name=source, source=source, licence="unknown", image_options=options)
    return find_preset(source) or plain


def is_medical(model: str) -> bool:
    """Whether a name is that of a family known to be trained on medical images."""
    return bool(
        re.search(r"medgemma|llava[-_]?med|quilt[-_]?llava|pathgen[-_]?llava", model.lower())
    )


def display_name(source: str) -> str:
    """A Hugging Face id as it is, and a folder or a file by its last part alone."""
    path = PurePath(source)
    return path.name if path.is_absolute() or source.startswith(("~", ".")) else source
