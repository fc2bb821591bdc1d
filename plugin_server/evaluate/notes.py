"""What a result must say of the tissue map and the nuclei that it rests on."""

from collections.abc import Iterable

from plugin_server.core.classes import UNKNOWN
from plugin_server.core.notes import Code, Note
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.places import places_in
from plugin_server.evaluate.unknown_tissue import NOTABLE_UNKNOWN
from plugin_server.models.cards import Card
from plugin_server.query import nodes as q

_MAY_BE_THERE = "So what was sought may be there, though it was not found or counted."
_MAY_BE_MORE = "So what was sought may also lie where it was not found, and has no total."


def nuclei_notes(query: q.Node, figures: Figures) -> list[Note]:
    """What a result that rests on some types of nuclei must say of those that have no type."""
    if reason := figures.why_miscounted(query):
        return [Note(reason, Code.MISCOUNTED)]
    if not figures.typed_nuclei(query):
        return []
    count = len(figures.rows(q.Nuclei(name=UNKNOWN))) if figures.has_unknown_nuclei else 0
    facts = {"count": count, "share": (share := count / max(len(figures.rows(q.Nuclei())), 1))}
    if reason := figures.why_untyped(query):
        return [Note(f"{reason} {_MAY_BE_THERE}", Code.TOO_MANY_UNKNOWN, facts)]
    text = f"{share:.0%} of the nuclei are Unknown, and count as no type."
    return [Note(text, Code.UNKNOWN_NUCLEI, facts)] * (count > 0 and share >= NOTABLE_UNKNOWN)


def undecided_notes(query: q.Node, figures: Figures) -> list[Note]:
    """What a search must say if the model could not tell the kind of much of the epithelium."""
    reason = figures.why_undecided(query)
    return [Note(f"{reason} {_MAY_BE_THERE}", Code.TOO_MUCH_UNKNOWN)] if reason else []


def understated_notes(query: q.Node, figures: Figures) -> list[Note]:
    """What a search must say if the map misses much of the tissue that it seeks."""
    reason = figures.why_understated(query)
    return [Note(f"{reason} {_MAY_BE_MORE}", Code.MISCOUNTED)] if reason else []


def hidden_notes(targets: Iterable[q.Target], figures: Figures, has_hits: bool) -> list[Note]:
    """What a search must say if Unknown tissue may hold all or most of what it seeks."""
    reasons = (figures.why_hidden(target, has_hits) for target in targets)
    return [Note(reason, Code.TOO_MUCH_UNKNOWN) for reason in reasons if reason]


def place_notes(query: q.Node, figures: Figures) -> list[Note]:
    """Why a field or an outline that a search names was not found."""
    missing = (it for it in places_in(query) if not figures.place(it))
    return [
        Note(it.reason, it.code or Code.NO_OUTLINE) for it in map(figures.why_no_place, missing)
    ]


def map_notes(unknown_share: float, card: Card) -> list[Note]:
    """The share of the tissue that is Unknown if that is notable, and the model's caveats."""
    text = f"The map leaves {unknown_share:.0%} of the tissue Unknown, and that is in no class."
    unknown = [Note(text, Code.UNKNOWN, {"share": unknown_share})]
    caveats = [Note(caveat, Code.MODEL, {"model": card.name}) for caveat in card.caveats]
    return unknown * (unknown_share >= NOTABLE_UNKNOWN) + caveats
