"""One slide's index. docs/formats.md describes the format."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import DETECTOR_MPP, SHIPPED_WEIGHTS, Nuclei
from pathrag.nuclei.table import ROW_WIDTH
from plugin_server.core.files import replacing
from plugin_server.index.tile_array import FORMAT_VERSION, TileArray
from plugin_server.slides.ground import Ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import HALO_PX, TILE_PX, Tile, TileGrid

GROUND_PX = 64
"""The side of a tile's map of glass and tissue, so that each of its cells is 8 µm."""
_CAPACITY = 8192
"""Nuclei that a tile can hold: 31,000 a mm², half as many again as packed lymphocytes reach."""
_METHOD = 1
"""Raise this when tissue detection or measurement changes, so that old tiles are not mixed in."""
_COLUMNS = (
    "x_um y_um p_epithelial p_lymphocyte p_stromal confidence "
    "area_um2 elongation angle_rad darkness"
)


@cache
def nuclei_model() -> str:
    """The version of the detector, as results name it."""
    return f"nuclei-{hashlib.sha256(SHIPPED_WEIGHTS.read_bytes()).hexdigest()[:8]}"


class SlideIndex:
    """A Zarr group, in a folder named for the slide's content, its frame and the model."""

    def __init__(self, cache_folder: Path, slide: Slide) -> None:
        self.grid = TileGrid.over(slide, DETECTOR_MPP, TILE_PX, HALO_PX)
        self._key = {
            "format_version": FORMAT_VERSION,
            "slide": slide.fingerprint,
            "frame": astuple(slide.frame),
            "pixel_size_um": astuple(slide.pixel_size),
            "tile_px": astuple(self.grid.core(Tile(0, 0)))[2:],
            "model": nuclei_model(),
            "method": _METHOD,
        }
        digest = hashlib.sha256(json.dumps(self._key).encode()).hexdigest()[:16]
        self.folder = cache_folder / f"{slide.fingerprint[:16]}-{digest}.zarr"
        """Other arrays about this slide, such as visual features, go in here too."""
        if not self._attributes():
            self._write_attributes({})
        shape, columns = self.grid.shape, {"columns": _COLUMNS.split()}
        self._ground = TileArray(self.folder / "ground", shape, (GROUND_PX, GROUND_PX), "uint8")
        self._inked = TileArray(self.folder / "inked", shape, (1,), "bool")
        self._nuclei = TileArray(
            self.folder / "nuclei", shape, (_CAPACITY, ROW_WIDTH), "float32", columns
        )

    def nuclei(self, tiles: Sequence[Tile]) -> dict[Tile, Nuclei]:
        """The nuclei of those tiles that are indexed, in µm from QuPath's origin."""
        used = _COLUMNS.split().index("confidence")
        return {
            t: Nuclei.from_rows(rows[rows[:, used] > 0]) for t, rows in self._nuclei.read(tiles)
        }

    def ground(self, tiles: Sequence[Tile]) -> dict[Tile, NDArray[np.uint8]]:
        """The `Ground` maps of those tiles that are indexed."""
        return dict(self._ground.read(tiles))

    def store(self, tile: Tile, ground: NDArray[np.uint8], nuclei: Nuclei) -> None:
        kept = nuclei[np.argsort(-nuclei.confidence, kind="stable")[:_CAPACITY]]
        rows = np.zeros((_CAPACITY, ROW_WIDTH), np.float32)
        rows[: len(kept)] = kept.to_rows()
        if (ground == Ground.ARTEFACT).any():
            self._inked.write(tile, np.ones(1, bool))
        self._ground.write(tile, ground)
        self._nuclei.write(tile, rows)

    def inked(self) -> set[Tile]:
        """The indexed tiles that have ink or a dark border in them."""
        return self._inked.done()

    def sizes(self) -> dict[Tile, int]:
        """The indexed tiles, with the bytes that their nuclei take."""
        return self._nuclei.sizes()

    @property
    def stain(self) -> str | None:
        """The verdict of the stain check, once one has been made."""
        return self._attributes().get("stain")

    @stain.setter
    def stain(self, verdict: str) -> None:
        self._write_attributes({"stain": verdict})

    def _attributes(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / "zarr.json").read_bytes())["attributes"])
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def _write_attributes(self, extra: dict[str, str]) -> None:
        group = {"zarr_format": 3, "node_type": "group", "attributes": {**self._key, **extra}}
        with replacing(self.folder / "zarr.json") as file:
            file.write(json.dumps(group, indent=1).encode())
