"""Showing windows to PKNet: from the index where their features are cached, else as pixels."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice

from pknet.card import Card
from pknet.result import Located
from plugin_server.core.geometry import Rgb
from plugin_server.core.jobs import Progress
from plugin_server.errors import UnreadableSlideError
from plugin_server.find.pknet.windows import Windows
from plugin_server.index.tile_array import TileArray
from plugin_server.models.pknet import EncodedText, Locate, feature_type
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

_METHOD = 1
"""Raise this when windows or their features change, so that old ones are not mixed in."""
_COMPACT_BATCH = 4
_CACHED_BATCH = 4
"""How many times more windows go into a task when only the fusion is left to do."""


def sweep(
    study: Study, card: Card, text: EncodedText, windows: Windows, tiles: Sequence[Tile]
) -> dict[Tile, Located]:
    """What the network says of each window. One that cannot be decoded is left out."""
    slide, job = study.slide, study.job
    layout = {"model": card.name, "window_px": [windows.width, windows.height]}
    name = f"{card.name}-{windows.width:.6g}x{windows.height:.6g}-{windows.pixels}-v{_METHOD}"
    cache = TileArray(
        study.index.folder / name, windows.shape, text.feature_shape, feature_type(card), layout
    )
    size = study.pool.batch_size * (_COMPACT_BATCH if card.config.small_backbone else 1)
    in_flight: deque[list[Tile]] = deque()

    def load(tile: Tile) -> tuple[Tile, Rgb | None]:
        job.check()
        try:
            return tile, windows.read(slide, tile)
        except UnreadableSlideError:
            return tile, None

    def tasks() -> Generator[Locate, None, None]:
        missing, cached = set(tiles), cache.read(tiles)
        while batch := {tile: item.copy() for tile, item in islice(cached, size * _CACHED_BATCH)}:
            missing -= batch.keys()
            in_flight.append(list(batch))
            yield Locate(card, text, features=list(batch.values()))
        with closing(read_ahead(load, sorted(missing), 2)) as stream:
            readable = ((tile, pixels) for tile, pixels in stream if pixels is not None)
            while batch := dict(islice(readable, size)):
                in_flight.append(list(batch))
                yield Locate(card, text, images=list(batch.values()))

    found: dict[Tile, Located] = {}
    stage = f"PKNet, {slide.pixel_size.x_um * windows.width:.0f} µm tiles"
    job.emit(Progress(stage, 0, len(tiles)))
    with closing(tasks()) as pending, closing(study.pool.map(pending, job)) as results:
        for located, features in results:
            batch = in_flight.popleft()
            found.update(zip(batch, located, strict=True))
            for tile, item in zip(batch, features, strict=False):
                if not any(map(windows.box(tile).intersection, slide.damaged.copy())):
                    cache.write(tile, item)
            job.emit(Progress(stage, len(found), len(tiles)))
    if lost := len(tiles) - len(found):
        study.note(f"{lost} of PKNet's tiles could not be decoded and were not searched.")
    return found
