"""One request's use of the index: it fills what is lacking, and reads what is there."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plugin_server.core.area import Area
from plugin_server.core.jobs import Job
from plugin_server.core.lazy import cached_property
from plugin_server.core.settings import Precision, Settings
from plugin_server.errors import StorageError, UnreadableSlideError
from plugin_server.index.encoder import EncoderLayer
from plugin_server.index.filling import FilledTile, Filling, Wanted
from plugin_server.index.layer import CELLS, Layer
from plugin_server.index.quota import keep_in_use, make_room, record_use
from plugin_server.index.slide_index import SlideIndex
from plugin_server.models.encoders.catalogue import Encoder
from plugin_server.models.encoders.tasks import LoadEncoder
from plugin_server.models.precision import choose_precision
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.workers.pool import WorkerPool

T = TypeVar("T")
OnTile = Callable[[FilledTile], None]
Order = Callable[[list[Tile]], list[Tile]]


class IndexUse:
    """A slide's index while one request has the slide open. All the request's areas share it."""

    def __init__(
        self,
        slide: Slide,
        settings: Settings,
        pool: WorkerPool,
        job: Job,
        immunostain: bool = False,
    ) -> None:
        self.immunostain = immunostain
        self.slide, self._settings, self.pool, self.job = slide, settings, pool, job
        self.computed: Counter[Path] = Counter()
        """How many tiles this request has computed, by the folder of their layer."""
        self._filled: defaultdict[Path, set[Tile]] = defaultdict(set)
        self._unreadable: set[tuple[Path, Tile]] = set()
        self._unstored: dict[tuple[Path, Tile], Any] = {}

    @cached_property
    def precision(self) -> Precision:
        """Of the nuclei and tissue networks."""

        def has_float_index() -> bool:
            return SlideIndex(self._settings.cache, self.slide, "float32").folder.exists()

        return choose_precision(self._settings, self.pool, self.job, has_float_index)

    @property
    def used_precision(self) -> str:
        """`precision`, or "" if the request has not needed it."""
        return str(vars(self).get("precision", ""))

    @cached_property
    def index(self) -> SlideIndex:
        index = SlideIndex(self._settings.cache, self.slide, self.precision, self.immunostain)
        index.create()
        record_use(index.folder)
        return index

    def fill(
        self,
        layers: Sequence[Layer[Any]],
        tiles: Sequence[Tile],
        on_tile: OnTile | None = None,
        order: Order = list,
        stage: str = "Indexing tiles",
    ) -> None:
        """Compute what `layers` lack of `tiles`, in one pass over the pixels."""
        wanted: dict[Tile, list[Layer[Any]]] = {}
        for layer in layers:
            unseen = set(tiles) - self._filled[layer.array.folder]
            for tile in layer.array.lacking(unseen) if unseen else ():
                if not self._was_tried(layer, tile):
                    wanted.setdefault(tile, []).append(layer)
        if lacking := [tile for tile in tiles if tile in wanted]:
            self._compute({tile: wanted[tile] for tile in order(lacking)}, on_tile, stage)
        for layer in layers:
            self._filled[layer.array.folder].update(tiles)

    def stream(self, layer: Layer[T], tiles: Sequence[Tile]) -> Iterator[tuple[Tile, T]]:
        """Yield the values of the tiles that can be decoded, computing any that the index lacks."""
        lacking = dict.fromkeys(tiles)
        for last_try in (False, True):
            for tile, value in layer.read(list(lacking)):
                del lacking[tile]
                yield tile, value
            for tile in [tile for tile in lacking if self._was_tried(layer, tile)]:
                del lacking[tile]
                if (layer.array.folder, tile) in self._unstored:
                    yield tile, self._unstored[layer.array.folder, tile]
            if not lacking:
                return
            if not last_try:
                for tile in lacking:
                    layer.array.discard(tile)
                self._compute({tile: [layer] for tile in lacking})
        raise StorageError(
            f"Tiles vanish from {self.index.folder} as they are written.",
            remedy="Stop whatever clears that folder, or set another as the cache.",
        )

    def is_unreadable(self, layer: Layer[Any], tiles: Sequence[Tile]) -> bool:
        """Whether not one of `tiles` could be decoded."""
        return all((layer.array.folder, tile) in self._unreadable for tile in tiles)

    def close(self) -> None:
        if "index" in vars(self):
            record_use(self.index.folder, grew=bool(self.computed))

    def _was_tried(self, layer: Layer[Any], tile: Tile) -> bool:
        piece = layer.array.folder, tile
        return piece in self._unreadable or piece in self._unstored

    def _compute(
        self, wanted: Wanted, on_tile: OnTile | None = None, stage: str = "Indexing tiles"
    ) -> None:
        def record(filled: FilledTile) -> None:
            self.computed.update(layer.array.folder for layer in filled.values)
            self._unreadable.update((each.array.folder, filled.tile) for each in filled.unreadable)
            for layer in filled.unstored:
                self._unstored[layer.array.folder, filled.tile] = filled.values[layer]
            keep_in_use(self.index.folder)
            if on_tile:
                on_tile(filled)

        make_room(self.index.folder, self._settings.max_cache_gb)
        grid = self.index.grid
        Filling(self.slide, grid, self.pool, self.job, record, stage, self.immunostain).run(wanted)


class AreaLayers:
    """The index's layers over one area."""

    def __init__(self, use: IndexUse, slide: Slide, area: Area) -> None:
        self.use, self.slide, self.area = use, slide, area
        self.folder: Path = use.index.folder
        self.grid: TileGrid = use.index.grid
        self.tiles = self.grid.tiles(area)
        """The tiles that the area touches, row by row."""

    @property
    def is_whole_slide(self) -> bool:
        return len(self.tiles) == math.prod(self.grid.shape)

    def fill(self, *layers: Layer[Any], on_tile: OnTile | None = None, order: Order = list) -> None:
        """Compute what `layers` lack here. `order` may put the tiles that matter most first."""
        self.use.fill(layers, self.tiles, on_tile, order)
        if any(self.use.is_unreadable(layer, self.tiles) for layer in layers):
            raise UnreadableSlideError(
                f"No tile of {self.slide.name} could be decoded here: the file is damaged or "
                "incomplete.",
                remedy="Copy or scan it again.",
            )

    def read(self, layer: Layer[T], tiles: Sequence[Tile] | None = None) -> dict[Tile, T]:
        """The values of `tiles` (by default the area's), without any that cannot be decoded."""
        return dict(self.use.stream(layer, self.tiles if tiles is None else tiles))

    def of_encoder(self, encoder: Encoder, dimensions: int | None = None) -> EncoderLayer:
        """The layer of an image encoder, whose vectors have `dimensions` if the caller knows.

        If the area lacks some of it, the encoder is loaded now, so that a download is reported.
        """

        def load() -> int:
            return self.use.pool.run(LoadEncoder(encoder), self.use.job, self.use.job.emit)

        dimensions = dimensions or encoder.preset.dimensions or load()
        layer = EncoderLayer(self.use.index.ground, encoder, dimensions)
        if layer.array.lacking(self.tiles):
            load()
        return layer

    @cached_property
    def span(self) -> tuple[range, range]:
        """The rows and the columns of tiles that a map of the area spans."""
        rows, columns = (range(min(at), max(at) + 1) for at in zip(*self.tiles, strict=True))
        return rows, columns

    def map_frame(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The origin of a map of the area, and the size of its cells, both as x and y in µm."""
        rows, columns = self.span
        first = self.slide.pixel_size.box_um(self.grid.core(Tile(rows[0], columns[0])))
        return (first.x, first.y), (first.width / CELLS, first.height / CELLS)

    def stitched(
        self, layer: Layer[NDArray[np.uint8]], rows: range | None = None, blank: ArrayLike = 0
    ) -> NDArray[np.uint8]:
        """A layer of 8 µm cells over the area, or some `rows` of its tiles.

        The cells of other tiles are `blank`, which has the shape of one cell's value.
        """
        rows, columns = rows or self.span[0], self.span[1]
        whole = np.empty((len(rows), CELLS, len(columns), CELLS, *np.shape(blank)), np.uint8)
        whole[:] = blank
        for tile, cells in self.use.stream(layer, [t for t in self.tiles if t.row in rows]):
            whole[tile.row - rows[0], :, tile.column - columns[0]] = cells
        return whole.reshape(len(rows) * CELLS, len(columns) * CELLS, *whole.shape[4:])
