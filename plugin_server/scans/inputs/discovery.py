"""Which files and folders are one slide each."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110, PTH112, PTH113

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from plugin_server.core.files import PICTURE_ENDINGS, SLIDE_ENDINGS
from plugin_server.errors import RequestError
from plugin_server.slides.fingerprint import has_dicom_header, series_of

_INDEX_FOLDER = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.zarr")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def has_slide_ending(name: str) -> bool:
    return name.lower().rstrip("/\\").endswith(SLIDE_ENDINGS + PICTURE_ENDINGS)


def is_glob(text: str) -> bool:
    return bool(re.search(r"[*?\[]", text))


def natural_order(path: Path) -> list[tuple[list[str | int], str]]:
    """Sorts s2 before s10."""
    return [
        ([int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", n.casefold()))], n)
        for n in path.parts
    ]


@dataclass(frozen=True)
class FoundSlide:
    path: Path
    """What to open."""
    known_as: Path
    """The same, or the folder that a DICOM series has to itself."""


@dataclass
class Finder:
    """Looks only where `allowed` says that it may. `check` raises to stop it."""

    allowed: Callable[[Path], bool] = lambda _: True
    check: Callable[[], None] = lambda: None
    companions: int = 0
    """Pictures that were left out because they belong to a slide beside them."""
    closed: list[Path] = field(default_factory=list)
    """Folders that could not be looked into."""

    def in_folder(self, folder: Path) -> list[FoundSlide]:
        """The slides in `folder` and below it."""
        return sorted(self._walk(folder, set()), key=lambda found: natural_order(found.known_as))

    def matching(self, base: Path, parts: Sequence[str]) -> list[FoundSlide]:
        """The slides that a glob under `base` names, and those in the folders that it names."""
        matches = set(self._match(base, parts, set()))
        found: set[FoundSlide] = set()
        for parent in {path.parent for path in matches}:
            files, folders = self._children(parent)
            found.update(self._among([file for file in files if file in matches], parent))
            for folder in matches.intersection(folders):
                found.update(self._walk(folder, set()))
        return sorted(found, key=lambda found: natural_order(found.known_as))

    def one(self, path: Path) -> FoundSlide:
        """The slide that a path in a list stands for."""
        if not self.allowed(path) or not os.path.isdir(path) or path.suffix.lower() == ".zarr":
            return FoundSlide(path, path)
        found = self.in_folder(path)
        if len(found) != 1:
            raise RequestError(f"{path} is a folder of {len(found)} slides. Name one slide.")
        return found[0]

    def is_one_slide(self, path: Path) -> bool:
        """Whether something without a slide's ending is a DICOM file, or a DICOM or MRXS folder."""
        files = self._children(path)[0] if os.path.isdir(path) else [path]
        return any(f.name == "Slidedat.ini" or (self.allowed(f) and _is_dicom(f)) for f in files)

    def _walk(self, folder: Path, seen: set[str]) -> Iterator[FoundSlide]:
        if folder.suffix.lower() == ".zarr":
            yield FoundSlide(folder, folder)
        elif _first_visit(folder, seen):
            files, folders = self._children(folder)
            yield from self._among(files, folder)
            for child in folders:
                yield from self._walk(child, seen)

    def _match(self, folder: Path, parts: Sequence[str], seen: set[str]) -> Iterator[Path]:
        if folder.suffix.lower() == ".zarr":
            return
        files, folders = self._children(folder)
        part, rest = parts[0], parts[1:]
        if part == "**" and rest:
            if _first_visit(folder, seen):
                yield from self._match(folder, rest, set())
                for child in folders:
                    yield from self._match(child, parts, seen)
            return
        for path in folders if rest else files + folders:
            if path.name == part or fnmatch.fnmatchcase(path.name.lower(), part.lower()):
                yield from self._match(path, rest, set()) if rest else [path]

    def _children(self, folder: Path) -> tuple[list[Path], list[Path]]:
        """Files and folders, without what is hidden or is part of a slide, a project or a run."""
        self.check()
        try:
            if not self.allowed(folder):
                raise PermissionError
            with os.scandir(folder) as listing:
                is_folder = {e.name: os.path.isdir(e) for e in listing if e.name[0] != "."}
        except OSError:
            self.closed += [] if folder in self.closed else [folder]
            return [], []
        parts = {*_SYSTEM_FOLDERS, "results" if _is_run(folder, is_folder) else ""}
        for name in is_folder:
            stem, _, ending = name.rpartition(".")
            owned = {"mrxs": stem, "vsi": f"_{stem}_", "qpproj": "data", "dzi": f"{stem}_files"}
            parts.add(owned.get(ending.lower(), ""))
        names = sorted(n for n in is_folder if n not in parts and not _INDEX_FOLDER.fullmatch(n))
        return (
            [folder / name for name in names if not is_folder[name]],
            [folder / name for name in names if is_folder[name]],
        )

    def _among(self, files: Sequence[Path], folder: Path) -> Iterator[FoundSlide]:
        if any(file.name == "Slidedat.ini" for file in files):  # named in place of its .mrxs file
            head = folder.with_name(f"{folder.name}.mrxs")
            yield FoundSlide(head, head)
            return
        dicom = {file for file in files if self.allowed(file) and _is_dicom(file)}
        slides = [f for f in files if f.name.lower().endswith(SLIDE_ENDINGS) and f not in dicom]
        yield from (FoundSlide(file, file) for file in slides)
        stems = {file.stem for file in slides}
        for file in (file for file in files if file.name.lower().endswith(PICTURE_ENDINGS)):
            if any(file.name[: m.start()] in stems for m in re.finditer(r"[\W_]", file.name)):
                self.companions += 1
            else:
                yield FoundSlide(file, file)
        series: dict[str, Path] = {}
        uids = {file: series_of(file) for file in sorted(dicom)}
        for file, uid in uids.items():
            if uid or not any(uids.values()):
                series.setdefault(uid, file)
        alone = len(series) == 1 and not slides
        yield from (FoundSlide(file, folder if alone else file) for file in series.values())


def _first_visit(folder: Path, seen: set[str]) -> bool:
    """Links may lead in a circle."""
    real = os.path.realpath(folder)
    is_new = real not in seen
    seen.add(real)
    return is_new


def _is_run(folder: Path, names: dict[str, bool]) -> bool:
    return {"manifest.json", "results"} <= names.keys() and os.path.exists(folder / ".lock")


def _is_dicom(file: Path) -> bool:
    """Exports from an archive often name the files by number alone."""
    if file.suffix.lower() == ".dcm":
        return True
    if file.name == "DICOMDIR" or file.suffix.strip(".0123456789") or not os.path.isfile(file):
        return False
    try:
        return has_dicom_header(file)
    except OSError:
        return False
