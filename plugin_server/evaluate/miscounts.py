"""Whether a query measures a class of nuclei or tissue where its card says that it cannot."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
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
    if reason := why_overstated(query, vocabulary):
        return reason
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


def why_understated(sought: q.Node, vocabulary: Vocabulary) -> str:
    """Why the map may show far too little of some tissue, or of what lies by it. Or else ""."""
    if isinstance(sought, q.Statistic | q.Distance):  # An average needs only a sample.
        return ""
    for tissue, is_sought in _missed(sought, vocabulary):
        if is_sought:
            return f"This map misses much {describe(tissue)}, until you teach it some."
    return ""


def why_overstated(query: q.Node, vocabulary: Vocabulary) -> str:
    """Why the map cannot show that some tissue is absent where a query needs it so. Or else ""."""
    for tissue, is_sought in _missed(query, vocabulary):
        if not is_sought:
            return (
                f"This map misses much {describe(tissue)}, so it cannot show where there is none. "
                "Teach it some, or leave out that condition."
            )
    return ""


def why_incomparable(quantity: q.Quantity, vocabulary: Vocabulary) -> str:
    """The same, for a ratio or a distance, which the least amount of that tissue does not give."""
    parts: list[q.Node] = [it.classes for it in compared_parts(quantity, vocabulary) or ()]
    match quantity:
        case q.Ratio() | q.Extent() | q.Gap():
            parts.append(quantity)
        case q.Distance(to=other):
            parts.append(other)
    return next(filter(None, (why_understated(it, vocabulary) for it in parts)), "")


@lru_cache(512)
def _missed(query: q.Node, vocabulary: Vocabulary) -> tuple[tuple[q.Tissue, bool], ...]:
    """The tissues in a query of which the map misses much, and whether each is sought."""
    names = {it.name for it in vocabulary.tissue if it.often_missed}
    return tuple(
        (tissue, is_sought)
        for tissue, is_sought in _leanings(query, True)
        if tissue != TISSUE and names.intersection(vocabulary.tissue_classes(tissue))
    )


def _leanings(node: object, sought: bool) -> Iterator[tuple[q.Tissue, bool]]:
    """Each tissue in `node`, with True if more of it would give more, and False if less."""
    match node:
        case q.Tissue():
            yield node, sought
        case q.Not(zone):
            yield from _leanings(zone, not sought)
        case q.Within(of, from_um, to_um):
            yield from _leanings(of, sought) if to_um is not None else ()
            yield from _leanings(of, not sought) if from_um or to_um is None else ()
        case q.Rich(of, share):
            yield from _leanings(of, sought) if share.least else ()
            yield from _leanings(of, not sought) if share.most is not None else ()
        case q.And((q.Tissue() as own, *others)) if own != TISSUE:
            # No class lies in another, so "tumour excluding necrosis" is just the tumour.
            yield from _leanings((own, *(it for it in others if not _excludes_a_class(it))), sought)
        case q.Node():
            yield from _leanings(tuple(vars(node).values()), sought)
        case tuple():
            for part in node:
                yield from _leanings(part, sought)


def _excludes_a_class(zone: q.Zone) -> bool:
    return isinstance(zone, q.Not) and all(
        isinstance(it, q.Tissue | q.Or) for it in q.walk(zone.zone)
    )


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
