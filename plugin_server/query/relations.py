"""From a link and its object, such as "near tumour", to the zone where that holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import overload

from plugin_server.core.classes import Role
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.definitions import BULK, FAR_UM, NEAR_UM, STROMA, TUMOUR
from plugin_server.query.refusals import Cause, quoted, refusal, unclear
from plugin_server.query.vocabulary import Vocabulary
from plugin_server.query.words import Word

EXCLUDING = "without", "outside", "except", "far", "poor"
_INFILTRATED = defined.INFILTRATED_STROMA
_Subject = q.Zone | q.Nuclei
_MARGINS = defined.MARGIN, defined.EPITHELIAL_MARGIN


@dataclass(frozen=True)
class Relation:
    """`link` is a name of the wording's links, or "distance" or "share" with their `bounds`."""

    link: str
    other: q.Zone | q.Nuclei
    word: Word
    bounds: q.Bounds | None = None
    nth: int = 1
    negated: bool = False


_Groups = Sequence[Sequence[Relation]]


@overload
def narrowed(subject: q.Nuclei, groups: _Groups, known: Vocabulary) -> q.Nuclei: ...
@overload
def narrowed(subject: q.Zone, groups: _Groups, known: Vocabulary) -> q.Zone: ...
def narrowed(subject: _Subject, groups: _Groups, known: Vocabulary) -> _Subject:
    """`subject` where one relation of each group holds."""
    for group in groups:
        match subject, group:
            case q.Nuclei(None, ""), [
                Relation("except", q.Nuclei(where=(), inside=None) as it, negated=False)
            ]:
                others = replace(subject, role=it.role, name=it.name, others=not it.others)
                return narrowed(others, [each for each in groups if each is not group], known)
            case q.Nuclei(), [Relation("except", q.Nuclei(), word)]:
                raise unclear(word, "Say what is wanted instead.")
    zones = [q.either(*(_zone(each, subject, known) for each in group)) for group in groups]
    if not zones:
        return subject
    if isinstance(subject, q.Nuclei):
        zones = [_with_infiltrate(zone) for zone in zones]
        # TILs are those of the bulk, unless the words say where they lie in or by the tumour.
        stated = subject.inside == BULK and any(map(_is_about_tumour, zones))
        parts = q.conjuncts(q.both(None if stated else subject.inside, *zones))
        return replace(subject, inside=q.both(*sorted(parts, key=lambda it: it != _INFILTRATED)))
    if isinstance(subject, q.Structures):
        return replace(subject, inside=q.both(subject.inside, *zones))
    # No class lies in another, so one is "in" another where that surrounds it.
    zones = [zone for zone in zones if (subject, zone) != (defined.BULK_STROMA, STROMA)]
    hosts = [zone for zone in zones if _is_a_class(zone) and _is_a_class(q.conjuncts(subject)[0])]
    in_bulk = any(isinstance(zone, q.Bulk) for zone in zones)
    subject = _INFILTRATED if subject == STROMA and in_bulk else subject
    own = q.both(subject, *(zone for zone in zones if zone not in hosts))
    return q.Structures(subject, inside=q.both(*zones)) if hosts else own


def _zone(relation: Relation, subject: _Subject, known: Vocabulary) -> q.Zone:
    zone = _affirmed(relation, subject, known)
    if not relation.negated:
        return zone
    match zone:
        case q.Within(from_um=None, to_um=um) | q.Within(from_um=um, to_um=None):
            return replace(zone, from_um=zone.to_um, to_um=zone.from_um) if um else q.Not(zone)
        case q.Not(inner):
            return inner
    return q.Not(zone)


def _affirmed(relation: Relation, subject: _Subject, known: Vocabulary) -> q.Zone:
    link, other, bounds = relation.link, relation.other, relation.bounds
    if isinstance(other, q.Structures) and other == q.Structures(other.of):
        other = other.of  # "near tumour nests" is "near tumour"
    if isinstance(other, q.Nuclei) and other.inside == BULK:
        other = replace(other, inside=None)  # or all that lies outside the bulk is "without TILs"
    members = subject.of if isinstance(subject, q.Structures) else subject
    if link == "distance":
        assert bounds
        return q.Within(other, bounds.least, bounds.most, relation.nth)
    if link == "touching":
        if isinstance(subject, q.Nuclei):
            return q.Within(other, to_um=defined.TOUCHING_UM)
        link = "near"
    if isinstance(other, q.Nuclei):
        return _by_nuclei(relation, other)
    if link == "infiltrating":
        if members == TUMOUR and other in (STROMA, TUMOUR):
            cause = f"Cannot measure {quoted(relation.word.typed)}: invasion is not established."
            remedy = 'Write "next to" for the tumour that borders on it.'
            raise refusal(Cause.UNMEASURED, cause, [relation.word.typed], remedy)
        link = "in" if isinstance(members, q.Nuclei) else "near"
    is_aggregate = isinstance(subject, q.Structures) and subject.inside == defined.OUTSIDE_BLOOD
    if link in ("in", "outside") and (is_aggregate or _is_a_class(members)):
        role = isinstance(members, q.Tissue) and known.role_of(members)
        other = other if role in defined.EPITHELIAL_ROLES else as_bulk(other)
    if link == "with" and isinstance(other, q.Fault):
        link = "in"
    if link in ("rich", "poor", "share"):
        return q.Rich(other, bounds or (defined.RICH if link == "rich" else defined.POOR))
    if link in ("without", "far"):
        return q.Within(other, FAR_UM if link == "far" else NEAR_UM)
    if link in ("near", "with", "around"):
        excludes_it = link == "around" and not _is_a_class(members) and other not in _MARGINS
        return q.Within(other, 0 if excludes_it else None, NEAR_UM)
    return other if link == "in" else q.Not(other)


def as_bulk(zone: q.Zone) -> q.Zone:
    """No other tissue lies in a nest, so what is said to be in the tumour is in its bulk."""
    if isinstance(zone, q.Structures):
        return replace(zone, of=BULK) if zone.of == TUMOUR else zone
    return BULK if zone == TUMOUR else zone


def are_apart(one: q.Target, other: q.Target) -> bool:
    """Whether nothing can lie in both, so that "in one and in the other" means in each."""
    margins = {defined.NOUNS[name] for name in ("core", "inner margin", "outer margin")}
    pair = {STROMA if each == defined.BULK_STROMA else each for each in (one, other)}
    by_border = pair <= margins or pair == {defined.NOUNS["core"], defined.MARGIN}
    return len(pair) == 2 and (by_border or all(map(_is_a_class, pair)))


def _by_nuclei(relation: Relation, other: q.Nuclei) -> q.Within:
    link = relation.link
    if link == "share":
        raise unclear(relation.word, "A share of cells is not a place. Ask for it as a figure.")
    if link in ("rich", "poor") and q.Trait.DENSE not in other.where:
        other = replace(other, where=(q.Trait.DENSE, *other.where))
    if link in EXCLUDING:
        reach_um = FAR_UM if link == "far" else NEAR_UM
        return q.Within(other, reach_um, nth=defined.NEIGHBOURS_TO_SPOIL)
    return q.Within(other, to_um=NEAR_UM, nth=defined.NEIGHBOURS_TO_BE_NEAR)


def _is_a_class(zone: object) -> bool:
    if isinstance(zone, q.Or):
        return all(map(_is_a_class, zone.zones))
    return isinstance(zone, q.Tissue) and bool(zone.role or zone.name)


def _is_about_tumour(zone: q.Zone) -> bool:
    return any(node == TUMOUR or isinstance(node, q.Margin) for node in q.walk(zone))


def _with_infiltrate(zone: q.Zone) -> q.Zone:
    """Nuclei "in stroma" lie in the map's stroma, or in the immune infiltrate that fills it."""
    match zone:
        case q.Tissue(Role.STROMA):
            return _INFILTRATED
        case q.Not(inner):
            return q.Not(_with_infiltrate(inner))
        case q.And(parts) | q.Or(parts):
            joined = q.both if isinstance(zone, q.And) else q.either
            return joined(*map(_with_infiltrate, parts))
    return zone
