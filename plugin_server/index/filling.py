"""The one loop that fills layers: tiles stream from the slide through the workers to disk."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from plugin_server.core.jobs import Job, Progress
from plugin_server.core.threads import spread
from plugin_server.errors import UnreadableSlideError
from plugin_server.index.claims import Claims, wait_for
from plugin_server.index.layer import Layer, TileView
from plugin_server.slides.slide import Slide
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.task import Task, Worker

_READERS = min(max((os.cpu_count() or 1) // 2, 1), 8)
_MOST_AHEAD = 16
Wanted = Mapping[Tile, Sequence[Layer[Any]]]
"""The layers to compute for each tile, in the order in which the tiles should be read."""


@dataclass
class FilledTile:
    """What became of one tile. A layer is in none of these if another request computed it."""

    tile: Tile
    values: dict[Layer[Any], Any] = field(default_factory=dict)
    unstored: set[Layer[Any]] = field(default_factory=set)
    """Those of `values` that rest on damaged pixels. The fault may be a network's, and pass."""
    unreadable: Sequence[Layer[Any]] = ()
    """Those for which no pixel could be decoded."""


@dataclass(frozen=True)
class _Loaded:
    view: TileView
    layers: Sequence[Layer[Any]]
    data: dict[Layer[Any], Any] | None
    """Each layer's input, and later its output. None if the tile could not be decoded."""


@dataclass(frozen=True)
class _Together:
    """Several layers' tasks on the same tiles."""

    tasks: Sequence[Task[Sequence[Any]]]

    def run(self, worker: Worker) -> list[Sequence[Any]]:
        return [task.run(worker) for task in self.tasks]


@dataclass(frozen=True)
class _Batch:
    """The tiles and layers of one task, and those of the tiles for which it is the last."""

    tiles: Sequence[_Loaded]
    layers: Sequence[Layer[Any]]
    completes: Sequence[_Loaded]

    def task(self) -> _Together:
        parts = (layer.task(_inputs(self.tiles, layer)) for layer in self.layers)
        return _Together([part for part in parts if part])

    def take(self, outputs: Sequence[Sequence[Any]]) -> None:
        """Puts the task's outputs in the place of its inputs."""
        for layer, found in zip(self.layers, map(iter, outputs), strict=True):
            for loaded in self.tiles:
                if loaded.data and loaded.data.get(layer) is not None:
                    loaded.data[layer] = next(found)


@dataclass
class Filling:
    """Computes tiles of one slide for one request, and reports each to `on_tile`."""

    slide: Slide
    grid: TileGrid
    pool: WorkerPool
    job: Job
    on_tile: Callable[[FilledTile], None]
    stage: str = "Indexing tiles"
    immunostain: bool = False
    _done: int = 0
    _total: int = 0

    def run(self, wanted: Wanted) -> None:
        """Tiles that another request is computing are waited for, and not computed twice."""
        self._total, share = len(wanted), True
        self.job.emit(Progress(self.stage, 0, self._total))
        while wanted:
            with Claims() as claims:
                wanted = self._pass(wanted, claims if share else None)
            share = wait_for(_pieces(wanted), self.job)

    def _pass(self, wanted: Wanted, claims: Claims | None) -> Wanted:
        """Compute what nobody else is computing, and return the rest."""
        left: dict[Tile, list[Layer[Any]]] = {}
        in_flight: deque[_Batch] = deque()
        layers = list(dict.fromkeys(layer for each in wanted.values() for layer in each))
        with_model = [layer for layer in layers if layer.task([]) is not None]

        def load(tile: Tile) -> _Loaded:
            self.job.check()
            ours = []
            for layer in wanted[tile]:
                if claims and not claims.take((layer.array.folder, tile)):
                    left.setdefault(tile, []).append(layer)
                elif not layer.array.size(tile):  # or another request has just finished it
                    ours.append(layer)
            view = TileView(self.slide, self.grid, tile, self.immunostain)
            try:
                return _Loaded(view, ours, {layer: layer.input_of(view) for layer in ours})
            except UnreadableSlideError:
                return _Loaded(view, ours, None)
            finally:
                view.drop_pixels()

        def finish(filled: FilledTile) -> None:
            tile = filled.tile
            if claims:
                claims.release(_pieces({tile: wanted[tile]}))
            self.on_tile(filled)
            self._done += tile not in left
            self.job.emit(Progress(self.stage, self._done, self._total))

        def tasks(stream: Iterator[_Loaded]) -> Iterator[_Together]:
            waiting: list[_Loaded] = []
            for number, loaded in enumerate(stream, 1):
                if any(_inputs([loaded], layer) for layer in with_model):
                    waiting.append(loaded)
                else:
                    finish(self._stored(loaded))
                sizes = {it: it.batch_size(self.pool) for it in with_model if _inputs(waiting, it)}
                if waiting and (len(waiting) >= max(sizes.values()) or number == len(wanted)):
                    for batch in _batches(waiting, sizes):
                        in_flight.append(batch)
                        yield batch.task()
                    waiting = []

        # A whole batch is decoded while the device works on the one before.
        ahead = min(max((it.batch_size(self.pool) for it in with_model), default=0), _MOST_AHEAD)
        with (
            closing(read_ahead(load, wanted, _READERS, ahead)) as stream,
            closing(self.pool.map(tasks(stream), self.job)) as results,
        ):
            for outputs in results:
                (batch := in_flight.popleft()).take(outputs)
                for filled in spread(self._stored, batch.completes):
                    finish(filled)
        return left

    def _stored(self, loaded: _Loaded) -> FilledTile:
        """Nothing is kept or used unless it came from the file that was fingerprinted."""
        view = loaded.view
        self.slide.check_unchanged()
        if loaded.data is None:
            return FilledTile(view.tile, unreadable=loaded.layers)
        filled = FilledTile(view.tile)
        for layer, output in loaded.data.items():
            filled.values[layer] = value = layer.value_of(view, output)
            if any(map(layer.place(view).intersection, self.slide.damaged.copy())):
                filled.unstored.add(layer)
            else:
                layer.store(view.tile, value)
        return filled


def _batches(tiles: Sequence[_Loaded], sizes: Mapping[Layer[Any], int]) -> Iterator[_Batch]:
    """Each layer in batches of its own size. The smallest come last, so progress is steady."""
    for size in sorted(set(sizes.values()), reverse=True):
        for part in (tiles[start : start + size] for start in range(0, len(tiles), size)):
            layers = [it for it, own in sizes.items() if own == size and _inputs(part, it)]
            yield _Batch(part, layers, part if size == min(sizes.values()) else ())


def _inputs(batch: Sequence[_Loaded], layer: Layer[Any]) -> list[Any]:
    given = (loaded.data.get(layer) for loaded in batch if loaded.data)
    return [each for each in given if each is not None]


def _pieces(wanted: Wanted) -> list[object]:
    return [(layer.array.folder, tile) for tile, layers in wanted.items() for layer in layers]
