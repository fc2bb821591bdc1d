"""From a tissue map to annotations that QuPath stays quick with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from pathrag.tissue import UNKNOWN_LABEL
from pathrag.tissue.outlines import trace
from plugin_server.annotations.features import Annotation
from plugin_server.api.features import Feature
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.raster import coverage
from plugin_server.study.study import Study
from plugin_server.study.tissue_map import TissueMap

_OWN_OBJECTS = 1000
"""The largest structures are each an annotation. The rest are gathered by class."""
_GATHERED_PARTS = 500
_MOST_VERTICES = 120_000
"""Of one annotation, so that it fits in a message. A larger structure is cut in two."""


@dataclass(frozen=True)
class _Structure:
    outline: shapely.Geometry
    """In the map's cell units."""
    label: int
    name: str = ""


def tissue_features(study: Study, tissue: TissueMap, notes: Sequence[str]) -> Iterator[Feature]:
    """The map's structures within the study's area, the largest first, with `notes` on each."""
    model, colours = tissue.card, tissue.card.colours
    description = "\n".join([f"Tissue model: {model.name}", *notes])
    for structure in _gathered(_structures(tissue, study.area)):
        name = tissue.names[structure.label - UNKNOWN_LABEL]
        figures = {"Area µm^2": round(structure.outline.area * tissue.cell_mm2 * 1e6, 1)}
        if structure.label != UNKNOWN_LABEL:
            figures["Score"] = _mean_score(tissue, structure.outline)
        about = {"kind": "tissue", "class": name, "model": f"{model.name} ({model.version})"}
        outline_px = tissue.to_px(structure.outline)
        annotation = Annotation(
            outline_px, structure.name, name, description, figures, about, colours.get(name)
        )
        yield annotation.feature(study.slide.fingerprint, "tissue", model.name, name)


def _structures(tissue: TissueMap, area: Area) -> list[_Structure]:
    limit = tissue.to_cells(area.outline_px)
    shapely.prepare(limit)
    found = []
    for label, polygons in trace(tissue.labels).items():
        near = np.array(polygons, object)[shapely.intersects(limit, polygons)]
        for polygon, inside in zip(near, shapely.covers(limit, near), strict=True):
            outline = polygon if inside else polygons_of(polygon.intersection(limit))
            found += [_Structure(part, label) for part in _within_limit(outline) if part.area]
    return sorted(found, key=lambda structure: -structure.outline.area)


def _within_limit(outline: shapely.Geometry) -> list[shapely.Geometry]:
    if shapely.get_num_coordinates(outline) <= _MOST_VERTICES:
        return [outline]
    left, top, right, bottom = outline.bounds
    middle = float(np.median(shapely.get_coordinates(outline)[:, 1]))
    halves = shapely.box(left, [top, middle], right, [middle, bottom])
    return [part for half in halves for part in _within_limit(polygons_of(outline & half))]


def _gathered(structures: list[_Structure]) -> Iterator[_Structure]:
    yield from structures[:_OWN_OBJECTS]
    rest = sorted(structures[_OWN_OBJECTS:], key=lambda structure: structure.outline.bounds[1])
    for label in sorted({structure.label for structure in rest}):
        parts = shapely.get_parts([each.outline for each in rest if each.label == label])
        for start in range(0, len(parts), _GATHERED_PARTS):
            together = shapely.multipolygons(parts[start : start + _GATHERED_PARTS])
            yield from (_Structure(part, label, "Small parts") for part in _within_limit(together))


def _mean_score(tissue: TissueMap, outline: shapely.Geometry) -> float:
    window = tissue.window(outline)
    shares = coverage(outline, window)
    return float((shares * tissue.scores[window]).sum() / max(shares.sum(), 1e-6)) / 255
