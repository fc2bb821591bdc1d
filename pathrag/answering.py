"""From a scene and a question to an answer with its evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pathrag.chat import ChatModel, OnText, Reply
from pathrag.disagreement import measured_disagreement, spoken_disagreement
from pathrag.measured import Measured, class_word, describe_counts
from pathrag.method import Method, MethodError, Mode, Retrieval
from pathrag.prompts import Turn
from pathrag.quantities import answer_quantity, named_classes
from pathrag.questions import Asked, read_question
from pathrag.reasoning import (
    EPITHELIAL_LIMIT,
    OVERVIEW,
    Consultation,
    OnProgress,
    cited_patches,
    credit,
)
from pathrag.retrieval import FEWEST_NUCLEI, Focus, retrieve
from pathrag.scene import Box, Scene
from pathrag.stain import Stain
from pathrag.transcript import Transcript, printable, spoken

LONGEST_QUESTION = 2000
_NEEDS_A_MODEL = (
    "This question needs a vision-language model, and none was used. "
    "The measurements do not answer it."
)


@dataclass(frozen=True, kw_only=True)
class Patch:
    """One piece of evidence, which the text of the answer calls [`number`]."""

    number: int
    box: Box
    counts: dict[str, int]
    said: str | None = None
    failure: str | None = None
    cited: bool = False
    """Whether the reasoner's conclusion refers to it."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str
    """Everything, for a reader: measurements, conclusion, evidence, disagreements and notes."""
    conclusion: str
    """The direct answer alone. Empty if there is none."""
    basis: str
    """Where the conclusion comes from: "measurement", "model" or "none"."""
    model: str | None
    """The vision-language model, if it said anything."""
    medical: bool
    reasoner: str | None
    measured: Measured
    overview: str | None
    """What the model said of the whole view."""
    patches: tuple[Patch, ...]
    disagreements: tuple[str, ...]
    notes: tuple[str, ...]
    failures: tuple[str, ...]


@dataclass(frozen=True)
class Earlier:
    """What a follow-up takes over from the answers before it."""

    patches: Sequence[Box]
    turns: Sequence[Turn] = ()
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """By the mark of a view. They do not depend on the question, so are not asked for again."""


def checked_question(question: str) -> str:
    """The question on one line. Raises if it is empty or absurdly long."""
    question = printable(" ".join(question.split()))
    if not any(character.isalnum() for character in question):
        raise MethodError('The question is empty. Ask one, such as "How many lymphocytes?"')
    if len(question) > LONGEST_QUESTION:
        raise MethodError(f"The question is over {LONGEST_QUESTION:,} characters. Shorten it.")
    return question


def answer(
    scene: Scene,
    question: str,
    *,
    method: Method | None = None,
    vlm: ChatModel | None = None,
    reasoner: ChatModel | None = None,
    focus: Focus | None = None,
    earlier: Earlier | None = None,
    on_text: OnText | None = None,
    on_progress: OnProgress | None = None,
) -> Answer:
    """Answer `question`. The pieces given to `on_text` add up to the text of the result.

    `reasoner` defaults to `vlm`. Without a `focus`, patches go where nuclei are densest. A model
    that fails raises nothing: the result holds what was finished, and names the failure.
    """
    question, method = checked_question(question), method or Method()
    measured, transcript = Measured.of(scene), Transcript(on_text)
    asked = read_question(question, _own_names(scene))
    if method.as_published and vlm:
        asked = None
    focus = (asked and _focus_on_classes(asked, scene)) or focus
    boxes, why, notes = _choose_patches(scene, method, focus, earlier)
    if not earlier and 0 < len(boxes) < method.patches:
        notes.append(f"Only {len(boxes)} of {method.patches} patches found a place of their own.")
    views = {OVERVIEW: scene.box} | {f"[{n}]": box for n, box in enumerate(boxes, 1)}
    talk = Consultation(
        question,
        earlier.turns if earlier else (),
        scene,
        views,
        method,
        transcript,
        on_progress or (lambda *_: None),
    )

    facts = f"Measured: {measured}." if scene.typed else _not_he(scene)
    basis, notes = "none", [*scene.notes, *notes]
    if scene.stain is Stain.BLANK and not len(scene.nuclei):
        transcript.paragraph("No tissue was found here, so there is nothing to answer from.")
    elif asked and not asked.wants_more:
        sentence, exact = answer_quantity(asked, scene)
        transcript.paragraph(sentence)
        transcript.paragraph(facts)
        talk.conclusion, basis = (sentence, "measurement") if exact else ("", "none")
    elif vlm is None:
        transcript.paragraph(facts)
        transcript.paragraph(_NEEDS_A_MODEL)
    else:
        transcript.paragraph(facts)
        if earlier and method.mode is Mode.DESCRIPTION:
            talk.replies = {m: Reply(t) for m, t in earlier.descriptions.items() if m in views}
        talk.look(vlm)
        talk.conclude(reasoner or vlm, vlm, measured)
        basis = "model" if talk.conclusion else "none"
        notes += _notes_on_conclusion(talk, asked)
    if measured.counts.get("Epithelial") and not scene.own_labels:
        notes.append(EPITHELIAL_LIMIT)
    return _finish(talk, vlm, measured, basis, why, notes)


def _own_names(scene: Scene) -> list[str]:
    names = scene.own_labels.names if scene.own_labels else ()
    return list(dict.fromkeys(part for name in names for part in (name, *name.split(": "))))


def _not_he(scene: Scene) -> str:
    return f"{scene.stain.warning} No cell types were measured: the detector knows only H&E."


def _focus_on_classes(asked: Asked, scene: Scene) -> Focus | None:
    names = named_classes(asked, scene)
    if not names:
        return None
    wanted = [scene.labels.names.index(name) for name in names]
    label = " or ".join(map(class_word, names)) + " nuclei"
    return Focus([np.isin(scene.labels.of_nuclei, wanted).astype(np.float32)], label)


def _choose_patches(
    scene: Scene, method: Method, focus: Focus | None, earlier: Earlier | None
) -> tuple[list[Box], str, list[str]]:
    """The patches, a few words on how they were chosen, and any notes on that."""
    if earlier:
        return list(earlier.patches), "those of the earlier answer", []
    if not (scene.typed or method.as_published) or method.retrieval is Retrieval.NONE:
        return [], "", []
    if len(scene.nuclei) < FEWEST_NUCLEI:
        few = f"With fewer than {FEWEST_NUCLEI} nuclei, no patches were chosen."
        return [], "", [few] if scene.stain is Stain.HE else []
    if method.retrieval is Retrieval.RANDOM:
        return retrieve(scene, method), "drawn at random, as a control", []
    if method.retrieval is Retrieval.GRID:
        return retrieve(scene, method), "those of a grid of nine with the most nuclei", []
    notes = []
    if focus and method.patches:
        if boxes := retrieve(scene, method, focus):
            return boxes, f"the richest in {focus.label}", list(focus.notes)
        notes = [f"No place is rich in {focus.label}, so the patches were not chosen for that."]
    return retrieve(scene, method), "the richest in nuclei of any class", notes


def _notes_on_conclusion(talk: Consultation, asked: Asked | None) -> list[str]:
    notes = []
    if asked and talk.said:
        notes.append("A number that is not among the measurements is a model's guess.")
    if talk.reasoner:
        unseen = [f"[{n}]" for n in sorted(cited_patches(talk.conclusion))]
        if unseen := [mark for mark in unseen if mark not in talk.said]:
            notes.append(f"The conclusion cites {', '.join(unseen)}, which it was never given.")
    return notes


def _finish(
    talk: Consultation,
    vlm: ChatModel | None,
    measured: Measured,
    basis: str,
    why: str,
    notes: list[str],
) -> Answer:
    """Write the evidence and what follows it, and gather the result."""
    heard = {mark: text for mark, reply in talk.replies.items() if (text := spoken(reply))}
    cited = cited_patches(talk.conclusion) if talk.reasoner else set()
    patches = {
        mark: Patch(
            number=number,
            box=box,
            counts=talk.scene.counts(box),
            said=heard.get(mark),
            failure=talk.replies.get(mark, Reply()).failure,
            cited=number in cited,
        )
        for number, (mark, box) in enumerate(talk.views.items())
        if number
    }
    disagreements = spoken_disagreement(talk.said)
    disagreements += measured_disagreement({mark: p.counts for mark, p in patches.items()})

    write = talk.transcript.paragraph
    write("\n".join(talk.failures))
    write("\n".join(disagreements))
    if patches:
        lines = [
            f"{mark} {describe_counts(patch.counts) if patch.counts else 'No cell types'}."
            for mark, patch in patches.items()
        ]
        write("\n".join([f"Patches ({why}):", *lines]))
    if vlm and heard and talk.needs_reasoner:
        lines = [f"{mark} {' '.join(text.split())}" for mark, text in heard.items()]
        write("\n".join([f"Said of each view by {credit(vlm.name, vlm.medical)}:", *lines]))
    notes = list(dict.fromkeys(notes))
    write("\n".join(notes))
    return Answer(
        text=talk.transcript.text,
        conclusion=talk.conclusion,
        basis=basis,
        model=vlm.name if vlm and heard else None,
        medical=bool(vlm and heard and vlm.medical),
        reasoner=talk.reasoner,
        measured=measured,
        overview=heard.get(OVERVIEW),
        patches=tuple(patches.values()),
        disagreements=tuple(disagreements),
        notes=tuple(notes),
        failures=tuple(talk.failures),
    )
