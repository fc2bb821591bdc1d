"""The regions that a user has classed as tumour."""

from collections.abc import Sequence
from functools import lru_cache

import shapely

from plugin_server.annotations.drawings import Drawing, areas_of
from plugin_server.core.area import polygons_of, union_of
from plugin_server.core.classes import Role, class_named

_NOT_TUMOUR = Role.BENIGN, Role.IN_SITU


def bears_on_tumour(drawing: Drawing) -> bool:
    """Whether its class says that the epithelium in it is tumour, or that it is not."""
    return _role_of(drawing.class_name) in (Role.TUMOUR, *_NOT_TUMOUR)


def tumour_in(drawings: Sequence[Drawing], holes: Sequence[Drawing]) -> shapely.Geometry | None:
    """The areas of a tumour class, less what is classed as benign or in situ. None if none is.

    A tumour that was drawn inside a benign region stays tumour.
    """
    tumours = [each for each in drawings if _role_of(each.class_name) is Role.TUMOUR]
    if not tumours:
        return None
    others = [each for each in drawings if _role_of(each.class_name) in _NOT_TUMOUR]
    cutters = [outline for _, outline in areas_of(others)] if others else []
    tree, outlines = shapely.STRtree(cutters), []
    for _, outline in areas_of(tumours, holes):
        own = [cutters[at] for at in tree.query(outline) if not cutters[at].covers(outline)]
        outlines.append(polygons_of(outline.difference(union_of(own))) if own else outline)
    whole = polygons_of(union_of(outlines))
    return None if whole.is_empty else whole


@lru_cache(1024)
def _role_of(class_name: str) -> Role | None:
    return class_named(class_name).role
