"""Whether tumour that has no outline spoils a figure that sets the tumour against its stroma."""

from collections.abc import Callable

from plugin_server.query import nodes as q
from plugin_server.query.definitions import STROMA, TUMOUR
from plugin_server.query.vocabulary import Vocabulary

MOST_COARSE = 0.25
"""The share of the tumour that may be whole patches, with their stroma in them."""


def why_too_coarse(
    quantity: q.Quantity, vocabulary: Vocabulary, mm2: Callable[[q.Zone], float]
) -> str:
    """The reason to withhold the figure, or else "". `mm2` gives the area of a zone."""
    coarse = [q.Tissue(name=it.name, exactly=True) for it in vocabulary.tissue if it.coarse]
    nodes = list(q.walk(quantity)) if coarse else []
    of_tumour = any(it == TUMOUR or isinstance(it, q.Bulk | q.Margin) for it in nodes)
    if not (of_tumour and STROMA in nodes):
        return ""
    share = sum(map(mm2, coarse)) / (mm2(TUMOUR) or 1)
    reason = f"{share:.0%} of the tumour has no outline, so its stroma cannot be told from it."
    return reason if share > MOST_COARSE else ""
