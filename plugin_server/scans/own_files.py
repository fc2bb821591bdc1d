"""Each slide's own regions and nuclei: from a folder, a column of the list, or a QuPath project."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110, PTH112

import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from plugin_server.annotations.geojson import class_name, features_in
from plugin_server.annotations.own_nuclei import read_own_nuclei
from plugin_server.api.ask import OwnNuclei
from plugin_server.api.features import Feature
from plugin_server.api.scans import ScanRequest
from plugin_server.core.text import read_text
from plugin_server.errors import NotFoundError, RequestError
from plugin_server.qupath.entries import entry_for, project_images
from plugin_server.qupath.objects import read_regions
from plugin_server.runs.records import EntryKey, SlideEntry, digest
from plugin_server.scans.inputs import Reach
from plugin_server.scans.tables import plain_name
from plugin_server.slides.opening import local_path

ROI_COLUMNS = {thing + part for thing in ("roi", "region") for part in ("", "s", "file", "path")}
NUCLEI_COLUMNS = {"nuclei", "nucleifile", "nucleipath"}
GEOJSON_ENDING = re.compile(r"(\.(geo)?json)?\.(gz|zip)$|\.(geo)?json$", re.IGNORECASE)
_Source = Path | list[Feature]


@dataclass(frozen=True)
class OwnContent:
    """What one slide's files hold, in QuPath's pixels."""

    roi_geojson: str = ""
    nuclei: OwnNuclei | None = None

    @property
    def digest(self) -> str:
        if not (self.roi_geojson or self.nuclei):
            return ""
        return digest([self.roi_geojson, self.nuclei and self.nuclei.model_dump_json()])


@dataclass(frozen=True)
class Paired:
    """The file of each slide that has one."""

    place: str
    """Where they were sought, for a message."""
    files: dict[EntryKey, _Source] = field(default_factory=dict)

    def of(self, entry: SlideEntry, what: str) -> _Source:
        if not self.files.get(entry.key):
            raise NotFoundError(
                f"{entry.name} has no {what} in {self.place}. Add them, or leave the slide out."
            )
        return self.files[entry.key]


@dataclass(frozen=True)
class OwnFiles:
    reach: Reach
    regions: Paired | None = None
    nuclei: Paired | None = None
    roi_class: str = ""

    def read(self, entry: SlideEntry) -> OwnContent:
        """Raises if the slide lacks a file: it would otherwise be scanned unlike the others."""
        roi, nuclei = "", None
        if self.regions:
            source = self.regions.of(entry, f"{self.roi_class} regions".strip())
            roi = self._regions_in(source) if isinstance(source, Path) else json.dumps(source)
        if self.nuclei:
            nuclei = read_own_nuclei(self.reach.locate(str(self.nuclei.of(entry, "nuclei"))))
        return OwnContent(roi, nuclei)

    def _regions_in(self, file: Path) -> str:
        text = read_text(self.reach.locate(str(file))) or " "  # never taken for the whole slide
        if not self.roi_class:
            return text
        try:
            features = features_in(json.loads(text), nested=True)
            wanted = self.roi_class.strip().casefold()
            kept = [one for one in features if class_name(one).casefold() == wanted]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return text  # reading it as an ROI says what is wrong
        if not kept:
            raise NotFoundError(
                f"{file} has no regions of the class {self.roi_class}. "
                "Draw some, or leave the slide out."
            )
        return json.dumps(kept)


def paired_with(slides: Sequence[SlideEntry], request: ScanRequest, reach: Reach) -> OwnFiles:
    """The request's `roi` and `nuclei` each name a column of the list, a folder or a project."""

    def paired(name: str, headers: Collection[str], may_be_project: bool) -> Paired | None:
        if not name:
            return None
        if name == column_of_files(slides, headers):
            return _from_column(name, slides, reach)
        if may_be_project and is_project(path := reach.locate(name)):
            return _from_project(path, slides, request.roi_class)
        return _from_folder(reach.locate(name), slides)

    regions = paired(request.roi, ROI_COLUMNS, may_be_project=True)
    nuclei = paired(request.nuclei, NUCLEI_COLUMNS, may_be_project=False)
    return OwnFiles(reach, regions, nuclei, request.roi_class)


def is_project(path: Path) -> bool:
    """Whether it is a QuPath project's file or folder."""
    return path.suffix.lower() == ".qpproj" or os.path.exists(path / "project.qpproj")


def column_of_files(slides: Sequence[SlideEntry], headers: Collection[str]) -> str:
    """The list's column with one of these headers, if it holds the names of GeoJSON files."""
    for entry in slides:
        for name, cell in entry.columns.items():
            if plain_name(name) in headers and GEOJSON_ENDING.search(cell):
                return name
    return ""


def _from_column(column: str, slides: Sequence[SlideEntry], reach: Reach) -> Paired:
    """A relative path starts at the list's folder, or failing that at the working folder."""
    paired = Paired(f"the column {column}")
    for entry in slides:
        if cell := entry.columns.get(column, "").replace("\\", "/"):
            paths = [base / local_path(cell) for base in (Path(entry.source).parent, Path.cwd())]
            there = (path for path in paths if reach.allows(path) and os.path.exists(path))
            paired.files[entry.key] = next(there, paths[0])
    return paired


def _from_project(project: Path, slides: Sequence[SlideEntry], roi_class: str) -> Paired:
    """The annotations that the user drew. This starts QuPath once."""
    images, chosen = project_images(project), {}
    for entry in (entry for entry in slides if not entry.problem):
        if image := entry_for(images, Path(entry.path), entry.no_crop, entry.series):
            chosen[entry.key] = image
    regions = read_regions(project, list(chosen.values()), classification=roi_class or None)
    return Paired(str(project), {key: regions[image.id] for key, image in chosen.items()})


def _from_folder(folder: Path, slides: Sequence[SlideEntry]) -> Paired:
    """Pair a.svs with a.svs.geojson or a.geojson. One slide may be given its file directly."""
    if not os.path.exists(folder):
        raise NotFoundError(f"There is no folder {folder}. Check the name.")
    if not os.path.isdir(folder):
        if len(slides) > 1:
            raise RequestError(
                f"{folder} is one file, but each slide needs its own. "
                "Give a folder of GeoJSON files that are named after the slides."
            )
        return Paired(str(folder), {slides[0].key: folder})
    by_name: dict[str, list[Path]] = {}
    for file in sorted(folder.rglob("[!.]*")):
        if GEOJSON_ENDING.search(file.name):
            for name in {file.relative_to(folder).as_posix(), file.name}:
                by_name.setdefault(_plain(GEOJSON_ENDING.sub("", name)), []).append(file)
    paired, owners = Paired(str(folder)), dict[Path, SlideEntry]()
    for entry in slides:
        for file in next((by_name[name] for name in names_of(entry) if name in by_name), []):
            if entry.key in paired.files:
                clash = f"Both {paired.files[entry.key]} and {file} are named after {entry.name}."
            elif owners.setdefault(file, entry) is not entry:
                clash = f"{file} could belong to {owners[file].name} or to {entry.name}."
            else:
                paired.files[entry.key] = file
                continue
            raise RequestError(f"{clash} Name each slide's file in a column of a slide list.")
    if not paired.files:
        raise RequestError(
            f"No GeoJSON file in {folder} is named after a slide. "
            f"For {slides[0].name}, it would be {Path(slides[0].name).stem}.geojson."
        )
    return paired


def names_of(entry: SlideEntry) -> Iterator[str]:
    """What a slide's GeoJSON file may be called, without its ending: the most exact name first."""
    for name in map(_plain, (entry.name, Path(entry.path).name)):
        yield name
        stem = re.sub(r"\.[a-z0-9]+$", "", name)
        yield from (stem, stem.removesuffix(".ome"))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
