"""What a result that rests on the tissue map must say of that map."""

from plugin_server.core.notes import Code, Note
from plugin_server.evaluate.figures import NOTABLE_UNKNOWN
from plugin_server.models.cards import Card
from plugin_server.query import nodes as q
from plugin_server.query.vocabulary import Vocabulary


def reads_map(query: q.Node, vocabulary: Vocabulary) -> bool:
    """Whether the classes of the tissue map decide what a query names."""
    return any(
        vocabulary.is_told_by_map(node)
        if isinstance(node, q.Nuclei)
        else isinstance(node, q.Tissue | q.Bulk | q.Margin)
        for node in q.walk(query)
        if node != q.Tissue()
    )


def map_notes(unknown_share: float, card: Card) -> list[Note]:
    """The share of the tissue that is Unknown if that is notable, and the model's caveats."""
    text = f"The map leaves {unknown_share:.0%} of the tissue Unknown, and that is in no class."
    unknown = [Note(text, Code.UNKNOWN, {"share": unknown_share})]
    caveats = [Note(caveat, Code.MODEL, {"model": card.name}) for caveat in card.caveats]
    return unknown * (unknown_share >= NOTABLE_UNKNOWN) + caveats
