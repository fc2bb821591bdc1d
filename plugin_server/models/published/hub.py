"""The files of one revision of a model on the Hugging Face hub."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from plugin_server.errors import RequestError


@dataclass
class HubFiles:
    """Gives each file by its name. What was downloaded once is used, and never updated."""

    repository: str
    revision: str | None = None

    def downloaded(self, name: str) -> Path | None:
        """The file, if it is on this computer. Nothing is asked of the hub."""
        found = self._cached(name)
        return Path(found) if isinstance(found, str) else None

    def __call__(self, name: str) -> Path | None:
        """None if the repository has no such file."""
        path = self.downloaded(name) if self._cached(name) else self._download(name)
        if path:  # Its folder is named for the commit, which the other files must share.
            self.revision = path.parent.name
        return path

    def _cached(self, name: str) -> object:
        """A path, a mark that the hub had no such file, or None if it was never asked."""
        from huggingface_hub import try_to_load_from_cache

        with suppress(ValueError):
            return try_to_load_from_cache(self.repository, name, revision=self.revision)
        return None

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        try:
            return Path(hf_hub_download(self.repository, name, revision=self.revision))
        except RemoteEntryNotFoundError:
            return None
        except Exception as error:  # its HTTP library's errors share no base with its own
            raise RequestError(
                f"Cannot download {name} of {self.repository} from the Hugging Face hub "
                f"({type(error).__name__}).",
                remedy="Check the name and the connection, or give a folder with the model's "
                "files as {tissue_model}. A server must list it in its setting published_models.",
                repository=self.repository,
            ) from error
