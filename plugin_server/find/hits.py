"""What every grounder returns, and how that becomes annotations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import shapely

from pknet.knowledge import Reading, Target, describe
from plugin_server.annotations.features import Annotation, features_of
from plugin_server.api.features import Feature, LazyFeatures
from plugin_server.api.find import FindSummary, Term, caveats
from plugin_server.core.geometry import BoxPx

ANY_CLASS = "Match"
CELLULAR_CLASSES = frozenset({"Epithelium", "Stroma", "Immune cells"})
"""The classes of tissue that each stand for all the tissue of one cell type."""
_MADE_TOGETHER = 128


@dataclass(frozen=True)
class Hit:
    """One region that was found."""

    outline_px: BoxPx | shapely.Geometry
    """A box or a polygon, in QuPath's full-resolution pixels."""
    score: float
    """From 0 to 1. It orders hits; it is not a probability."""
    name: str
    classification: str = ANY_CLASS
    measurements: Mapping[str, float] = field(default_factory=dict)
    keeps_shape: bool = False
    """Its outline is what was asked for, as with a field of 1 mm², and no box may replace it."""

    @property
    def box(self) -> BoxPx:
        """The bounds of the outline."""
        outline = self.outline_px
        return outline if isinstance(outline, BoxPx) else BoxPx.from_corners(*outline.bounds)


@dataclass(frozen=True)
class Found:
    """A grounder's hits, and what it has to say of them. The fields are those of `FindSummary`."""

    hits: list[Hit]
    understood: Sequence[str] = ()
    unused: Sequence[str] = ()
    notes: Sequence[str] = ()
    knowledge: Sequence[Term] = ()
    identity: str = ""
    """What tells this query from others in the hits' ids, if the expression does not."""

    @classmethod
    def by_reading(cls, hits: list[Hit], reading: Reading, notes: Sequence[str] = ()) -> "Found":
        """Hits of a search that followed `reading`, with any further `notes`."""
        knowledge = [Term(term=k.term, looks=k.looks, source=k.source) for k in reading.knowledge]
        understood = [describe(target) for target in reading.targets]
        return cls(hits, understood, reading.unused, [*reading.notes, *notes], knowledge)


def class_of(target: Target, own_names: bool = False) -> str:
    """The class that a target's annotations get in QuPath.

    A cell type's tissue takes the type's name, unless `own_names` asks for the model's.
    """
    own = target.population
    named = own.classes or own.tissue
    by_type = named <= CELLULAR_CLASSES and own.types and not own_names
    if own.zone:
        return ANY_CLASS
    if len(named) == 1 and not by_type:
        return min(named)
    return min(own.types).value if len(own.types) == 1 else ANY_CLASS


class HitFeatures(LazyFeatures):
    """Each annotation carries the caveats too, since QuPath keeps nothing but the features."""

    def __init__(
        self, hits: Sequence[Hit], summary: FindSummary, slide_id: str, query_id: str
    ) -> None:
        self._hits = hits
        self._metadata = {
            "kind": "hit",
            "expression": summary.expression,
            "grounder": summary.grounder,
            "model": summary.model,
        }
        if summary.unused:
            self._metadata["unused"] = ", ".join(summary.unused)
        query = [f"Query: {summary.expression}"] if summary.expression else []
        self._description = "\n".join([*query, *caveats(summary)])
        self._identity = slide_id, "find", summary.grounder, query_id

    def __len__(self) -> int:
        return len(self._hits)

    def __iter__(self) -> Iterator[Feature]:
        for start in range(0, len(self), _MADE_TOGETHER):
            yield from self._features(self._hits[start : start + _MADE_TOGETHER])

    def _make(self, index: int) -> Feature:
        return self._features([self._hits[index]])[0]

    def _features(self, hits: Sequence[Hit]) -> list[Feature]:
        return features_of([self._annotation(hit) for hit in hits], *self._identity)

    def _annotation(self, hit: Hit) -> Annotation:
        figures = {"Score": hit.score, **hit.measurements}
        return Annotation(
            hit.outline_px, hit.name, hit.classification, self._description, figures, self._metadata
        )
