"""A run folder: the only state that a scan has."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110, PTH112

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from plugin_server.api.features import Feature
from plugin_server.core.files import replacing
from plugin_server.errors import NotFoundError, RequestError, writing
from plugin_server.runs.records import FORMAT_VERSION, Manifest, Outcome, Query, SlideEntry

SUMMARY = "summary.csv"
REPORT = "report.html"
THUMBNAIL = "thumbnail.jpg"
_MANIFEST = "manifest.json"
_RESULTS = "results"
_OUTCOME = "outcome.json"
_POLL_S = 0.05


def result_name(query: Query) -> str:
    return f"{query.id}.geojson"


def view_name(query: Query) -> str:
    """The file with what the report shows of a result."""
    return f"{query.id}.view.json"


class RunFolder:
    """Every file is replaced whole, so readers need no lock.

    Writers hold locks of the operating system, which end with their process.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        return os.path.exists(self.path / _MANIFEST)

    def owns(self, real_path: Path) -> bool:
        """Whether a scan writes there."""
        names = (_MANIFEST, SUMMARY, REPORT, _RESULTS)
        return any(real_path.is_relative_to(self.path.resolve() / name) for name in names)

    def require_free(self) -> None:
        """Raise if a new run here would overwrite files that are not a run's."""
        if os.path.lexists(self.path) and not os.path.isdir(self.path):
            raise RequestError(f"{self.path} is a file. Give a folder for the run.")
        taken = [name for name in (SUMMARY, REPORT, _RESULTS) if os.path.lexists(self.path / name)]
        if taken and not self.exists:
            raise RequestError(
                f"{self.path} holds {taken[0]} but no {_MANIFEST}, so it is not a run. "
                "Choose another folder."
            )

    def manifest(self) -> Manifest:
        file = self.path / _MANIFEST
        try:
            values = json.loads(file.read_bytes())
            if values["format_version"] > FORMAT_VERSION:
                raise RequestError(f"{self.path} is from a newer slidequery. Upgrade to use it.")
            if not {"settings", "queries", "slides"} <= values.keys():
                raise ValueError
            return Manifest.model_validate(values)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(
                f"There is no run in {self.path}. Give the folder that a scan wrote."
            ) from None
        except OSError as error:
            raise RequestError(f"Cannot read {file}: {error.strerror}. Check its rights.") from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise RequestError(
                f"{file} is damaged, or is not a run's. Restore it, or scan into another folder: "
                "slides that are indexed stay so."
            ) from None

    def save(self, manifest: Manifest) -> None:
        _write(self.path / _MANIFEST, manifest.encode())

    def editing(self, check: Callable[[], None]) -> AbstractContextManager[bool]:
        """Wait to be the only one who writes the manifest, the summary and the report."""
        return _locked(self.path, check, 3600)  # an export may be writing here too

    def claiming(
        self, entry: SlideEntry, check: Callable[[], None] | None
    ) -> AbstractContextManager[bool]:
        """Become the only one who works on a slide. Without `check`, give False and do not wait."""
        return _locked(self.folder_of(entry), check, -math.inf)

    def folder_of(self, entry: SlideEntry) -> Path:
        return self.path / _RESULTS / entry.id

    def stored(self, entry: SlideEntry) -> Outcome:
        """What was last recorded. A damaged record is an empty one, so its work is done again."""
        try:
            return Outcome.model_validate(
                json.loads((self.folder_of(entry) / _OUTCOME).read_bytes())
            )
        except (OSError, ValueError):
            return Outcome(mpp=entry.mpp)

    def outcome(self, entry: SlideEntry, manifest: Manifest) -> Outcome:
        """The results that count: whole, and made with the manifest's settings."""
        stored = self.stored(entry)
        if not stored.fits(entry, manifest):
            return Outcome(mpp=entry.mpp)
        stored.queries = {
            query.id: result
            for query in manifest.queries
            if (result := stored.queries.get(query.id)) and result.basis == manifest.basis(query)
            if not result.size_bytes or _size(self.result_file(entry, query)) == result.size_bytes
        }
        return stored

    def outcomes(self, manifest: Manifest) -> Iterator[tuple[SlideEntry, Outcome]]:
        return ((entry, self.outcome(entry, manifest)) for entry in manifest.slides)

    def forget(self, entry: SlideEntry) -> None:
        """Remove a slide's results, the outcome first."""
        folder = self.folder_of(entry)
        with writing(folder):
            for file in [folder / _OUTCOME, *folder.glob("[!.]*")]:
                if file.name.endswith((_OUTCOME, THUMBNAIL, ".geojson", ".view.json")):
                    file.unlink(missing_ok=True)

    def record(self, entry: SlideEntry, outcome: Outcome, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            _write(self.folder_of(entry) / name, content)
        _write(self.folder_of(entry) / _OUTCOME, outcome.encode())

    def result_file(self, entry: SlideEntry, query: Query) -> Path:
        return self.folder_of(entry) / result_name(query)

    def features(self, entry: SlideEntry, query: Query) -> list[Feature]:
        file = self.result_file(entry, query)
        try:
            return list(json.loads(file.read_bytes())["features"])
        except (OSError, ValueError, KeyError, TypeError):
            raise RequestError(f"{file} is damaged. Delete it, and run the scan again.") from None


def _size(file: Path) -> int | None:
    try:
        return file.stat().st_size
    except OSError:
        return None


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # a network disk may tell only now that it is full


@contextmanager
def _locked(folder: Path, check: Callable[[], None] | None, stale_s: float) -> Iterator[bool]:
    """Also clears away what a killed writer left half written at least `stale_s` ago."""
    lock = FileLock(folder / ".lock")
    while not _try(lock, folder):
        if check is None:
            yield False
            return
        check()
        time.sleep(_POLL_S)
    try:
        for leftover in folder.glob(".*.partial"):
            with suppress(OSError):
                if time.time() - leftover.stat().st_mtime >= stale_s:
                    leftover.unlink()
        yield True
    finally:
        lock.release()


def _try(lock: FileLock, folder: Path) -> bool:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
    return True
