"""What the measurements say to a question: a figure, a refusal, or where a model should look."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pathrag.answering import Finding
from pathrag.retrieval import Focus
from pathrag.scene import Scene
from plugin_server.core.notes import Code, Note
from plugin_server.errors import UnknownPixelSizeError, UnsuitableSlideError
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.notes import map_notes, nuclei_notes
from plugin_server.evaluate.unknown_tissue import reads_map
from plugin_server.models.cards import Card
from plugin_server.operations.ask import sentences
from plugin_server.operations.ask.focus import focus_on, focus_on_each_class
from plugin_server.operations.drawn_figures import Shown, sources_of
from plugin_server.query import Reading
from plugin_server.query import nodes as q
from plugin_server.query.tumour import tumour_needed
from plugin_server.query.vocabulary import TumourSource

_OF_A_SELECTION = r"(?i)\b(?:selected|selection|annotation|roi)\b"
_OF_THE_WHOLE = (
    r"(?i)\b(?:slide|wsi|biopsy|specimen|(?:whole|entire) (?:image|section|sample|tissue))\b"
)


@dataclass(frozen=True)
class Findings:
    """`shown` are the zones and hotspots that the figures come from."""

    finding: Finding | None = None
    focus: Focus | None = None
    notes: Sequence[Note] = ()
    shown: Sequence[Shown] = ()


def findings_of(
    question: str,
    reading: Reading,
    scene: Scene,
    evaluator: Evaluator,
    card: Card,
    with_patches: bool = False,
) -> Findings:
    """`card` is the tissue model's. A question of number gets a focus only `with_patches`."""
    query, areas_mm2, figures = reading.measured, scene.tissue(), Figures(evaluator)
    assumed = bool(tumour_needed(reading.query)) and reading.tumour_source in (
        None,
        TumourSource.ASSUMED,
    )
    if isinstance(query, q.Measure):
        if reason := _why_not_measured(question, scene):
            return Findings(Finding(f"No number is given. {reason}", settles=True))
        try:
            finding = sentences.measured(query, figures, assumed)
        except (UnknownPixelSizeError, UnsuitableSlideError) as error:
            return Findings(Finding(f"No number is given. {error.worded()}", settles=True))
        shown_too = [field] if (field := sentences.field_of(query)) else []
        found = Findings(finding, shown=[*sources_of(query), *shown_too] if finding.exact else ())
        if with_patches:
            subjects = [
                it.part if isinstance(it, q.Share) else getattr(it, "of", None)
                for it in query.quantities
            ]
            found = replace(found, focus=focus_on(list(filter(None, subjects)), evaluator, scene))
    elif not (isinstance(query, q.Open) and scene.typed):
        return Findings()
    elif query.measure == "composition" and areas_mm2:
        shown = [q.Tissue(name=it, exactly=True) for it, mm2 in areas_mm2.items() if mm2]
        focus = focus_on_each_class(areas_mm2, evaluator)
        notes = map_notes(figures.unknown_share, card)
        return Findings(sentences.composition(areas_mm2), focus, notes, shown)
    else:
        of_tumour = [
            it for it in reading.notes if it.code in (Code.TUMOUR_ASSUMED, Code.TUMOUR_SOURCE)
        ]
        found = Findings(focus=focus_on(query.focus, evaluator, scene), notes=of_tumour)
        if query.measure != "presence" or not areas_mm2:
            return found
        finding = sentences.presence(query.focus[0], figures, assumed)
        found = replace(found, finding=finding, shown=sources_of(query) if finding.exact else ())
    on_map = areas_mm2 and reads_map(query, evaluator.vocabulary)
    notes = [*reading.notes, *(map_notes(figures.unknown_share, card) if on_map else ())]
    if found.finding and found.finding.exact:
        notes += nuclei_notes(query, figures)
    return replace(found, notes=notes, shown=found.shown if areas_mm2 else ())


def _why_not_measured(question: str, scene: Scene) -> str:
    if not scene.typed:
        return f"{scene.stain.warning} Nuclei and tissue are measured on H&E, or with a marker."
    if scene.whole and re.search(_OF_A_SELECTION, question):
        return "The question is about a selection, and no region was given."
    if not (scene.whole or re.search(_OF_A_SELECTION, question)) and re.search(
        _OF_THE_WHOLE, question
    ):
        return (
            'The question is about the whole slide, and a region was given. Ask "in this region".'
        )
    return ""
