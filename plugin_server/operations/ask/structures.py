"""Patches for a question that names a structure which only PKNet can find."""

import math

import numpy as np
import shapely

from pathrag.retrieval import Focus
from pknet.knowledge.phrases import phrases_of
from plugin_server.api.find import FindRequest
from plugin_server.operations.find.pknet.choice import is_reliable
from plugin_server.query import WordingError, read_expression
from plugin_server.study.study import Study

_MOST_SAMPLES, _CLOSEST_UM = 200_000, 8.0


def focus_on_structures(question: str, study: Study, otherwise: Focus | None) -> Focus | None:
    """On the structures that PKNet finds, or `otherwise` if it is asked for none or finds none."""
    named = [it.typed for it in phrases_of(question) if it.term and is_reliable(it.typed)]
    found = {
        name: outlines
        for name in dict.fromkeys(named)
        if not _is_measured(name, study) and (outlines := _outlines(name, study))
    }
    if not found:
        return otherwise
    closest_px = _CLOSEST_UM / study.slide.pixel_size.x_um
    places = [_samples_px(outlines, closest_px) for outlines in found.values()]
    label = f"what PKNet takes for {' and '.join(found)}"
    return Focus([], label, tissues_px=places, in_turn=len(places) > 1)


def _is_measured(name: str, study: Study) -> bool:
    try:
        read_expression(name, study.vocabulary)
    except WordingError:
        return False
    return True


def _outlines(name: str, study: Study) -> list[shapely.Geometry]:
    from plugin_server.operations.find.pknet.grounder import PKNetGrounder

    shipped = study.settings.model_copy(update={"weights": None})
    request = FindRequest(slide="none", expression=name, shape="outline")
    hits = PKNetGrounder(shipped, request, False).search(study).hits
    return [hit.outline_px for hit in hits if isinstance(hit.outline_px, shapely.Geometry)]


def _samples_px(outlines: list[shapely.Geometry], closest_px: float) -> np.ndarray:
    """Points spread evenly over the outlines."""
    step = max(math.sqrt(shapely.area(outlines).sum() / _MOST_SAMPLES), closest_px)
    points = []
    for outline in outlines:
        left, top, right, bottom = outline.bounds
        x, y = np.mgrid[left + step / 2 : right : step, top + step / 2 : bottom : step]
        points.append(np.stack([x, y], axis=-1)[shapely.intersects_xy(outline, x, y)])
    return np.concatenate(points)
