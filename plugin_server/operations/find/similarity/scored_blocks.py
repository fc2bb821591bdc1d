"""From a score for each block of a study's tiles to regions."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from pathrag.tissue.outlines import trace_mask
from plugin_server.core.area import polygons_of
from plugin_server.core.notes import Code
from plugin_server.operations.find.hits import Hit
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

MOST_REGIONS, GOOD_SCORE = 1000, 0.5
_FINEST_ACROSS = 32


def hits_of_blocks(
    study: Study, scores: NDArray[np.float32], chosen: NDArray[np.bool_], name: str, fewest: int = 0
) -> list[Hit]:
    """A hit for each connected part of `chosen`, scored by the mean of its blocks.

    Both maps span the study's tiles. Parts under `GOOD_SCORE` are kept only to make up the
    `fewest`, and no more than `MOST_REGIONS` are kept.
    """
    (rows, columns), size = study.layers.span, study.slide.pixel_size
    first, across = study.layers.grid.core(Tile(rows[0], columns[0])), len(scores) // len(rows)
    parts = ndimage.label(chosen)[0]
    means = np.bincount(parts.ravel(), scores.ravel())[1:] / np.bincount(parts.ravel())[1:]
    count = max(int(np.count_nonzero(means >= GOOD_SCORE)), fewest)
    best = np.argsort(-means, kind="stable")[: min(count, MOST_REGIONS)]
    if count > MOST_REGIONS:
        text = f"These are the best {MOST_REGIONS:,} of {count:,} regions."
        study.notes.add(text, Code.TRUNCATED, kept=MOST_REGIONS, count=count)
    # Tracing rounds corners off by a share of a cell, so large blocks are traced in smaller ones.
    finer = max(_FINEST_ACROSS // across, 1)
    kept = np.isin(parts, best + 1).repeat(finer, axis=0).repeat(finer, axis=1)
    outlines = np.array(trace_mask(kept), object)
    inside = shapely.get_coordinates(shapely.point_on_surface(outlines)).astype(np.intp) // finer
    step_px = np.array([first.width, first.height]) / (across * finer)
    outlines = shapely.transform(outlines, lambda xy: xy * step_px + (first.x, first.y))
    hits, area = [], study.area.outline_px
    for outline, (column, row) in zip(outlines, inside, strict=True):
        within = outline if area.covers(outline) else polygons_of(outline.intersection(area))
        if not within.is_empty:
            figures = {"Area µm^2": within.area * size.x_um * size.y_um}
            hits.append(
                Hit(within, float(means[parts[row, column] - 1]), name, measurements=figures)
            )
    return hits
