"""Showing windows to PKNet. Their visual features are a layer of the index."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice

from pknet.card import Card
from pknet.result import Located
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.core.jobs import Progress
from plugin_server.core.notes import Code
from plugin_server.index.layer import Layer, TileView
from plugin_server.models.pknet import Array, EncodedText, EncodeImages, Locate, feature_type
from plugin_server.operations.find.pknet.windows import Windows
from plugin_server.slides.tiles import Tile
from plugin_server.study.layers import AreaLayers
from plugin_server.study.study import Study
from plugin_server.workers.pool import WorkerPool

_METHOD = 1
"""Raise this when windows or their features change, so that old ones are not mixed in."""
_COMPACT_BATCH = 4
_FUSION_BATCH = 4
"""How many times more windows go into a task when only the fusion is left to do."""


class WindowLayer(Layer[Array]):
    """PKNet's visual features, on a grid of overlapping windows in place of the index's tiles."""

    def __init__(
        self, layers: AreaLayers, card: Card, windows: Windows, shape: tuple[int, int]
    ) -> None:
        self.pixel_size_um = round(windows.width * layers.slide.pixel_size.x_um / windows.pixels, 6)
        size = f"{windows.width:.6g}x{windows.height:.6g}"
        key = {"model": card.name, "method": _METHOD, "window_px": size, "pixels": windows.pixels}
        super().__init__(layers.folder, "pknet", key, windows.shape, shape, feature_type(card))
        self._card, self._windows = card, windows

    def input_of(self, view: TileView) -> Rgb:
        return self._windows.read(view.slide, view.tile)

    def task(self, inputs: Sequence[Rgb]) -> EncodeImages:
        return EncodeImages(self._card, inputs)

    def batch_size(self, pool: WorkerPool) -> int:
        return pool.batch_size * (_COMPACT_BATCH if self._card.config.small_backbone else 1)

    def place(self, view: TileView) -> BoxPx:
        return self._windows.box(view.tile)


def sweep(
    study: Study, card: Card, text: EncodedText, windows: Windows, tiles: Sequence[Tile]
) -> dict[Tile, Located]:
    """What the network says of each window. One that cannot be decoded is left out."""
    layer = WindowLayer(study.layers, card, windows, text.feature_shape)
    stage = f"PKNet, {study.slide.pixel_size.x_um * windows.width:.0f} µm tiles"
    study.index_use.fill([layer], tiles, stage=stage)
    features, size = study.index_use.stream(layer, tiles), layer.batch_size(study.pool)
    in_flight: deque[list[Tile]] = deque()

    def tasks() -> Generator[Locate, None, None]:
        while batch := dict(islice(features, size * _FUSION_BATCH)):
            in_flight.append(list(batch))
            yield Locate(card, text, list(batch.values()))

    found: dict[Tile, Located] = {}
    with closing(study.pool.map(tasks(), study.job)) as results:
        for located in results:
            found.update(zip(in_flight.popleft(), located, strict=True))
            study.job.emit(Progress(f"{stage}, matching the text", len(found), len(tiles)))
    if lost := len(tiles) - len(found):
        said = f"{lost} of PKNet's tiles could not be decoded and were not searched."
        study.notes.add(said, Code.UNSEARCHED, tiles=lost)
    return found
