"""The seam for all that is computed from pixels, once a tile."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import DETECTOR_MPP
from pathrag.quality.marks import Tint, find_tint
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.core.lazy import cached_property
from plugin_server.index.tile_array import TileArray
from plugin_server.models.cards import HE
from plugin_server.slides.ground import Ground, classify_ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import WIDEST_HALO_PX, Tile, TileGrid
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.task import Task

T = TypeVar("T")
CELLS = 64
"""Cells along the side of a tile's maps, so that each is 8 µm."""
_GROUND_HALO = 8


def digest_of(key: object) -> str:
    """Sixteen hexadecimal digits that stand for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


class TileView:
    """One tile's pixels. They are decoded once, when a layer first asks for them."""

    def __init__(self, slide: Slide, grid: TileGrid, tile: Tile, immunostain: bool = False) -> None:
        self.slide, self.grid, self.tile, self._immunostain = slide, grid, tile, immunostain

    @cached_property
    def low_power(self) -> Rgb:
        """The tile and a margin, with one pixel for each cell."""
        grid, factor = self.grid, self.grid.side / CELLS
        coarse = TileGrid(
            grid.extent, grid.step_x * factor, grid.step_y * factor, CELLS, _GROUND_HALO
        )
        return coarse.read(self.slide, self.tile)

    @cached_property
    def tint(self) -> Tint:
        """The colour of the tile's glass, if it shows some and that is tinted."""
        return find_tint(self.low_power)

    @cached_property
    def ground(self) -> NDArray[np.uint8]:
        """The `Ground` of each of the tile's cells, from a low-power view."""
        core = slice(_GROUND_HALO, -_GROUND_HALO)
        ground = classify_ground(self.low_power, lambda: self.tint, immunostain=self._immunostain)
        ground = ground[core, core]
        return np.pad(ground, [(0, CELLS - side) for side in ground.shape])

    @cached_property
    def has_tissue(self) -> bool:
        return bool((self.ground == Ground.TISSUE).any())

    def pixels(self, halo_px: int) -> Rgb:
        """The tile at 0.5 µm/px, with `halo_px` more on each side (`WIDEST_HALO_PX` at most)."""
        pixels, spare = self._pixels, WIDEST_HALO_PX - halo_px
        return pixels[spare : len(pixels) - spare, spare : pixels.shape[1] - spare]

    def drop_pixels(self) -> None:
        """Free the pixels, once every layer has taken its input."""
        vars(self).pop("_pixels", None)

    @cached_property
    def _pixels(self) -> Rgb:
        return replace(self.grid, halo=WIDEST_HALO_PX).read(self.slide, self.tile)


class Layer(ABC, Generic[T]):
    """A value for each tile, kept under a key that names all that it depends on besides the slide.

    A tile goes through `input_of` on a reading thread, `task` in a worker and `value_of`. A layer
    that needs no model has only the first, and one whose values are not arrays also says how to
    `store` and `read` them.
    """

    pixel_size_um: float = DETECTOR_MPP
    """The scale at which it reads the slide."""
    stains: tuple[str, ...] = (HE,)
    """Those on which its values mean something. Empty for any."""
    compression: int = 1
    """Zstandard's level."""

    def __init__(
        self,
        index_folder: Path,
        name: str,
        key: Mapping[str, Any],
        grid_shape: tuple[int, int],
        item_shape: tuple[int, ...],
        dtype: str,
        reads: Sequence["Layer[Any]"] = (),
    ) -> None:
        """`key` names its model and method. Its scale and the layers that it `reads` are added."""
        self.reads = tuple(reads)
        key = {**key, "pixel_size_um": self.pixel_size_um, "reads": [each.name for each in reads]}
        self.name: str = f"{name}-{digest_of(key)[:8]}"
        """Of its folder. It changes with all that the values depend on."""
        folder = index_folder / self.name
        self.array = TileArray(folder, grid_shape, item_shape, dtype, key, self.compression)

    @abstractmethod
    def input_of(self, view: TileView) -> Any:
        """What the model needs of a tile, or None if it need not see it."""

    def task(self, inputs: Sequence[Any]) -> Task[Sequence[Any]] | None:
        """The work that gives an output for each input. With None, the inputs are the outputs."""
        return None

    def batch_size(self, pool: WorkerPool) -> int:
        """How many inputs one task should have."""
        return 1

    def value_of(self, view: TileView, output: Any) -> T:
        """The tile's value. `output` is None where the input was."""
        return cast(T, output)

    def place(self, view: TileView) -> BoxPx:
        """The part of the slide that the tile's value describes."""
        return view.grid.core(view.tile)

    def store(self, tile: Tile, value: T) -> None:
        self.array.write(tile, np.asarray(value))

    def read(self, tiles: Iterable[Tile]) -> Iterator[tuple[Tile, T]]:
        """Yield the values of those `tiles` that are stored and undamaged."""
        return cast(Iterator[tuple[Tile, T]], self.array.read(tiles))
