"""A run folder: the only state that a scan has."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110, PTH112

import hashlib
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
from plugin_server.runs.records import (
    FORMAT_VERSION,
    TISSUE_VERSION,
    Manifest,
    Outcome,
    QueryOutcome,
    ScanQuery,
    SlideEntry,
    digest,
)

SUMMARY = "summary.csv"
MEASUREMENTS = "measurements.csv"
POOLED = "pooled.csv"
REPORT = "report.html"
METHODS = "methods.md"
DICTIONARY = "dictionary.csv"
THUMBNAIL = "thumbnail.jpg"
PICTURE = "picture.jpg"
_MANIFEST = "manifest.json"
_RESULTS = "results"
_MODELS = "models"
_OUTCOME = "outcome.json"
_POLL_S = 0.05


def result_name(query: ScanQuery) -> str:
    """The file with a query's result on one slide."""
    return f"{query.id}.{'h5' if query.kind == 'embed' else 'geojson'}"


def view_name(query: ScanQuery) -> str:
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
        names: tuple[str, ...] = (_MANIFEST, SUMMARY, REPORT, METHODS, DICTIONARY)
        names += _RESULTS, _MODELS
        names += (MEASUREMENTS,) if self._is_measured() else ()
        names += (POOLED,) if self._is_pooled() else ()
        return any(real_path.is_relative_to(self.path.resolve() / name) for name in names)

    def _is_measured(self) -> bool:
        return self.exists and "measure" in self.manifest().settings

    def _is_pooled(self) -> bool:
        return self.exists and bool(self.manifest().pool)

    def require_free(self, measuring: bool = False, pooling: bool = False) -> None:
        """Raise if a scan here would overwrite files that are not a run's."""
        if pooling and os.path.lexists(self.path / POOLED) and not self._is_pooled():
            raise RequestError(
                f"{self.path} holds a {POOLED} that no scan wrote. Move or rename it."
            )
        if measuring and os.path.lexists(self.path / MEASUREMENTS) and not self._is_measured():
            raise RequestError(
                f"{self.path} holds a {MEASUREMENTS} that no scan wrote. Move or rename it."
            )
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
        _write(self.path / _MANIFEST, _encoded(manifest.model_dump()))

    def model_file(self, manifest: Manifest, setting: str = TISSUE_VERSION) -> Path:
        """Where the run keeps its copy of the taught model whose version is in that `setting`."""
        return self.path / _MODELS / f"{digest(manifest.setting(setting))}.safetensors"

    def keep_model(self, manifest: Manifest, content: bytes, setting: str) -> None:
        if manifest.setting(setting) and not os.path.exists(self.model_file(manifest, setting)):
            _write(self.model_file(manifest, setting), content)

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
            values = dict(json.loads((self.folder_of(entry) / _OUTCOME).read_bytes()))
            if values.pop("checksum", None) in (None, digest(values)):  # version 0.1 wrote none
                return Outcome.model_validate(values)
        except (OSError, ValueError, TypeError):
            pass
        return Outcome.of(entry)

    def outcome(self, entry: SlideEntry, manifest: Manifest, verify: bool = False) -> Outcome:
        """The results that count: whole, and made with the manifest's settings.

        Their files are judged by size, or with `verify` by content, which means reading them.
        """
        stored = self.stored(entry)
        if not stored.fits(entry, manifest):
            return Outcome.of(entry)
        stored.queries = {
            query.id: result
            for query in manifest.queries
            if (result := stored.queries.get(query.id))
            if result.basis == manifest.digest_of(query.kind)
            if _is_whole(self.result_file(entry, query), result, verify)
        }
        return stored

    def outcomes(self, manifest: Manifest) -> Iterator[tuple[SlideEntry, Outcome]]:
        return ((entry, self.outcome(entry, manifest)) for entry in manifest.slides)

    def forget(self, entry: SlideEntry) -> None:
        """Remove a slide's results, the outcome first."""
        folder = self.folder_of(entry)
        with writing(folder):
            for file in [folder / _OUTCOME, *self._files_of(entry)]:
                file.unlink(missing_ok=True)

    def copy_results(self, source: SlideEntry, target: SlideEntry) -> None:
        """Give `target` the results of `source`, the outcome last."""
        with writing(self.folder_of(target)):
            for file in [*self._files_of(source), self.folder_of(source) / _OUTCOME]:
                _write(self.folder_of(target) / file.name, file.read_bytes())

    def _files_of(self, entry: SlideEntry) -> list[Path]:
        endings = (THUMBNAIL, PICTURE, ".geojson", ".h5", ".view.json")
        return [file for file in self.folder_of(entry).glob("[!.]*") if file.name.endswith(endings)]

    def record(self, entry: SlideEntry, outcome: Outcome, files: Mapping[str, bytes]) -> None:
        """Write a slide's files, by name, and then the outcome that makes them count."""
        for name, content in files.items():
            _write(self.folder_of(entry) / name, content)
        values = json.loads(json.dumps(outcome.model_dump()))
        _write(self.folder_of(entry) / _OUTCOME, _encoded({**values, "checksum": digest(values)}))

    def result_file(self, entry: SlideEntry, query: ScanQuery) -> Path:
        return self.folder_of(entry) / result_name(query)

    def content(self, entry: SlideEntry, query: ScanQuery, result: QueryOutcome) -> bytes:
        """A result's file, if it is as the scan wrote it."""
        file = self.result_file(entry, query)
        with suppress(OSError):
            content = file.read_bytes()
            if result.sha256 in ("", hashlib.sha256(content).hexdigest()):
                return content
        raise _damaged(file)

    def features(self, entry: SlideEntry, query: ScanQuery, result: QueryOutcome) -> list[Feature]:
        """A result's annotations, in QuPath's pixels."""
        try:
            return list(json.loads(self.content(entry, query, result))["features"])
        except (ValueError, KeyError, TypeError):
            raise _damaged(self.result_file(entry, query)) from None


def _damaged(file: Path) -> RequestError:
    return RequestError(
        f"{file} is damaged or was edited. Run the scan again, which writes it afresh."
    )


def _is_whole(file: Path, result: QueryOutcome, verify: bool) -> bool:
    """Version 0.1 recorded no digest, so its files can only be checked for size."""
    if not result.size_bytes:
        return True
    try:
        if verify and result.sha256:
            with file.open("rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest() == result.sha256
        return file.stat().st_size == result.size_bytes
    except OSError:
        return False


def _encoded(values: object) -> bytes:
    return json.dumps(values, indent=1).encode() + b"\n"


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
