"""Searches for tumour by a grounder that cannot read which epithelium is tumour."""

import shapely

from plugin_server.annotations.roi import read_regions
from plugin_server.api.find import FindRequest
from plugin_server.core.area import union_of
from plugin_server.core.geometry import BoxPx
from plugin_server.operations.find.pknet.targets import VOCABULARY
from plugin_server.query import from_json
from plugin_server.query.asking import topics
from plugin_server.query.definitions import NEAR_UM
from plugin_server.query.reader import epithelium_wording
from plugin_server.query.refusals import Cause, offering, refusal
from plugin_server.query.tumour import BY_THE_USER, NOT_STATED, tumour_needed
from plugin_server.query.vocabulary import TumourSource


def stated_source(
    request: FindRequest, grounder: str, has_learned_words: bool
) -> TumourSource | None:
    """What says what the tumour is. None if the words need none, and raises if nothing does.

    Unless the grounder has learned the words from a user, all that it searches must be tumour.
    """
    text, scope = request.expression, request.scope
    is_json = text.lstrip().startswith("{")
    if not tumour_needed(from_json(text) if is_json else topics(text, VOCABULARY)):
        return None
    if has_learned_words:
        return TumourSource.WEIGHTS
    if scope.assume_tumour:
        return TumourSource.ASSUMED
    if scope.roi_geojson:
        regions = read_regions(scope.roi_geojson, scope.roi_class)
        searched = union_of([each.outline_px for each in regions.chosen])
        if scope.region:
            searched = searched.intersection(shapely.box(*BoxPx(**dict(scope.region)).corners))
        if regions.tumour_px and searched.difference(regions.tumour_px).area < 1:
            return TumourSource.REGIONS
    cause = f"{NOT_STATED} The {grounder} grounder needs all that it searches to be tumour."
    error = refusal(Cause.NO_TUMOUR, cause, remedy=f"For tumour, {BY_THE_USER}")
    # The networks know "near", and no figures.
    offer = epithelium_wording(text, VOCABULARY).replace(f"within {NEAR_UM:g} µm of", "near")
    raise offering(error, offer) if offer else error
