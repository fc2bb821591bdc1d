"""The region inside a box, for networks that give nothing but the box."""

from dataclasses import replace

import numpy as np
import shapely

from pathrag.tissue import FIRST_CLASS_LABEL, GLASS_LABEL
from pathrag.tissue.outlines import trace_mask
from pknet.knowledge import classes_named
from plugin_server.core.area import polygons_of
from plugin_server.find.pknet.merging import Sighting
from plugin_server.study.tissue_map import TissueMap

NOTE = "These weights give boxes. Each outline is the tissue map's main region inside a box."
_LEAST_SHARE = 0.1
"""Of the box, for the class that was named; and of the largest piece, for any other piece."""


def outlined(sighting: Sighting, tissue: TissueMap, subject: str) -> Sighting:
    """Outline the class that `subject` names, or else the one that fills the box's middle most.

    A box that holds only glass stays a box.
    """
    frame = shapely.box(*sighting.box.corners)
    rows, columns = tissue.window(tissue.to_cells(frame))
    labels = tissue.labels[rows, columns]
    named = [
        FIRST_CLASS_LABEL + tissue.classes.index(name)
        for name in classes_named(subject, tissue.classes)
    ]
    mask = np.isin(labels, named)
    if mask.sum() <= _LEAST_SHARE * mask.size:
        down, across = (np.sin(np.pi * (np.arange(side) + 0.5) / side) for side in labels.shape)
        weights = np.outer(down, across) * (labels != GLASS_LABEL)
        if not weights.any():
            return sighting
        mask = labels == np.bincount(labels.ravel(), weights.ravel()).argmax()
    pieces = trace_mask(mask)
    largest = max(piece.area for piece in pieces)
    region = shapely.MultiPolygon([it for it in pieces if it.area >= _LEAST_SHARE * largest])
    placed = shapely.transform(region, lambda xy: xy + np.array([columns.start, rows.start]))
    inside = polygons_of(tissue.to_px(placed).intersection(frame))
    return sighting if inside.is_empty else replace(sighting, outline_px=inside)
