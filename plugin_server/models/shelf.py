"""Where taught models are kept: under the names that users gave them, or as drafts."""

import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pathrag.tissue import SHIPPED_MODELS
from plugin_server.api.teach import MODEL_ENDING
from plugin_server.core.files import replacing
from plugin_server.core.settings import Settings
from plugin_server.errors import LimitError, RequestError, writing
from plugin_server.models.published.catalogue import configured

DRAFT_PREFIX = "draft:"
MOST_DRAFTS, MOST_NAMED = 500, 2000
_NAME = re.compile(r"\w([\w .+()-]{0,58}[\w+)])?")


def is_draft(name: str) -> bool:
    """Whether `name` is a draft's. What results are to call it may follow, after a space."""
    return bool(re.fullmatch(f"{DRAFT_PREFIX}[0-9a-f]{{16}}( .+)?", name))


class ModelShelf:
    """Named models last until someone deletes their files. Only the latest drafts are kept."""

    def __init__(self, settings: Settings, kind: Literal["tissue", "cell"] = "tissue") -> None:
        self._settings, self._kind = settings, kind
        self._named = settings.tissue_models / ("cells" if kind == "cell" else "")
        self._drafts = settings.cache / "drafts"

    def names(self) -> list[str]:
        """The names of the kept models, without the drafts."""
        return sorted(path.stem for path in self._named.glob(f"[!.]*{MODEL_ENDING}"))

    def path_of(self, name: str) -> Path | None:
        """The file of a draft, or of the model that has this name in any case."""
        if is_draft(name):
            path = self._drafts / f"{name.removeprefix(DRAFT_PREFIX)[:16]}{MODEL_ENDING}"
            return path if path.is_file() else None
        kept = next((each for each in self.names() if _key(each) == _key(name)), None)
        return self._named / f"{kept}{MODEL_ENDING}" if kept else None

    def check(self, name: str, replace: bool) -> None:
        """Raise unless a model can be kept under `name`. An empty one stands for a draft."""
        if not name:
            return
        if not _NAME.fullmatch(_tidy(name)) or _key(name).endswith(MODEL_ENDING):
            raise RequestError(
                f'"{name[:80]}" cannot be the name of a model. Give up to 60 letters, digits, '
                "spaces and hyphens, and no path."
            )
        if _key(name) in map(_key, configured(self._settings)):
            raise RequestError(f'"{name}" is the name of a published model. Choose another name.')
        if _key(name) in SHIPPED_MODELS:
            raise RequestError(f'"{name}" is the name of a built-in model. Choose another name.')
        if not self.path_of(name):
            if len(self.names()) >= MOST_NAMED:
                raise LimitError(
                    f"{MOST_NAMED:,} taught models are kept already. Delete some from the folder "
                    "in the setting tissue_models."
                )
        elif not replace:
            raise RequestError(
                f'There is already a {self._kind} model "{name}".',
                remedy="Choose another name, or give {replace} to replace it.",
            )

    def keep(self, content: bytes, version: str, name: str = "", replace: bool = False) -> str:
        """Keep the file of the model whose digest is `version`, and return its name."""
        if not name:
            return self._keep_draft(content, version)
        from filelock import FileLock

        with writing(self._named):
            self._named.mkdir(parents=True, exist_ok=True)
            with FileLock(self._named / ".lock"):
                self.check(name, replace)
                path = self.path_of(name) or self._named / f"{_tidy(name)}{MODEL_ENDING}"
                with replacing(path) as file:
                    file.write(content)
        return path.stem

    def _keep_draft(self, content: bytes, version: str) -> str:
        with replacing(self._drafts / f"{version}{MODEL_ENDING}") as file:
            file.write(content)
        with suppress(OSError):  # another request may be clearing them too
            drafts = sorted(self._drafts.glob(f"*{MODEL_ENDING}"), key=lambda p: -p.stat().st_mtime)
            for path in drafts[MOST_DRAFTS:]:
                path.unlink()
        return DRAFT_PREFIX + version


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _key(name: str) -> str:
    return _tidy(name).casefold()
