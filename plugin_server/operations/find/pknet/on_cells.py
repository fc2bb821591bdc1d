"""Showing a study to the region network. All that it reads is in the index already."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np

from pknet.card import Card
from pknet.cell_maps import GLASS, MARGIN_CELLS, CellMaps
from pknet.config import SHIPPED_MODELS
from plugin_server.core.jobs import Progress
from plugin_server.index.layer import CELLS
from plugin_server.models.cell_maps import (
    count_nuclei,
    features_of,
    network_labels,
    nuclei_model_of,
    with_network_classes,
)
from plugin_server.models.pknet import EncodedText, MatchCells
from plugin_server.operations.find.pknet.stitching import MatchMap
from plugin_server.slides.tiles import Tile
from plugin_server.study.quality import fault_masks
from plugin_server.study.study import Study

_TILES_IN_A_TASK = 8


def match_cells(study: Study, card: Card, text: EncodedText, typed: bool) -> MatchMap:
    """The network's answer for each 8 µm cell of the study's tiles.

    Glass never matches, and nor does blurred or faded tissue if the text is about `typed` nuclei.
    """
    layer = study.index_use.index.tissue(features_of(card))
    is_users = card.path not in SHIPPED_MODELS.values()
    if is_users and not (study.scope.nuclei_model or study.scope.cell_model):
        trained_on = {"nuclei_model": nuclei_model_of(layer.features)}
        study = replace(study, scope=study.scope.model_copy(update=trained_on))
    study.prepare(study.tissue_layer, layer, *study.nuclei_source.layers())
    tissue, nuclei = study.map_by(study.default_tissue_model), study.nuclei_of_tiles()
    labels = network_labels(tissue.labels, tissue.card.classes)
    nuclei = with_network_classes(nuclei, study.cell_card.classes)
    counts = count_nuclei(nuclei, *tissue.cells_of(nuclei.xy_um), labels.shape)
    rows, columns = study.layers.span

    def cells(tile: Tile, margin: int = 0) -> tuple[np.ndarray, ...]:
        """An index for the tile's cells. Beyond the map, its outermost cells go on."""
        starts = (tile.row - rows[0]) * CELLS, (tile.column - columns[0]) * CELLS
        steps = np.arange(-margin, CELLS + margin)
        spans = zip(starts, labels.shape, strict=True)
        return np.ix_(*((start + steps).clip(0, side - 1) for start, side in spans))

    tiles = [tile for tile in study.layers.tiles if (labels[cells(tile)] != GLASS).any()]
    features = study.index_use.stream(layer, tiles)
    in_flight: deque[list[Tile]] = deque()

    def maps_of(tile: Tile, own: np.ndarray) -> CellMaps:
        # The features are blurred over one cell only, so those of the neighbours are not needed.
        padded = np.pad(own, [(MARGIN_CELLS,) * 2] * 2 + [(0, 0)], "edge")
        around = cells(tile, MARGIN_CELLS)
        scores = tissue.scores[around] / np.float32(255)
        scores[labels[around] == GLASS] = 1
        return CellMaps(padded, labels[around], scores, counts[around])

    def tasks() -> Generator[MatchCells, None, None]:
        while batch := dict(islice(features, _TILES_IN_A_TASK)):
            in_flight.append(list(batch))
            yield MatchCells(card, text, [maps_of(*each) for each in batch.items()])

    answers, done = np.zeros((2, *labels.shape), np.float32), 0
    with closing(study.pool.map(tasks(), study.job)) as results:
        for result in results:
            for tile, answer in zip(in_flight.popleft(), result, strict=True):
                answers[0][cells(tile)], answers[1][cells(tile)] = answer
            done += len(result)
            study.job.emit(Progress("PKNet, matching the text", done, len(tiles)))
    answers[:, labels == GLASS] = 0
    if typed:
        faults = fault_masks(study)
        answers[:, faults["blur"] | faults["fading"]] = 0
    size = study.slide.pixel_size
    origin_px, cell_px = size.points_px(np.array([tissue.origin_um, tissue.cell_um]))
    return MatchMap(answers[0], answers[1], origin_px, cell_px, least_fill=0.85)
