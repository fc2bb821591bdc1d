"""Whether the tissue that a map leaves Unknown could overturn a figure that compares its parts."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pathrag.tissue import FIRST_CLASS_LABEL, UNKNOWN_LABEL
from plugin_server.core.classes import Role
from plugin_server.evaluate.distances import Mask
from plugin_server.query import nodes as q
from plugin_server.query.definitions import EPITHELIAL_ROLES, TISSUE
from plugin_server.query.vocabulary import Vocabulary
from plugin_server.study.tissue_map import TissueMap

NOTABLE_UNKNOWN = 0.05
"""A result says how much of the tissue is Unknown from this share on."""
MOST_UNKNOWN = 0.25
"""Where more of the tissue than this is Unknown, a model does not speak for it.

Unknown takes more stroma than epithelium: with a third of it, the stroma has read half its area.
"""
_ALIKE = EPITHELIAL_ROLES, (Role.STROMA, Role.MUSCLE, Role.IMMUNE)
"""The roles that one model may give to what another calls by any of the others."""
_USUAL_SHARE = 0.2


class Part(NamedTuple):
    """Some classes of the map, where they lie in `frame`."""

    classes: q.Zone
    frame: q.Zone
    most_of_frame: bool = True
    """The figure is empty if what may belong to the part passes `MOST_UNKNOWN` of the frame."""
    twofold_from: float | None = None
    """It is also empty if that could double the part, from this share of the frame on."""


@lru_cache(256)
def compared_parts(quantity: q.Quantity, vocabulary: Vocabulary) -> tuple[Part, ...] | None:
    """None unless it compares parts of the map. Counts, areas and shares of all tissue do not."""
    if isinstance(quantity, q.Count | q.Area) or getattr(quantity, "whole", None) == TISSUE:
        return None
    of_areas = isinstance(quantity, q.Share) and not isinstance(quantity.whole, q.Nuclei)
    to_tissue = isinstance(quantity, q.Distance) and not isinstance(quantity.to, q.Nuclei)
    compares = any(
        isinstance(node, q.Bulk | q.Margin | q.Area)
        or node == q.Tissue(Role.TUMOUR)
        or (isinstance(node, q.Nuclei) and vocabulary.is_told_by_map(node))
        for node in q.walk(quantity)
    )
    return tuple(_parts(quantity, vocabulary)) if of_areas or to_tissue or compares else None


def part_of(
    zone: q.Zone | None, most_of_frame: bool = True, twofold_from: float | None = None
) -> list[Part]:
    """The zone as a part, if it names any classes."""
    named = [it for it in q.conjuncts(zone) if _is_classes(it)]
    frame = q.both(*(it for it in q.conjuncts(zone) if not _is_classes(it)))
    return [Part(q.both(*named), frame, most_of_frame, twofold_from)] if named else []


def may_belong(tissue: TissueMap, default: TissueMap, names: set[str]) -> Mask:
    """The Unknown cells of `tissue` that the `default` map does not rule out of these classes."""
    unknown: Mask = tissue.labels == UNKNOWN_LABEL
    if default is tissue:
        return unknown
    roles = {card.role for card in tissue.card.classes if card.name in names}
    roles |= {role for family in _ALIKE if roles & set(family) for role in family}
    possible = np.zeros(FIRST_CLASS_LABEL + len(default.classes), bool)
    possible[UNKNOWN_LABEL] = True
    possible[FIRST_CLASS_LABEL:] = [card.role in roles for card in default.card.classes]
    # A class may have no role, so what the default map calls its own cells counts too.
    under = np.bincount(default.labels[tissue.mask(*names)], minlength=len(possible))
    possible |= under > _USUAL_SHARE * under.sum()
    return np.asarray(unknown & possible[default.labels])


@lru_cache(256)
def rests_on_epithelium(query: q.Node, vocabulary: Vocabulary) -> bool:
    """Whether it depends on which of the map's tissue is epithelium, or some kind of that."""
    return any(
        isinstance(it, q.Bulk | q.Margin | q.StromaField)
        or (isinstance(it, q.Tissue) and vocabulary.role_of(it) in EPITHELIAL_ROLES)
        or (isinstance(it, q.Nuclei) and vocabulary.is_told_by_map(it))
        for it in q.walk(query)
    )


def reads_map(query: q.Node, vocabulary: Vocabulary) -> bool:
    """Whether the classes of the tissue map decide what a query names."""
    return any(
        vocabulary.is_told_by_map(node)
        if isinstance(node, q.Nuclei)
        else isinstance(node, q.Tissue | q.Bulk | q.Margin | q.StromaField | q.Dissection | q.Ink)
        for node in q.walk(query)
        if node != q.Tissue()
    )


def epithelium_of(tissue: TissueMap) -> Mask:
    """The cells of tumour and of any other epithelium."""
    return tissue.mask(*(name for role in EPITHELIAL_ROLES for name in tissue.card.with_role(role)))


def _parts(quantity: q.Quantity, vocabulary: Vocabulary) -> Iterator[Part]:
    match quantity:
        case q.Ratio(over, under):
            for each, floor in (over, NOTABLE_UNKNOWN), (under, 0):
                if isinstance(each, q.Area):
                    yield from part_of(each.of, twofold_from=floor)
                else:
                    yield from _parts(each, vocabulary)
            return
        case q.Share(part, whole) if not (
            isinstance(part, q.Nuclei) or isinstance(whole, q.Nuclei)
        ):
            # A whole that is made of classes loses its Unknown, so the share is a ratio of parts.
            wholes = part_of(whole, twofold_from=0)
            frame = wholes[0].frame if wholes else whole
            least = NOTABLE_UNKNOWN if wholes else None
            yield from (*wholes, *part_of(q.both(part, frame), twofold_from=least))
            return
        case q.Distance(to=to) if not isinstance(to, q.Nuclei):
            yield from part_of(to)
        case q.Extent(of) | q.Gap(of) if not isinstance(of, q.Nuclei):
            yield from part_of(of)
    for node in q.walk(quantity):
        if isinstance(node, q.Nuclei):
            # A density stands for all of its zone only if most of that in its frame was found.
            parts = part_of(node.inside, most_of_frame=False, twofold_from=0)
            yield from (it for it in parts if it.frame != TISSUE)
            if vocabulary.is_told_by_map(node):
                yield Part(q.Tissue(node.role), node.inside or TISSUE)


def _is_classes(zone: q.Zone) -> bool:
    return zone != TISSUE and all(isinstance(it, q.Tissue | q.Or) for it in q.walk(zone))
