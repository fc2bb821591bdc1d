"""Tiles and nuclei after stain normalisation, which the index does not hold."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import chain, islice

import numpy as np

from pathrag.method import Normalisation
from pathrag.normalisation import Normaliser
from pathrag.nuclei import Nuclei
from plugin_server.core.geometry import BoxUm, Points, Rgb
from plugin_server.core.jobs import Progress
from plugin_server.core.notes import Code
from plugin_server.index.nuclei import placed
from plugin_server.models.nuclei import tiles_in_a_task
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import Tile
from plugin_server.study.nuclei_sources import without_debris
from plugin_server.study.study import Study

_SAMPLES = 24
_SAMPLE_UM = 64


def fit_normaliser(study: Study, xy_um: Points, kind: Normalisation) -> Normaliser | None:
    """One estimate of the stains for the whole area, from around some of its nuclei."""
    if kind is Normalisation.NONE or not len(xy_um):
        return None
    corners = np.random.default_rng(0).choice(xy_um, _SAMPLES) - _SAMPLE_UM / 2
    boxes = (BoxUm(x, y, _SAMPLE_UM, _SAMPLE_UM) for x, y in corners.tolist())
    slide = study.slide
    crops = [slide.read(slide.pixel_size.box_px(box), 128, 128) for box in boxes]
    normaliser = Normaliser.fit(np.concatenate(crops), kind)
    if normaliser is None:
        text = "Two stains could not be told apart here, so they were not normalised."
        study.notes.add(text, Code.NORMALISATION, applied=False)
    return normaliser


def read_tiles(
    study: Study, tiles: Sequence[Tile], normaliser: Normaliser | None
) -> Generator[Rgb, None, None]:
    """Tiles of the index's grid, with their halo. Close the generator before the slide."""
    grid = study.layers.grid

    def read(tile: Tile) -> Rgb:
        rgb = grid.read(study.slide, tile)
        return normaliser(rgb) if normaliser else rgb

    return read_ahead(read, tiles)


def normalised_nuclei(study: Study, kind: Normalisation) -> Nuclei:
    """The area's nuclei, detected afresh on normalised tiles unless `kind` is none."""
    normaliser = fit_normaliser(study, study.nuclei.xy_um, kind)
    if normaliser is None:
        return study.nuclei
    grid, size = study.layers.grid, study.slide.pixel_size
    tiles = list(grid.rows_by_tile(size.points_px(study.nuclei.xy_um)))
    parts = []
    with closing(read_tiles(study, tiles, normaliser)) as images:
        batches = iter(lambda: list(islice(images, tiles_in_a_task(study.pool))), [])
        results = study.pool.map(map(study.nuclei_layer.task, batches), study.job)
        for tile, found in zip(tiles, chain.from_iterable(results), strict=True):
            found = placed(found, study.slide, grid, tile)
            parts.append(found[study.area.holds(size.points_px(found.xy_um))])
            study.job.emit(Progress("Finding nuclei after normalising", len(parts), len(tiles)))
    text = f"Nuclei were found after {kind.title()} stain normalisation."
    study.notes.add(text, Code.NORMALISATION, applied=True)
    return without_debris(study.detected_nuclei.typed(Nuclei.concatenate(parts)))
