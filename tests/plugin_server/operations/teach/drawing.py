"""Annotations on the demo slide, which is skin."""

import shapely
from shapely.geometry import mapping, shape

VIEW = 0, 1024, 2048, 1024
EPIDERMIS = (1200, 1430), (1250, 1080), (1160, 1760), (1160, 1890)
DERMIS = (990, 1290), (940, 1560), (860, 1790), (950, 1430)
GLASS = 300, 1700


def square(centre, name=None, side=80, **properties):
    outline = shapely.Point(centre).buffer(side / 2, cap_style="square")
    if name:
        properties["classification"] = {"name": name, "color": [10, 20, len(name)]}
    return {"type": "Feature", "geometry": mapping(outline), "properties": properties}


def skin_examples(epidermis="Épiderme: basal", dermis="deep dermis"):
    """The last point of each kind is left for checking."""
    return [square(at, epidermis) for at in EPIDERMIS[:-1]] + [
        square(at, dermis) for at in DERMIS[:-1]
    ]


def classes_at(features, point):
    return [
        feature["properties"]["classification"]["name"]
        for feature in features
        if shape(feature["geometry"]).contains(shapely.Point(point))
    ]
