"""What every grounder returns, and how that becomes annotations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import shapely

from plugin_server.annotations.features import Annotation, features_of
from plugin_server.api.features import Feature, LazyFeatures
from plugin_server.api.find import FindSummary, Term, caveats
from plugin_server.core.classes import Role
from plugin_server.core.geometry import BoxPx
from plugin_server.core.notes import Note
from plugin_server.query import Reading, Vocabulary, describe, to_json
from plugin_server.query import nodes as q
from plugin_server.query.definitions import INFILTRATED_STROMA, STROMA
from plugin_server.query.printer import short_name

ANY_CLASS = "Match"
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
    notes: Sequence[Note] = ()
    knowledge: Sequence[Term] = ()
    identity: str = ""
    """What tells this query from others in the hits' ids, if the expression does not."""
    query: str = ""
    count: int | None = None
    tumour_source: str = ""

    @classmethod
    def by_reading(cls, hits: list[Hit], reading: Reading, notes: Sequence[Note] = ()) -> "Found":
        """Hits of a search that followed `reading`, with any further `notes`."""
        knowledge = [Term(term=k.term, looks=k.looks, source=k.source) for k in reading.knowledge]
        measured = reading.measured
        assert isinstance(measured, q.Find)
        is_plain = measured == q.Find(measured.targets)
        understood = list(map(describe, measured.targets if is_plain else [measured]))
        all_notes = [*reading.notes, *notes]
        return cls(
            hits,
            understood,
            reading.unused,
            all_notes,
            knowledge,
            query=to_json(reading.query),
            tumour_source=reading.tumour_source or "",
        )


def named_hit(target: q.Target, vocabulary: Vocabulary) -> Callable[..., Hit]:
    """Makes a target's hits from an outline, a score and measurements."""
    name, kind = short_name(target), class_of(target, vocabulary)
    return lambda outline_px, score, measured: Hit(outline_px, score, name, kind, measured)


def class_of(target: q.Target, vocabulary: Vocabulary) -> str:
    """The class of a target's annotations in QuPath. A cell type's tissue takes the type's name."""
    own = _subject(cells_of_tissue(target, vocabulary) or target)
    names: Sequence[str] = ()
    if isinstance(own, q.Nuclei) and vocabulary.is_told_by_tissue(own) and not own.others:
        own = q.Tissue(own.role)
    if isinstance(own, q.Nuclei) and not own.others:
        names = vocabulary.cell_classes(own) if own.role or own.name else ()
    elif isinstance(own, q.Tissue):
        names = vocabulary.tissue_classes(own)
    return names[0] if len(names) == 1 else ANY_CLASS


def cells_of_tissue(target: q.Target, vocabulary: Vocabulary) -> q.Nuclei | None:
    """The cell type that makes up a target, if that is all epithelium or all stroma."""
    own = _subject(target)
    if not isinstance(own, q.Tissue) or vocabulary.taught or vocabulary.given:
        return None
    return q.Nuclei(own.role) if own.role in (Role.EPITHELIUM, Role.STROMA) else None


def _subject(target: q.Target) -> q.Target:
    while isinstance(target, q.Structures | q.Hotspot | q.And):
        target = target.zones[0] if isinstance(target, q.And) else target.of
    return STROMA if target == INFILTRATED_STROMA else target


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
