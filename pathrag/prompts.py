"""What the models are told. None of it names a file, a slide or a place on one."""

from collections.abc import Sequence
from dataclasses import dataclass

from pathrag.measured import figure
from pathrag.method import Method, Mode
from pathrag.scene import Box, Scene
from pathrag.stain import Stain

_MOST_TURNS = 20
"""Earlier turns than these would crowd the question out of a small model's context."""


@dataclass(frozen=True)
class Turn:
    """An earlier question on the same patches, and the conclusion that it got."""

    question: str
    answer: str


def view_prompt(
    question: str, turns: Sequence[Turn], scene: Scene, box: Box, method: Method
) -> str:
    """The words that go with the picture of `box`."""
    if method.mode is Mode.DESCRIPTION:
        task = "Give a detailed description of this image."
        return task if method.as_published else f"{_setting(scene, box)} {task}"
    if method.as_published:
        return _history(turns) + question
    return (
        f"{_setting(scene, box)} Answer in one or two sentences, from what is visible. "
        f"If the image does not show it, say so.\n{_history(turns)}Question: {question}"
    )


def reasoning_prompt(
    question: str, turns: Sequence[Turn], reports: Sequence[str], facts: str, method: Method
) -> str:
    """Asks for one answer from the `reports`, a line for each view. `facts` may be empty."""
    kind = "descriptions" if method.mode is Mode.DESCRIPTION else "answers"
    lines = "\n".join(reports)
    if method.as_published:
        task = (
            "Using them, answer the question in a few sentences."
            if method.mode is Mode.DESCRIPTION
            else "Weigh them all, and write one full and even-handed answer."
        )
        return (
            f"Act as a pathologist. Below are {kind} for a pathology image as a whole and for its "
            f"key patches. {task}\n\n{lines}\n\n{_history(turns)}Question: {question}"
        )
    return (
        f"You assist a pathologist. Below are a vision model's {kind} for views of one specimen. "
        "They may be wrong: where they conflict with the measurements, trust the measurements.\n\n"
        f"{facts}\n\n{lines}\n\n"
        "Answer in a few sentences from this evidence alone. Cite each view that you rely on by "
        "its mark in square brackets. Say where views disagree, and say so if the evidence does "
        f"not settle the question. Give no number that is not above.\n\n"
        f"{_history(turns)}Question: {question}"
    )


def _setting(scene: Scene, box: Box) -> str:
    if scene.stain is not Stain.HE:
        return "This image is not an H&E section."
    view = "an overview" if box == scene.box else "a close-up"
    width = f", {figure(box.width * scene.um_per_px[0])} µm wide," if scene.calibrated else ""
    return f"This is {view}{width} of a tissue section stained with H&E."


def _history(turns: Sequence[Turn]) -> str:
    return "".join(
        f"Earlier question: {turn.question}\nEarlier answer: {turn.answer}\n"
        for turn in turns[-_MOST_TURNS:]
    )
