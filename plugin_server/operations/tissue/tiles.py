"""A published classifier's own probabilities, as QuPath's tiles.

The grid starts at QuPath's origin, so on a slide with bounds it is WSInfer's only with `no_crop`.
"""

import numpy as np
import shapely

from plugin_server.annotations.features import stable_id
from plugin_server.api.features import Feature
from plugin_server.api.tissue import PROBABILITY_PREFIX
from plugin_server.core.geometry import BoxPx
from plugin_server.errors import RequestError
from plugin_server.models.tissue import PublishedMapper
from plugin_server.study.patch_maps import Patches, patches_of
from plugin_server.study.study import Study


def tile_features(study: Study) -> list[Feature]:
    """The patches with tissue that overlap the area, row by row.

    One that reaches past the slide is left out: programs differ in what they fill it with.
    """
    mapper = study.tissue_model
    if not isinstance(mapper, PublishedMapper) or mapper.model.network.segments:
        raise RequestError(
            f'The tissue model "{mapper.name}" has no probabilities by tile.',
            remedy="Give a published patch classifier as {tissue_model}, or leave out {tiles}.",
        )
    study.require_he()
    layer = patches_of(mapper, study.layers).layer
    study.prepare(layer)
    names = mapper.model.card.names[: mapper.model.network.outputs]
    found = {}
    for (rows, columns), values in Patches(layer, study.layers).read():
        for row, column in np.argwhere(np.isfinite(values[:, :, 0, 0, 0])).tolist():
            box = layer.patches.patch(rows[row], columns[column])
            inner = shapely.box(*box.corners).buffer(-1e-6, join_style="mitre")
            if box.intersection(study.slide.box) == box and study.area.outline_px.intersects(inner):
                found[box.y, box.x] = box, values[row, column, 0, 0].tolist()
    about = f"{mapper.name} ({mapper.version})"
    return [
        _tile(box, dict(zip(names, probabilities, strict=False)), about, study.slide.fingerprint)
        for _, (box, probabilities) in sorted(found.items())
    ]


def _tile(box: BoxPx, probabilities: dict[str, float], model: str, slide: str) -> Feature:
    left, top, right, bottom = box.corners
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    return {
        "type": "Feature",
        "id": stable_id(slide, "tile", model, f"{left},{top}"),
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": {
            "objectType": "tile",
            "measurements": {
                PROBABILITY_PREFIX + name: round(it, 6) for name, it in probabilities.items()
            },
            "metadata": {"slidequery.kind": "tile", "slidequery.model": model},
        },
    }
