"""One slide's index: a folder of layers.

It is a Zarr 3 group. Tiles are 1,024 px at 0.5 µm/px, and a nucleus belongs to the tile that holds
its centre. Each layer is an array whose first two axes are the rows and columns of tiles. Its name
ends in a digest of its model, its method, its scale and the layers that it reads, which its
attributes spell out. A tile of each holds:

ground (64, 64): cells of 8 µm, with 0 for glass, 1 for tissue and 2 for ink or a border.
quality (8, 8, channels): readings of focus and stain, which the attribute `channels` names.
nuclei (8192, 10): a row a nucleus, in µm, under the attribute `columns`. Confidence 0 is padding.
contours (8192, 16): for those rows, the distances from centre to contour, in tenths of a µm.
looks (8192, 56): for those rows, 32 features of the network, and the colours in and around them.
dab (8192, 2): for those rows, the optical density of DAB, and 16 if that may be a pigment.
dab-points (256, 256): points 2 µm apart, with 0 for glass and else 1 + DAB in hundredths.
tissue (channels, 64, 64): the tissue network's 64 features, or the 32 of slidequery 0.2.
samples (16, 16, channels): the same for one small square, from which a coarse map is drawn.
patches, encoder: a published model's probabilities, and an image encoder's vectors.
"""

import json
from dataclasses import astuple
from pathlib import Path
from typing import Any

from pathrag.immunostain.colours import StainVectors
from pathrag.immunostain.reading import Location
from pathrag.nuclei import DETECTOR_MPP
from pathrag.tissue import FeatureSet
from plugin_server.core.files import replacing
from plugin_server.core.lazy import cached_property
from plugin_server.core.settings import Precision
from plugin_server.index.ground import GroundLayer
from plugin_server.index.immunostain import DabLayer, StainedNucleiLayer
from plugin_server.index.layer import digest_of
from plugin_server.index.nuclei import NucleiLayer
from plugin_server.index.quality import QualityLayer
from plugin_server.index.tile_array import FORMAT_VERSION
from plugin_server.index.tissue import TissueLayer
from plugin_server.models.nuclei import NucleiModel
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import HALO_PX, TILE_PX, Tile, TileGrid

_STAIN_METHOD = "2"
"""Raise this when `check_stain` changes, so that slides are judged again."""


class SlideIndex:
    """A Zarr group, named for the slide's content, frame and pixel size, and for a precision."""

    def __init__(
        self, cache_folder: Path, slide: Slide, precision: Precision, immunostain: bool = False
    ) -> None:
        self._precision, self._immunostain = precision, immunostain
        self.staining: tuple[StainVectors, Location] | None = None
        """How an immunostain is read. The request sets this once it has checked the slide."""
        self.grid = TileGrid.over(slide, DETECTOR_MPP, TILE_PX, HALO_PX)
        self._key: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "slide": slide.fingerprint,
            "frame": astuple(slide.frame),
            "pixel_size_um": astuple(slide.pixel_size),
            "tile_px": astuple(self.grid.core(Tile(0, 0)))[2:],
            "precision": precision,
        }
        self.folder = cache_folder / f"{slide.fingerprint[:16]}-{digest_of(self._key)}.zarr"

    def create(self) -> None:
        """Make the group, unless it is there."""
        if not self._attributes():
            self._write_attributes()

    @cached_property
    def ground(self) -> GroundLayer:
        return GroundLayer(self.folder, self.grid, self._immunostain)

    @cached_property
    def quality(self) -> QualityLayer:
        return QualityLayer(self.ground)

    def tissue(self, features: FeatureSet) -> TissueLayer:
        return TissueLayer(self.ground, features, self._precision)

    def nuclei(self, model: NucleiModel) -> NucleiLayer:
        if self.staining:
            return StainedNucleiLayer(self.ground, model, self._precision, *self.staining)
        return NucleiLayer(self.ground, model, self._precision)

    @cached_property
    def dab(self) -> DabLayer:
        assert self.staining
        return DabLayer(self.ground, self.staining[0])

    @property
    def stain(self) -> str | None:
        """The verdict of the stain check, once one has been made."""
        known = self._attributes()
        return known.get("stain") if known.get("stain_method") == _STAIN_METHOD else None

    @stain.setter
    def stain(self, verdict: str) -> None:
        self._write_attributes(stain=verdict, stain_method=_STAIN_METHOD)

    def _attributes(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / "zarr.json").read_bytes())["attributes"])
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def _write_attributes(self, **known: str) -> None:
        group = {"zarr_format": 3, "node_type": "group", "attributes": self._key | known}
        with replacing(self.folder / "zarr.json") as file:
            file.write(json.dumps(group, indent=1).encode())
