"""What a query needs of a tumour, and its refusal where nothing says what the tumour is."""

import re
from dataclasses import replace
from typing import Any

from plugin_server.core.classes import Role
from plugin_server.core.notes import Code, Note
from plugin_server.query import nodes as q
from plugin_server.query.definitions import TUMOUR
from plugin_server.query.refusals import Cause, WordingError, refusal
from plugin_server.query.vocabulary import TumourSource, Vocabulary

TUMOUR_CELLS = q.Nuclei(Role.TUMOUR)
NOT_STATED = "Nothing says which epithelium is tumour."
BY_THE_USER = (
    "give regions of the class Tumor as {roi}, "
    "or add {assume_tumour} if all the epithelium is tumour."
)
_YES_OR_NO = r"(?i)\s*(?:is|are|do|does|can|could|might|any)\b"
_SAID = {
    TumourSource.ASSUMED: "All {} was taken to be tumour, as you stated.",
    TumourSource.REGIONS: "Tumour is the {} in the regions that you classed as tumour.",
    TumourSource.NUCLEI: "Tumour is the {} in which most nuclei are classed as tumour.",
}


def tumour_needed(query: object) -> set[q.Tissue | q.Nuclei]:
    """`TUMOUR` if some nodes need to know its tissue, and `TUMOUR_CELLS` if its nuclei."""
    return {
        TUMOUR_CELLS if isinstance(node, q.Nuclei) else TUMOUR
        for node in q.walk(query)
        if getattr(node, "role", None) is Role.TUMOUR or getattr(node, "nests", "") == "tumour"
    }


def source_for(query: object, vocabulary: Vocabulary) -> TumourSource | None:
    """What tells a query what the tumour is. None if it needs no telling, or nothing does."""
    needed = tumour_needed(query)
    if needed == {TUMOUR_CELLS} and not vocabulary.is_told_by_tissue(TUMOUR_CELLS):
        return TumourSource.NUCLEI
    return vocabulary.tumour_source if needed else None


def source_notes(
    source: TumourSource | None, of_tissue: bool = True, any_tissue: bool = False
) -> tuple[Note, ...]:
    """What was taken for tumour, unless that is a class of its own.

    With `any_tissue`, it was chosen from all tissue, since the map shows no epithelium.
    """
    if source not in _SAID or (source is TumourSource.NUCLEI and not of_tissue):
        return ()
    text = _SAID[source].format("tissue, stroma included," if any_tissue else "epithelium")
    if source is TumourSource.ASSUMED:
        return (Note(text, Code.TUMOUR_ASSUMED),)
    return (Note(text, Code.TUMOUR_SOURCE, {"source": source.value}),)


def about_epithelium(query: q.N) -> q.N:
    """The same query with all epithelium in place of the tumour."""

    def changed(node: Any) -> Any:
        if isinstance(node, q.Bulk | q.Margin | q.StromaField):
            return replace(node, nests="epithelium")
        is_tumour = isinstance(node, q.Tissue | q.Nuclei) and node.role is Role.TUMOUR
        return replace(node, role=Role.EPITHELIUM) if is_tumour else node

    return q.rewritten(query, changed)


def asks_if_tumour(question: q.Open) -> bool:
    """Whether it asks if there is a tumour at all, and so takes none for granted."""
    opening = _YES_OR_NO if question.measure else rf"{_YES_OR_NO}(?! the\b)"
    is_bare = all(it in (TUMOUR, TUMOUR_CELLS) for it in question.focus if tumour_needed(it))
    return is_bare and bool(re.match(opening, question.text))


def no_tumour() -> WordingError:
    """The refusal of a query that needs tumour, with the three ways to say what that is."""
    remedy = f"For tumour, give a model that knows it as {{tissue_model}}, {BY_THE_USER}"
    return refusal(Cause.NO_TUMOUR, NOT_STATED, remedy=remedy)
