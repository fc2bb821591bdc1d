"""The cell graph in level bands of bounded size, so that memory does not grow with the slide.

Boxes are cut where two bands meet. Outlines are not.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.index.snapshots import MOST_BANDS, Snapshot, byte_planes, from_byte_planes
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

BAND_BYTES = 32 << 20
"""Of a band's chunks in the index: about 900,000 nuclei. Most slides are one or two bands."""
WORTH_KEEPING = 50_000
"""Nuclei from which a graph is quicker to read than to make."""


def bands(
    study: Study, linked: bool = True
) -> Iterator[tuple[NeighbourGraph, tuple[float, float]]]:
    """Each band's graph, which takes in a row of tiles on either side, and its own y in µm.

    Unless `linked`, no time is spent on neighbours until they are read.
    """
    study.prepare_nuclei()
    all_tiles, edges, held = study.layers.tiles, [-math.inf], 0
    for row, tiles in groupby(all_tiles, lambda tile: tile.row):
        size = sum(map(study.nuclei_layer.array.size, tiles))
        if held and held + size > BAND_BYTES:
            edges, held = [*edges, row], 0
        held += size
    height_um = study.slide.pixel_size.box_um(study.layers.grid.core(Tile(0, 0))).height
    for first, stop in zip(edges, [*edges[1:], math.inf], strict=True):
        in_view = [tile for tile in all_tiles if first - 1 <= tile.row <= stop]
        graph = (
            _graph(study, in_view)
            if linked
            else NeighbourGraph(study.nuclei_source.of_tiles(in_view))
        )
        yield graph, (first * height_um, stop * height_um)


def count_nuclei(study: Study) -> dict[str, int]:
    """By class, in the study's area. This also makes the graphs that a search will want."""
    counts: Counter[str] = Counter()
    for graph, (top, bottom) in bands(study):
        xy = graph.nuclei.xy_um
        ours = (xy[:, 1] >= top) & (xy[:, 1] < bottom)
        ours &= study.area.holds(study.slide.pixel_size.points_px(xy))
        counts.update(graph.nuclei[ours].counts())
    return dict(counts)


def _graph(study: Study, tiles: list[Tile]) -> NeighbourGraph:
    """Only the whole slide's bands are kept, or every region would leave a snapshot behind."""
    source = study.nuclei_source
    nuclei = source.of_tiles(tiles)
    worth_keeping = study.layers.is_whole_slide and len(nuclei) >= WORTH_KEEPING
    if not worth_keeping or source.key is None or study.slide.damaged:
        return NeighbourGraph(nuclei)
    key = [source.key, tiles[0].row, tiles[-1].row, len(nuclei)]
    snapshot = Snapshot(study.layers.folder, "graph", key, MOST_BANDS)
    rows = np.arange(len(nuclei), dtype=np.int32)
    # Neighbours are mostly in the same tile, so the steps to them are short and compress well.
    if kept := snapshot.read():
        return NeighbourGraph(nuclei, from_byte_planes(kept["step_bytes"], "<i4") + rows)
    graph = NeighbourGraph(nuclei)
    steps = (graph.neighbours - rows).astype("<i4")
    study.job.check()
    snapshot.write({"step_bytes": byte_planes(steps)})
    del graph.tree
    return graph
