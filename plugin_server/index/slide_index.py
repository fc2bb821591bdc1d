"""One slide's index: a folder of layers. docs/formats.md describes the format."""

import json
import shutil
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from pathrag.nuclei import DETECTOR_MPP
from plugin_server.core.files import replacing
from plugin_server.core.lazy import cached_property
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import digest_of
from plugin_server.index.nuclei import NucleiLayer
from plugin_server.index.quality import QualityLayer
from plugin_server.index.tile_array import FORMAT_VERSION
from plugin_server.index.tissue import TissueLayer
from plugin_server.models.nuclei import FIRST_MODEL, NucleiModel, open_nuclei_model
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import HALO_PX, TILE_PX, Tile, TileGrid


class SlideIndex:
    """A Zarr group, in a folder named for the slide's content, its frame and its pixel size."""

    def __init__(self, cache_folder: Path, slide: Slide) -> None:
        self.grid = TileGrid.over(slide, DETECTOR_MPP, TILE_PX, HALO_PX)
        self._key: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "slide": slide.fingerprint,
            "frame": astuple(slide.frame),
            "pixel_size_um": astuple(slide.pixel_size),
            "tile_px": astuple(self.grid.core(Tile(0, 0)))[2:],
        }
        self.folder = _folder(cache_folder, self._key)
        if not self._attributes():
            self._take_over_version_1()
            self._write_attributes(self._attributes())

    @cached_property
    def ground(self) -> GroundLayer:
        return GroundLayer(self.folder, self.grid)

    @cached_property
    def quality(self) -> QualityLayer:
        return QualityLayer(self.folder, self.grid)

    @cached_property
    def tissue(self) -> TissueLayer:
        return TissueLayer(self.folder, self.grid)

    def nuclei(self, model: NucleiModel) -> NucleiLayer:
        return NucleiLayer(self.folder, self.grid, model)

    @property
    def stain(self) -> str | None:
        """The verdict of the stain check, once one has been made."""
        return self._attributes().get("stain")

    @stain.setter
    def stain(self, verdict: str) -> None:
        self._write_attributes({"stain": verdict})

    def _take_over_version_1(self) -> None:
        """Move in what the models of slidequery 0.1 computed. Its maps of glass were less exact."""
        model = open_nuclei_model(FIRST_MODEL)
        key = {**self._key, "format_version": 1, "model": model.version, "method": 1}
        old = _folder(self.folder.parent, key)
        if not old.exists():
            return
        home = self.nuclei(model).array.folder
        with suppress(OSError):  # another process is doing the same; at worst tiles are redone
            for chunk in (old / "nuclei").glob("[0-9]*"):
                chunk.replace(home / chunk.name)
            for features in old.glob("*-v1"):  # PKNet's, whose folders are named as they were
                features.rename(self.folder / features.name)
            (old / "zarr.json").replace(self.folder / "zarr.json")
            shutil.rmtree(old)

    def _attributes(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / "zarr.json").read_bytes())["attributes"])
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def _write_attributes(self, known: dict[str, Any]) -> None:
        stain = {"stain": known["stain"]} if "stain" in known else {}
        group = {"zarr_format": 3, "node_type": "group", "attributes": self._key | stain}
        with replacing(self.folder / "zarr.json") as file:
            file.write(json.dumps(group, indent=1).encode())


def _folder(cache_folder: Path, key: dict[str, Any]) -> Path:
    return cache_folder / f"{key['slide'][:16]}-{digest_of(key)}.zarr"
