"""A first, coarse tissue map, and then finer parts of it, while a slide is being indexed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from scipy import ndimage

from pathrag.quality.marks import without_tint
from pathrag.tissue import CELL_UM, CURRENT_FEATURES, GLASS_LABEL, TISSUE_MPP
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.core.jobs import Provisional
from plugin_server.core.settings import Precision
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import CELLS, Layer, TileView
from plugin_server.index.tissue import METHOD, Features
from plugin_server.models.tissue import ExtractTissueFeatures, FeatureMapper
from plugin_server.operations.tissue.annotations import tissue_features
from plugin_server.slides.ground import Ground
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study
from plugin_server.study.tissue_map import TissueMap
from plugin_server.workers.pool import WorkerPool

_SAMPLE_CELLS = 16
"""The side of each tile's sample: 128 µm, a twentieth of the pixels that its features take."""
_FEWEST_TILES = 16
"""With fewer to index, the final map comes almost as soon as a coarse one would."""
_PARTS = 6


class SampleLayer(Layer[Features]):
    """The tissue features of a small square where each tile holds the most tissue."""

    pixel_size_um = TISSUE_MPP

    def __init__(self, ground: GroundLayer, precision: Precision) -> None:
        self._precision = precision
        key = {"model": CURRENT_FEATURES.version, "method": METHOD, "cells": _SAMPLE_CELLS}
        shape = _SAMPLE_CELLS, _SAMPLE_CELLS, CURRENT_FEATURES.width
        super().__init__(
            ground.index_folder, "samples", key, ground.grid.shape, shape, "uint8", [ground]
        )

    def input_of(self, view: TileView) -> Rgb | None:
        if not view.has_tissue:
            return None
        tissue = (view.ground == Ground.TISSUE).astype(np.float32)
        fullness = ndimage.uniform_filter(tissue, _SAMPLE_CELLS, mode="constant")
        corner = np.subtract(divmod(int(fullness.argmax()), CELLS), _SAMPLE_CELLS // 2)
        top, left = corner.clip(0, CELLS - _SAMPLE_CELLS) / CELLS
        core, share = view.grid.core(view.tile), _SAMPLE_CELLS / CELLS
        x, y = core.x + left * core.width, core.y + top * core.height
        side = round(_SAMPLE_CELLS * CELL_UM / TISSUE_MPP)
        box = BoxPx(x, y, share * core.width, share * core.height)
        return without_tint(view.slide.read(box, side, side), view.tint)

    def task(self, inputs: Sequence[Rgb]) -> ExtractTissueFeatures:
        return ExtractTissueFeatures(inputs, CURRENT_FEATURES.version, self._precision)

    def batch_size(self, pool: WorkerPool) -> int:
        return 32

    def value_of(self, view: TileView, output: Features | None) -> Features:
        blank = np.broadcast_to(CURRENT_FEATURES.glass, self.array.item_shape)
        return blank if output is None else output


def show_early(study: Study) -> None:
    """Emit provisional maps, if much of the area is still to be indexed."""
    study.require_stain()
    if len(study.tissue_layer.array.lacking(study.layers.tiles)) < _FEWEST_TILES:
        return
    if isinstance(study.tissue_model, FeatureMapper):
        said = "A first look: each tile has the class of one small sample of it."
        _emit(study, _sampled_map(study, study.tissue_model), said)
    rows, grid = study.layers.span[0], study.layers.grid
    for band in np.array_split(rows, min(_PARTS, len(rows)))[:-1]:
        top, bottom = (grid.core(Tile(row, 0)).y for row in (band[0], band[-1] + 1))
        strip = shapely.box(0, top, study.slide.box.width, bottom)
        if (outline := polygons_of(study.area.outline_px.intersection(strip))).area:
            part = replace(study.within(Area(outline)), keeps_snapshots=False)
            _emit(part, part.tissue_map)


def _sampled_map(study: Study, mapper: FeatureMapper) -> TissueMap:
    samples = SampleLayer(study.ground_layer, study.index_use.precision)
    study.layers.fill(study.ground_layer, samples)  # `prepare` would decode all for its quality
    ground, (rows, columns) = study.ground_map, study.layers.span
    labels, scores = np.zeros((2, len(rows), len(columns)), np.uint8)
    for tile, features in study.layers.read(samples).items():
        found, confidence = (each[4:-4, 4:-4] for each in mapper.model.classify(features))
        if (seen := found[found != GLASS_LABEL]).size:
            place = tile.row - rows[0], tile.column - columns[0]
            labels[place] = np.bincount(seen).argmax()
            scores[place] = 255 * (confidence * (found == labels[place])).mean()
    # Closing the gaps between fibres spares tracing thousands of holes.
    tissue = ndimage.uniform_filter((ground.labels == Ground.TISSUE) * np.uint8(255), 7) > 127
    labels, scores = (each.repeat(CELLS, 0).repeat(CELLS, 1) * tissue for each in (labels, scores))
    frame = ground.origin_um, ground.cell_um, ground.pixel_size
    return TissueMap(labels, *frame, scores, mapper.card)


def _emit(study: Study, tissue: TissueMap, *said: str) -> None:
    box = study.area.box
    covers = f"{box.x:.2f},{box.y:.2f},{box.width:.2f},{box.height:.2f}"
    features = list(tissue_features(study, tissue, [*(note.text for note in study.notes), *said]))
    for feature in features:
        feature["properties"]["metadata"]["slidequery.covers"] = covers
    study.job.emit(Provisional(features))
