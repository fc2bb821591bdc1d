"""What every grounder returns, and how that becomes annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pknet.knowledge import describe
from pknet.knowledge.reading import CellType, Reading, Target
from plugin_server.annotations.features import Annotation
from plugin_server.api.features import Feature, LazyFeatures
from plugin_server.api.find import FindSummary, Term, caveats
from plugin_server.api.results import Result
from plugin_server.core.geometry import BoxPx


@dataclass(frozen=True)
class Hit:
    box: BoxPx
    score: float
    """From 0 to 1. It orders hits; it is not a probability."""
    name: str
    classification: str = "Match"
    measurements: Mapping[str, float] = field(default_factory=dict)


def class_of(target: Target) -> str:
    types: frozenset[CellType] = target.population.types
    return next(iter(types)).value if len(types) == 1 else "Match"


def summary_of(reading: Reading, grounder: str, model: str) -> FindSummary:
    return FindSummary(
        expression=reading.expression,
        grounder=grounder,
        model=model,
        understood=[describe(target) for target in reading.targets],
        unused=list(reading.unused),
        notes=list(reading.notes),
        knowledge=[Term(term=k.term, looks=k.looks, source=k.source) for k in reading.knowledge],
    )


class HitFeatures(LazyFeatures):
    """Each box carries the caveats too, since QuPath keeps nothing but the features."""

    def __init__(self, hits: Sequence[Hit], summary: FindSummary, slide_id: str) -> None:
        self._hits = hits
        self._metadata = {
            "kind": "hit",
            "expression": summary.expression,
            "grounder": summary.grounder,
            "model": summary.model,
        }
        if summary.unused:
            self._metadata["unused"] = ", ".join(summary.unused)
        self._description = "\n".join([f"Query: {summary.expression}", *caveats(summary)])
        query = " ".join(summary.expression.casefold().split())
        self._identity = slide_id, "find", summary.grounder, query

    def __len__(self) -> int:
        return len(self._hits)

    def _make(self, index: int) -> Feature:
        hit = self._hits[index]
        figures = {"Score": hit.score, **hit.measurements}
        return Annotation(
            hit.box, hit.name, hit.classification, self._description, figures, self._metadata
        ).feature(*self._identity)


def find_result(
    hits: Sequence[Hit], summary: FindSummary, slide_id: str, top: int | None
) -> Result[FindSummary]:
    """The best `top` hits, best first."""
    best = sorted(hits, key=lambda hit: (-hit.score, hit.box.y, hit.box.x))[:top]
    summary = summary.model_copy(update={"hits": len(best)})
    return Result(summary, HitFeatures(best, summary, slide_id))
