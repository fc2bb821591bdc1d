"""The region inside a box, for networks that give nothing but the box."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import shapely

from pathrag.tissue import FIRST_CLASS_LABEL
from pathrag.tissue.outlines import trace_mask
from pknet.knowledge import look_up
from plugin_server.core.area import polygons_of
from plugin_server.operations.find.pknet.merging import Sighting
from plugin_server.query import Vocabulary, WordingError
from plugin_server.query import nodes as q
from plugin_server.query.asking import topics
from plugin_server.query.binding import bound
from plugin_server.study.tissue_map import TissueMap

NOTE = "These weights give boxes. Each outline is the tissue map's main region inside a box."
_LEAST_SHARE = 0.1
"""Of the box, for the class that was named; and of the largest piece, for any other piece."""


def classes_named(text: str, vocabulary: Vocabulary) -> tuple[str, ...]:
    """The classes of the tissue map that the first term of a text names or comes near to."""
    subject = next((each.term for each in look_up(text)), text)
    for node in q.walk(topics(subject, vocabulary)):
        if isinstance(node, q.Tissue | q.Nuclei) and (node.role or node.name):
            with suppress(WordingError):
                return vocabulary.tissue_classes(bound(q.Tissue(node.role, node.name), vocabulary))
    return ()


def outlined(sighting: Sighting, tissue: TissueMap, classes: Collection[str]) -> Sighting:
    """Outline the `classes`, or else the class that fills the box's middle most.

    A box that holds no tissue stays a box.
    """
    frame = shapely.box(*sighting.box.corners)
    rows, columns = tissue.window(tissue.to_cells(frame))
    labels = tissue.labels[rows, columns]
    named = [label for label, it in enumerate(tissue.classes, FIRST_CLASS_LABEL) if it in classes]
    mask = np.isin(labels, named)
    if mask.sum() <= _LEAST_SHARE * mask.size:
        down, across = (np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in labels.shape)
        weights = np.outer(down, across) * tissue.is_tissue(labels)
        if not weights.any():
            return sighting
        mask = labels == np.bincount(labels.ravel(), weights.ravel()).argmax()
    pieces = trace_mask(mask)
    largest = max(piece.area for piece in pieces)
    region = shapely.MultiPolygon([it for it in pieces if it.area >= _LEAST_SHARE * largest])
    placed = shapely.transform(region, lambda xy: xy + np.array([columns.start, rows.start]))
    inside = polygons_of(tissue.to_px(placed).intersection(frame))
    return sighting if inside.is_empty else replace(sighting, outline_px=inside)
