"""Whether a query measures a class of nuclei or tissue where its card says that it cannot."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

from plugin_server.core.classes import ClassCard, Role, cell_type_of
from plugin_server.evaluate.tumour import needs_votes
from plugin_server.evaluate.unknown_tissue import compared_parts
from plugin_server.query import nodes as q
from plugin_server.query.definitions import TISSUE
from plugin_server.query.printer import cells, describe
from plugin_server.query.vocabulary import Vocabulary


def why_miscounted(query: q.Node, vocabulary: Vocabulary, mm2: Callable[[q.Zone], float]) -> str:
    """The reason to withhold its figures, or else "". `mm2` gives the area of a zone."""
    for card in vocabulary.cells:
        if card.unlearned and _rests_on(query, card, vocabulary):
            return (
                f'The cell model failed to find its own examples of "{card.name}". '
                "Teach it more of those, and of the cells that they are taken for."
            )
    for card in (card for card in vocabulary.cells if card.miscounted_in):
        for node in _counted(query):
            if not (vocabulary.is_typed(node) and card.name in vocabulary.cell_classes(node)):
                continue
            if tissue := next(filter(mm2, _tissues(node.inside, card, vocabulary)), None):
                return (
                    f"Within {describe(tissue)}, this model misses many "
                    f"{cells(q.Nuclei(card.role))} and takes other nuclei for them. "
                    "Teach it some of both, or give your own nuclei."
                )
    return ""


def why_understated(sought: q.Node | None, vocabulary: Vocabulary) -> str:
    """Why the map may show far too little of some tissue, or of what lies by it. Or else ""."""
    match sought:
        case q.Tissue() if sought != TISSUE:
            names = vocabulary.tissue_classes(sought)
            if any(it.often_missed and it.name in names for it in vocabulary.tissue):
                return f"This map misses much {describe(sought)}, until you teach it some."
        case q.And(parts) | q.Or(parts) | q.Find(parts):
            return next(filter(None, (why_understated(it, vocabulary) for it in parts)), "")
        case q.Area(part) | q.Share(part) | q.Count(part) | q.Density(part) | q.Within(part, None):
            return why_understated(part, vocabulary)
        case q.Structures(part, inside=zone):
            return why_understated(part, vocabulary) or why_understated(zone, vocabulary)
        case q.Nuclei(inside=zone):
            return why_understated(zone, vocabulary)
    return ""


def why_incomparable(quantity: q.Quantity, vocabulary: Vocabulary) -> str:
    """The same, for a ratio or a distance, which the least amount of that tissue does not give."""
    parts = compared_parts(quantity, vocabulary) or ()
    return next(filter(None, (why_understated(it.classes, vocabulary) for it in parts)), "")


def _rests_on(query: q.Node, card: ClassCard, vocabulary: Vocabulary) -> bool:
    """A shipped type that takes in the class does not: the nuclei that it misses stay there."""
    wholes = Role.EPITHELIUM, Role.IMMUNE, Role.STROMA
    return (card.role is Role.TUMOUR and needs_votes(query, vocabulary)) or any(
        (node.name or node.role not in (None, *wholes))
        and card.name in vocabulary.cell_classes(node)
        for node in q.walk(query)
        if isinstance(node, q.Nuclei)
    )


def _counted(query: q.Node) -> Iterator[q.Nuclei]:
    for node in q.walk(query):
        match node:
            case q.Nuclei(others=False):
                yield node
            case q.Share(q.Nuclei(others=False) as part, q.Nuclei() as whole):
                yield replace(part, inside=whole.inside)
            case q.Structures(q.Nuclei(others=False) as nuclei):
                yield replace(nuclei, inside=node.inside)


def _tissues(zone: q.Zone | None, card: ClassCard, vocabulary: Vocabulary) -> list[q.Tissue]:
    """The card's bad tissues, if `zone` holds no others. Patches of tumour hold stroma too."""
    match zone:
        case q.Tissue():
            names = vocabulary.tissue_classes(zone)
            own = [it for it in vocabulary.tissue if it.name in names]
            is_bad = (not it.coarse and cell_type_of(it.role) in card.miscounted_in for it in own)
            return [zone] if own and all(is_bad) else []
        case q.And(zones) | q.Or(zones):
            parts = [_tissues(each, card, vocabulary) for each in zones]
            return list(chain(*parts)) if isinstance(zone, q.And) or all(parts) else []
        case q.Structures(of) if not isinstance(of, q.Nuclei):
            return _tissues(of, card, vocabulary)
    return []
