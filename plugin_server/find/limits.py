"""What a measured search must tell its user, or refuse, beyond what the wording shows."""

from collections.abc import Sequence

from pathrag.tissue import UNKNOWN
from pknet.knowledge import Arrangement, Link, Target, Zone, cell_type_of, describe
from plugin_server.api.ask import OwnNuclei
from plugin_server.errors import RequestError
from plugin_server.find.space import SearchSpace
from plugin_server.study.matching import FAR_UM, NEAR_UM, WITHOUT_UM
from plugin_server.study.tissue_map import TissueMap
from plugin_server.study.tissue_models import model_caveats

_NOTABLE_UNKNOWN = 0.05
_DARKNESS = "Dark and pale are relative to the other nuclei of that type around the searched area."
_REACHES = {
    Link.NEAR: f'"Near" is within {NEAR_UM:g} µm. For another distance, write "within 200 µm of".',
    Link.WITHOUT: f'"Without" is more than {WITHOUT_UM:g} µm away.',
    Link.FAR: f'"Far" is more than {FAR_UM:g} µm away.',
}


def notes(targets: Sequence[Target], space: SearchSpace, tissue_model: str) -> list[str]:
    """Notes on how the targets were measured, and on tissue that the model does not know."""
    found = [_DARKNESS] if any(target.population.darkness for target in targets) else []
    for target in targets:
        own = target.population
        for relation in target.relations:
            on_map = own.is_compartment or relation.other.is_compartment
            if relation.distance_um and relation.other.is_compartment:
                found += _on_distance(target, relation.other.zone, relation.distance_um.least)
            elif on_map and not relation.distance_um and relation.link in _REACHES:
                found.append(_REACHES[relation.link])
        if own.is_compartment and target.cells and (target.cells.least or 0) < 10:
            found.append("The map shows no island under about 400 µm², or a handful of cells.")
        if target.hottest_mm2:
            found.append("A field is round, and its density is over its whole area.")
    if isinstance(space.cells, TissueMap):
        areas = space.cells.areas_mm2(space.area)
        if areas[UNKNOWN] > _NOTABLE_UNKNOWN * sum(areas.values()):
            found.append(
                f"{areas[UNKNOWN] / sum(areas.values()):.0%} of the tissue is unlike anything that "
                "the tissue model learned, and was given no class."
            )
        named = {kind for target in targets for each in target.populations for kind in each.tissue}
        found += model_caveats(tissue_model, named)
    return found


def _on_distance(target: Target, zone: Zone | None, least: float | None) -> list[str]:
    if zone is Zone.MARGIN:
        return ["The distance is from the border of the tumour bulk, on either side of it."]
    outside = any(relation.link is Link.OUTSIDE for relation in target.relations)
    if least or outside or target.population.is_compartment:
        return []
    return ["What lies inside a tissue is at distance 0 from it, and so is included."]


def check_own_nuclei(targets: Sequence[Target], own: OwnNuclei) -> None:
    """Raise if a target asks for a class or a look that a user's nuclei do not have."""
    known = {cell_type_of(name) for name in own.classes}
    for population in (each for target in targets for each in target.populations):
        if population.is_compartment:
            continue
        asked = describe(Target(population))
        if population.types and not population.types & known:
            raise RequestError(
                f"The nuclei that were given have no class for {asked}. "
                f"Their classes are: {', '.join(own.classes) or 'none'}. Name one of those."
            )
        by_area = population.size or population.variation
        by_shape = population.elongation or population.arrangement is Arrangement.ALIGNED
        if population.darkness or by_shape or (by_area and not all(own.area)):
            raise RequestError(
                f"The nuclei that were given do not show which are {asked}: only their places, "
                "classes and areas are read.",
                remedy="Leave out that word, or {nuclei}.",
            )
