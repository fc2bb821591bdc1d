"""Each slide's own regions and nuclei: from a folder, a column of the list, or a QuPath project."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110

import json
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from plugin_server.annotations.own_nuclei import read_own_nuclei
from plugin_server.annotations.roi import has_tumour
from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import Scope
from plugin_server.api.scans import ScanRequest
from plugin_server.core.text import read_text
from plugin_server.errors import SlideQueryError
from plugin_server.qupath.entries import entry_for, project_images
from plugin_server.qupath.objects import read_regions
from plugin_server.runs.records import SlideEntry, digest
from plugin_server.scans.inputs.pairing import Paired, from_column, from_folder
from plugin_server.scans.inputs.sources import Reach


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
class OwnFiles:
    reach: Reach
    regions: Paired | None = None
    nuclei: Paired | None = None
    roi_class: str = ""

    def read(self, entry: SlideEntry) -> OwnContent:
        """Raises if the slide lacks a file: it would otherwise be scanned unlike the others."""
        roi, nuclei = self._regions_of(entry), None
        if self.nuclei:
            nuclei = read_own_nuclei(self.reach.locate(str(self.nuclei.of(entry, "nuclei"))))
        return OwnContent(roi, nuclei)

    def has_tumour(self, slides: Sequence[SlideEntry]) -> bool:
        """Whether the regions of any of the slides class an area as tumour."""
        for entry in slides if self.regions else ():
            with suppress(SlideQueryError):  # that slide will fail with its own cause
                if has_tumour(Scope(roi_geojson=self._regions_of(entry), roi_class=self.roi_class)):
                    return True
        return False

    def _regions_of(self, entry: SlideEntry) -> str:
        if not self.regions:
            return ""
        source = self.regions.of(entry, f"{self.roi_class} regions".strip())
        if not isinstance(source, Path):
            return json.dumps(source)
        return read_text(self.reach.locate(str(source))) or " "  # never taken for the whole slide


def paired_with(
    slides: Sequence[SlideEntry], request: ScanRequest, columns: Collection[str], reach: Reach
) -> OwnFiles:
    """The request's `roi` and `nuclei` each name one of `columns`, a folder or a project."""

    def paired(name: str, may_be_project: bool) -> Paired | None:
        if not name:
            return None
        if name in columns:
            return from_column(name, slides, reach)
        if may_be_project and is_project(path := reach.locate(name)):
            return _from_project(path, slides, request.roi_class)
        return from_folder(reach.locate(name), slides, reach)

    regions = paired(request.roi, may_be_project=True)
    nuclei = paired(request.nuclei, may_be_project=False)
    return OwnFiles(reach, regions, nuclei, request.roi_class)


def is_project(path: Path) -> bool:
    """Whether it is a QuPath project's file or folder."""
    return path.suffix.lower() == ".qpproj" or os.path.exists(path / "project.qpproj")


def _from_project(project: Path, slides: Sequence[SlideEntry], roi_class: str) -> Paired:
    """The annotations that the user drew. This starts QuPath once."""
    images, chosen = project_images(project), {}
    for entry in (entry for entry in slides if not entry.problem):
        if image := entry_for(images, Path(entry.path), entry.no_crop, entry.series):
            chosen[entry.key] = image
    regions = read_regions(
        project, list(chosen.values()), classification=roi_class or None, with_tumour=True
    )
    return Paired(str(project), {key: regions[image.id] for key, image in chosen.items()})
