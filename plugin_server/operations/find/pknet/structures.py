"""Searching a study with a network that reads tissue features. It needs only the index."""

from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import affine_transform

from pathrag.tissue.outlines import trace_mask
from pknet.card import Card
from pknet.regions import LEAST_MATCH, regions_of_map
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import Progress
from plugin_server.core.notes import Code, Note
from plugin_server.index.layer import CELLS
from plugin_server.models.cell_maps import features_of
from plugin_server.models.pknet import EncodedText, MatchFields
from plugin_server.operations.find.pknet.merging import Sighting
from plugin_server.slides.ground import Ground
from plugin_server.study.quality import fault_masks
from plugin_server.study.study import Study

_STEP_CELLS, _FIELDS_IN_A_TASK = 48, 16
_RAMP = np.minimum(np.arange(CELLS), np.arange(CELLS)[::-1]).clip(max=CELLS - _STEP_CELLS) + 0.5
_SAY = np.outer(_RAMP, _RAMP).astype(np.float32)
"""A field counts for least at its edges, where it overlaps its neighbours."""
_MOST_UNREAD = 0.25
_LEAST_TISSUE = 0.1
"""Of a region. The rest may be lumen."""


def find_structures(
    study: Study, card: Card, text: EncodedText, area: Area, least_confidence: float
) -> list[Sighting]:
    """Each connected region of the area that matches so well, with its box and its outline."""
    match, presence = _match_map(study, card, text)
    size, on_tissue = study.slide.pixel_size, study.ground_map.labels == Ground.TISSUE
    origin_px, cell_px = size.points_px(np.array(study.layers.map_frame()))
    inside = area.holds((np.argwhere(match >= LEAST_MATCH)[:, ::-1] + 0.5) * cell_px + origin_px)
    match[match >= LEAST_MATCH] *= inside
    sightings = []
    for region in regions_of_map(match, presence):
        is_sure = region.confidence >= least_confidence
        if is_sure and on_tissue[region.window][region.cells].mean() >= _LEAST_TISSUE:
            corner = np.array([span.start for span in region.window[::-1]]) * cell_px + origin_px
            traced = shapely.union_all(trace_mask(region.cells))
            outline = affine_transform(traced, [cell_px[0], 0, 0, cell_px[1], *corner])
            box = BoxPx.from_corners(*outline.bounds)
            figures = {
                "Confidence": region.confidence,
                "Presence": region.presence,
                "Match": region.match,
            }
            sightings.append(Sighting(box, box, region.score, figures, outline))
    return sightings


def unread_notes(study: Study, area: Area) -> list[Note]:
    """What a search must say if much of the tissue was too blurred or faded to match."""
    ground = study.ground_map
    labels = (ground.labels == Ground.TISSUE).astype(np.uint8) + _unreadable(study)
    _, read, unread = replace(ground, labels=labels).label_areas_mm2(area, 3).tolist()
    if unread <= _MOST_UNREAD * (read + unread):
        return []
    share = unread / (read + unread)
    text = f"PKNet passed over {share:.0%} of the tissue as blurred or faded. More may be there."
    return [Note(text, Code.TOO_MUCH_UNKNOWN, {"share": share})]


def _match_map(study: Study, card: Card, text: EncodedText) -> NDArray[np.float32]:
    """Match and presence for each cell of the study's tiles, blended from overlapping fields.

    Nothing matches in ink, or in tissue that is blurred or faded.
    """
    layers, layer = study.layers, study.index_use.index.tissue(features_of(card.config))
    study.prepare(layer)
    ground, first_row = study.ground_map.labels, layers.span[0][0]
    tops, lefts = ([*range(0, side - CELLS, _STEP_CELLS), side - CELLS] for side in ground.shape)
    rows = {
        top: [x for x in lefts if (ground[top:, x:][:CELLS, :CELLS] == Ground.TISSUE).any()]
        for top in tops
    }
    in_flight: deque[list[tuple[int, int]]] = deque()

    def tasks() -> Generator[MatchFields, None, None]:
        read: dict[int, NDArray[np.uint8]] = {}
        for top, starts in rows.items():
            needed = range(top // CELLS, (top + CELLS - 1) // CELLS + 1) if starts else ()
            read = {row: read[row] if row in read else band(first_row + row) for row in needed}
            for at in range(0, len(starts), _FIELDS_IN_A_TASK):
                chosen = starts[at : at + _FIELDS_IN_A_TASK]
                columns = (
                    np.vstack([it[:, x : x + CELLS] for it in read.values()]) for x in chosen
                )
                in_flight.append([(top, left) for left in chosen])
                yield MatchFields(card, text, [each[top % CELLS :][:CELLS] for each in columns])

    def band(row: int) -> NDArray[np.uint8]:
        return layers.stitched(layer, range(row, row + 1), layer.features.glass)

    sums = np.zeros((3, *ground.shape), np.float32)
    done, total = 0, sum(map(len, rows.values()))
    with closing(study.pool.map(tasks(), study.job)) as results:
        for answers in results:
            for (top, left), answer in zip(in_flight.popleft(), answers, strict=True):
                sums[:2, top : top + CELLS, left : left + CELLS] += answer * _SAY
                sums[2, top : top + CELLS, left : left + CELLS] += _SAY
            done += len(answers)
            study.job.emit(Progress("PKNet, matching the text", done, total))
    sums[:2] /= np.maximum(sums[2], 1e-6)
    sums[0, _unreadable(study) | (ground == Ground.ARTEFACT)] = 0
    return sums[:2]


def _unreadable(study: Study) -> NDArray[np.bool_]:
    faults = fault_masks(study)
    return faults["blur"] | faults["fading"]
