"""The cells of one slide that a model is taught from: its examples', and some of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

from pathrag.tissue import CONTEXT_CELLS
from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.teaching.cells import CellPlanes, Described, Flags, Floats, describe
from pathrag.tissue.teaching.correction import DrawnOver, Labels, mapped_by
from plugin_server.annotations.examples import Example
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx
from plugin_server.core.raster import coverage
from plugin_server.index.layer import CELLS
from plugin_server.slides.ground import Ground
from plugin_server.slides.tiles import Tile
from plugin_server.study.cell_reader import CellReader
from plugin_server.study.study import Study

_TILES_OF_AN_EXAMPLE = 6
_CELLS_OF_AN_EXAMPLE = 450
_LEAST_TISSUE = 0.1
_MARGIN = CONTEXT_CELLS - 1
_RIM = 0.7
"""The width of an example's rim, in its area over its perimeter: a third of a dab's radius."""
_SPOT_CELLS = 8
"""The side of the squares that the rest of the slide is sampled in, one cell from each."""

T = TypeVar("T")
Window = tuple[slice, slice]


@dataclass(frozen=True)
class ExampleCells:
    """Descriptions of some cells of one example."""

    example: Example
    rows: Floats
    glass: Flags
    area_mm2: float
    mapped: DrawnOver
    """Its labels are zeros unless a map is being corrected."""


@dataclass(frozen=True)
class RestCells:
    """Descriptions of tissue outside the examples, and the square that each stands for."""

    rows: Floats
    boxes: list[BoxPx]


@dataclass(frozen=True)
class SampledTile:
    """One tile of the slide, on which a model can be tried."""

    planes: CellPlanes
    counted: Flags
    """The cells that lie in the area, and not under ink."""


class SlideSampler:
    """Chooses a bounded number of tiles, so that teaching never waits for a whole slide's index."""

    def __init__(self, study: Study, examples: Sequence[Example], rest_tiles: int) -> None:
        """`examples` must lie in the study's area."""
        self._examples = _without_inner_examples(examples)
        grid, available = study.layers.grid, set(study.layers.tiles)
        self._cell_px = np.array([grid.step_x, grid.step_y]) * grid.side / CELLS
        self._tiles_of = [
            spread(grid.tiles(Area(each.outline_px)), _TILES_OF_AN_EXAMPLE)
            for each in self._examples
        ]
        self._rest = tiles_with_tissue(study, rest_tiles)
        needed = set(self._rest)
        for example, tiles in zip(self._examples, self._tiles_of, strict=True):
            for tile in tiles:
                rows, columns = _tiles_around(self._window(example, tile))
                needed |= {Tile(row, column) for row in rows for column in columns}
        self._tiles = sorted(needed & available)
        cores = shapely.union_all([shapely.box(*grid.core(tile).corners) for tile in self._tiles])
        inside = cores.buffer(-0.01).intersection(study.area.outline_px)
        self.study = study.within(Area.of(study.slide.box, None, inside))
        """A study of just the tiles that will be read."""

    def example_cells(self, reader: CellReader, base: EnsembleModel | None) -> list[ExampleCells]:
        """Each example's cells. One on ink, or on tiles without any tissue, has none."""
        size, found = self.study.slide.pixel_size, []
        for example, tiles in zip(self._examples, self._tiles_of, strict=True):
            self.study.job.check()
            outline, rows, glass = self._in_cells(example.outline_px), [], []
            core, mapped, in_core = outline.buffer(-_RIM * outline.area / outline.length), [], []
            for window in (self._window(example, tile) for tile in tiles):
                cells, shares = self._described(reader, window), coverage(outline, window)
                # A thin stroke covers no cell by half, and still counts.
                own = (shares > 0) & (shares >= shares.max(initial=0) / 2) & cells.seen
                rows.append(cells.rows[own])
                glass.append(cells.glass[own])
                labels = self._mapped(reader, base, window) if base else np.zeros_like(own, "u1")
                mapped.append(labels[own])
                in_core.append(coverage(core, window)[own] >= 0.5)
            some = spread(range(sum(map(len, rows))), _CELLS_OF_AN_EXAMPLE)
            area_mm2 = example.outline_px.area * size.x_um * size.y_um / 1e6
            kept = np.concatenate(rows)[some], np.concatenate(glass)[some]
            under = DrawnOver(np.concatenate(mapped), np.concatenate(in_core))
            found.append(ExampleCells(example, *kept, area_mm2, under[some]))
        return found

    def rest_cells(self, reader: CellReader) -> list[RestCells]:
        """For each sampled tile, a cell from each square of tissue that no example touches."""
        drawn = shapely.STRtree([each.outline_px for each in self._examples])
        side, found = _SPOT_CELLS, []
        for tile in self._rest:
            self.study.job.check()
            top, left = tile.row * CELLS, tile.column * CELLS
            cells = self._described(reader, np.s_[top : top + CELLS, left : left + CELLS])
            tissue = (cells.seen & ~cells.glass).reshape(CELLS // side, side, CELLS // side, side)
            full = (tissue.mean(axis=(1, 3)) >= 0.75) & tissue[:, side // 2, :, side // 2]
            places = np.argwhere(full) * side
            low = (places[:, ::-1] + (left, top)) * self._cell_px
            squares = shapely.box(*low.T, *(low + side * self._cell_px).T)
            free = self.study.area.holds(low + side * self._cell_px / 2)
            free[drawn.query(squares, "intersects")[0]] = False
            boxes = [BoxPx.from_corners(*bounds) for bounds in shapely.bounds(squares[free])]
            found.append(RestCells(cells.rows[tuple((places[free] + side // 2).T)], boxes))
        return found

    def sampled_tiles(self, reader: CellReader, most: int) -> list[SampledTile]:
        """Up to `most` tiles with tissue, which were drawn at random from the area."""
        area, found = self._in_cells(self.study.area.outline_px), []
        grounds = self.study.layers.read(self.study.ground_layer, self._rest[:most])
        for tile, ground in grounds.items():
            top, left = tile.row * CELLS, tile.column * CELLS
            inside = coverage(area, np.s_[top : top + CELLS, left : left + CELLS]) >= 0.5
            spans = range(tile.row, tile.row + 1), range(tile.column, tile.column + 1)
            planes = reader.planes(*spans, [tile])
            found.append(SampledTile(planes, inside & (ground != Ground.ARTEFACT)))
        return found

    def _in_cells(self, outline_px: shapely.Geometry) -> shapely.Geometry:
        return shapely.transform(outline_px, lambda xy: xy / self._cell_px)

    def _window(self, example: Example, tile: Tile) -> Window:
        """The rows and columns of the slide's cells that hold the example's part of a tile."""
        corner = np.array([tile.column, tile.row]) * CELLS
        bounds = np.reshape(self._in_cells(example.outline_px).bounds, (2, 2))
        left, top = np.floor(bounds[0]).clip(corner, corner + CELLS - 1).astype(int).tolist()
        right, bottom = np.ceil(bounds[1]).clip(corner + 1, corner + CELLS).astype(int).tolist()
        return np.s_[top:bottom, left:right]

    def _mapped(self, reader: CellReader, base: EnsembleModel, window: Window) -> Labels:
        spans = _tiles_around(window)
        rows, columns = (
            slice(part.start - span[0] * CELLS, part.stop - span[0] * CELLS)
            for part, span in zip(window, spans, strict=True)
        )
        return mapped_by(base, reader.planes(*spans, self._tiles).features, rows)[0][:, columns]

    def _described(self, reader: CellReader, window: Window) -> Described:
        """The cells of a window within one tile. Those under ink count as unseen."""
        spans = _tiles_around(window)
        rows, columns = (
            slice(part.start - _MARGIN - span[0] * CELLS, part.stop + _MARGIN - span[0] * CELLS)
            for part, span in zip(window, spans, strict=True)
        )
        cells = describe(reader.planes(*spans, self._tiles).part(rows, columns), reader.kind_heads)
        tile = Tile(window[0].start // CELLS, window[1].start // CELLS)
        for ground in self.study.layers.read(self.study.ground_layer, [tile]).values():
            own = ground[tuple(slice(at.start % CELLS, (at.stop - 1) % CELLS + 1) for at in window)]
            cells = replace(cells, seen=cells.seen & (own != Ground.ARTEFACT))
        return cells


def _tiles_around(window: Window) -> tuple[range, range]:
    """The rows and columns of the tiles that the descriptions of a window's cells depend on."""
    rows, columns = (
        range((part.start - _MARGIN) // CELLS, (part.stop + _MARGIN - 1) // CELLS + 1)
        for part in window
    )
    return rows, columns


def _without_inner_examples(examples: Sequence[Example]) -> list[Example]:
    """Where examples that disagree overlap, the smaller one holds, and then the later one."""
    tree, kept = shapely.STRtree([each.outline_px for each in examples]), []
    for number, example in enumerate(examples):
        outline, rank = example.outline_px, (example.outline_px.area, -number)
        for found in tree.query(outline, "intersects").tolist():
            other = examples[found]
            same_class = other.name.casefold() == example.name.casefold()
            if other.rejected or example.rejected:
                one_of_each = other.rejected != example.rejected
                disagree = one_of_each and (same_class or not (other.name and example.name))
            else:
                disagree = not same_class
            if disagree and (other.outline_px.area, -found) < rank:
                outline = outline.difference(other.outline_px)
        if outline.area > 1e-3:
            kept.append(replace(example, outline_px=outline))
    return kept


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced."""
    places: NDArray[np.intp] = np.linspace(0, len(items) - 1, min(count, len(items))).astype(
        np.intp
    )
    return [items[place] for place in places]


def tiles_with_tissue(study: Study, count: int) -> list[Tile]:
    """Tiles from all over the area. They are the same whatever the index already holds."""
    tiles, found = study.layers.tiles, list[Tile]()
    order = [tiles[n] for n in np.random.default_rng(0).permutation(len(tiles))]
    for start in range(0, len(order), 2 * count):
        some = order[start : start + 2 * count]
        study.index_use.fill([study.ground_layer], some, stage="Looking for tissue")
        grounds = study.layers.read(study.ground_layer, some)
        found += [
            t
            for t in some
            if t in grounds and (grounds[t] == Ground.TISSUE).mean() >= _LEAST_TISSUE
        ]
        if len(found) >= count:
            break
    return found[:count]
