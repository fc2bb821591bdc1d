"""The models' part of an answer: a look at each view, then one conclusion."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pathrag.chat import ChatModel, Prompt, Reply
from pathrag.measured import NucleiMeasures, describe_view
from pathrag.method import Method, Mode
from pathrag.prompts import Turn, reasoning_prompt, view_prompt
from pathrag.scene import Box, Scene
from pathrag.transcript import Transcript, printable, spoken

OVERVIEW = "[overview]"
_EPITHELIAL_LIMIT = "Epithelial nuclei may be tumour or benign: the detector cannot tell."
OnProgress = Callable[[str, int, int], None]
"""Is given a stage, how much of it is done, and how much there is (0 if unknown)."""
_VIEW_TOKENS = 256
_CONCLUSION_TOKENS = 512


def credit(name: str, medical: bool) -> str:
    """A model's name, with what a reader must know before believing it."""
    if medical:
        return f"{name} (a medical model; its text is unverified)"
    return f"{name} (a general-purpose model, not known to be trained on pathology; unverified)"


def cited_patches(text: str) -> set[int]:
    """The numbers in "[1]", "[2, 3]", "patch 4" and "patches 1 and 2"."""
    marks = re.findall(r"\[([\d, ]+)\]|\bpatch(?:es)? (\d+(?:(?:,|,? and) \d+)*)", text.lower())
    return {int(number) for mark in marks for number in re.findall(r"\d{1,9}", " ".join(mark))}


@dataclass
class Consultation:
    """One question put to the models. `views` are keyed by their marks, the overview first."""

    question: str
    turns: Sequence[Turn]
    scene: Scene
    views: Mapping[str, Box]
    method: Method
    transcript: Transcript
    on_progress: OnProgress
    replies: dict[str, Reply] = field(default_factory=dict)
    conclusion: str = ""
    reasoner: str | None = None
    failures: list[str] = field(default_factory=list)

    @property
    def said(self) -> dict[str, str]:
        """The text for each view that was finished."""
        return {mark: spoken(reply) for mark, reply in self.replies.items() if not reply.failure}

    @property
    def needs_reasoner(self) -> bool:
        """A lone view's answer stands as it is, as in the paper."""
        mode = self.method.mode
        return mode is Mode.DESCRIPTION or (mode is Mode.ANSWER and len(self.views) > 1)

    def look(self, vlm: ChatModel) -> None:
        """Show `vlm` each view that has no reply yet."""
        waiting = [mark for mark in self.views if mark not in self.replies]
        prompts = [self._view_prompt(self.views[mark]) for mark in waiting]

        def opening() -> str:
            credited = "" if self.said else f"From {credit(vlm.name, vlm.medical)}:\n"
            return credited + (f"{waiting[0]} " if len(self.views) > 1 else "")

        def on_text(piece: str) -> None:
            if not self.needs_reasoner:
                self.transcript.hear(opening(), piece)

        self._report_progress()
        for reply in map(_checked, vlm.replies(prompts, on_text) if prompts else ()):
            if not self.needs_reasoner:
                self.transcript.finish(opening(), reply)
            self.replies[waiting.pop(0)] = reply
            self._report_progress()
        self.replies = {mark: self.replies[mark] for mark in self.views}
        for failure in dict.fromkeys(r.failure for r in self.replies.values() if r.failure):
            marks = ", ".join(m for m, reply in self.replies.items() if reply.failure == failure)
            self.failures.append(f"No full reply on {marks}: {failure}")
        if not self.needs_reasoner:
            self.conclusion = " ".join(self.said.values())

    def conclude(self, reasoner: ChatModel, vlm: ChatModel, measured: NucleiMeasures) -> None:
        """Have `reasoner` answer from the views that were finished, if there are any."""
        if not self.needs_reasoner or not self.said:
            return
        reports = [self._report(mark, text) for mark, text in self.said.items()]
        text = reasoning_prompt(
            self.question, self.turns, reports, self._facts(measured), self.method
        )

        def opening() -> str:
            source = f", reading what {credit(vlm.name, vlm.medical)} saw"
            return (
                f"From {credit(reasoner.name, reasoner.medical)}"
                f"{'' if reasoner.name == vlm.name else source}:\n"
            )

        self.on_progress("Reasoning", 0, 0)
        prompts = [Prompt(text, None, _CONCLUSION_TOKENS)]
        (reply,) = map(
            _checked, reasoner.replies(prompts, lambda p: self.transcript.hear(opening(), p))
        )
        self.transcript.finish(opening(), reply)
        if spoken(reply):
            self.reasoner = reasoner.name
        if reply.failure:
            self.failures.append(f"No full reply from the reasoner: {reply.failure}")
        else:
            self.conclusion = spoken(reply)

    def _view_prompt(self, box: Box) -> Prompt:
        text = view_prompt(self.question, self.turns, self.scene, box, self.method)
        return Prompt(text, self.scene.read(box), _VIEW_TOKENS)

    def _report_progress(self) -> None:
        self.on_progress("Looking at the views", len(self.replies), len(self.views))

    def _report(self, mark: str, text: str) -> str:
        counts = self.scene.counts(self.views[mark])
        with_counts = counts and mark != OVERVIEW and not self.method.as_published
        tissue = self.scene.tissue(self.views[mark]) if with_counts else {}
        facts = f"(measured: {describe_view(counts, tissue)}) " if with_counts else ""
        return f"{mark} {facts}{' '.join(text.split())}"

    def _facts(self, measured: NucleiMeasures) -> str:
        if not self.scene.typed:
            return f"Nothing was measured. {self.scene.stain.warning}"
        sizes = ", ".join(
            f"{name.lower()} {area:.0f} µm²" for name, area in measured.median_nucleus_um2.items()
        )
        return (
            f"Measured in the whole region: {measured}."
            + (f" Median nuclear area: {sizes}." if sizes else "")
            + ("" if self.scene.given else f" {_EPITHELIAL_LIMIT}")
        )


def _checked(reply: Reply) -> Reply:
    if reply.failure or printable(reply.text).strip():
        return reply
    return Reply(failure="The model's reply was empty. Reword the question or try another model.")
