"""Answering a set of questions in each of several ways."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pathrag.answering import answer
from pathrag.chat import ChatModel, OnText, Prompt, Reply
from pathrag.errors import PathRagError
from pathrag.evaluation.datasets import QuestionExample
from pathrag.evaluation.journal import Journal, Row
from pathrag.images import Detect, image_scene
from pathrag.method import Method, MethodError, Mode, Normalisation, Retrieval
from pathrag.retrieval import FEWEST_NUCLEI, Focus
from pathrag.scene import Scene
from pathrag.stain import Stain

PAPER_TABLES = (
    "answer:none",
    "concatenate:grid:3",
    "description:grid:3",
    "answer:grid:3",
    "description:none",
    "description:random:3",
    "answer:random:3",
    "description:grid:6",
    "answer:grid:6",
)
"""The rows of the paper's Tables 1 to 4."""
_FAILURES_IN_A_ROW = 5


class ModelFailingError(PathRagError):
    """A model fails on one question after another."""


def read_variant(text: str) -> tuple[str, Method]:
    """Read MODE:RETRIEVAL[:PATCHES] into its full name and its method.

    Retrieval by question is our default method. All else is done as in the paper.
    """
    mode, retrieval, count = [*text.lower().split(":", 2), "", ""][:3]
    if not (mode and retrieval and (not count or (count.isdecimal() and len(count) < 6))):
        raise MethodError(f"Cannot read the variant {text!r}. Write it like answer:grid:3.")
    preset = "default" if retrieval == Retrieval.QUESTION else "paper"
    method = Method.named(preset, mode=mode, retrieval=retrieval, patches=int(count or 3))
    if method.retrieval is Retrieval.NONE or not method.patches:
        return f"{mode}:none", Method.named("paper", mode=mode, retrieval="none")
    return f"{mode}:{retrieval}:{method.patches}", method


class _Remembering:
    """Variants share most of their views, and descriptions do not depend on the question."""

    def __init__(self, model: ChatModel) -> None:
        self._model = model
        self._replies: dict[bytes, Reply] = {}

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def medical(self) -> bool:
        return self._model.medical

    def replies(self, prompts: Sequence[Prompt], on_text: OnText) -> Iterator[Reply]:
        keys = [_digest(prompt) for prompt in prompts]
        new = {k: p for k, p in zip(keys, prompts, strict=True) if k not in self._replies}
        heard = self._model.replies(list(new.values()), lambda _: None) if new else ()
        fresh = dict(zip(new, heard, strict=True))
        self._replies |= {key: reply for key, reply in fresh.items() if not reply.failure}
        return (fresh.get(key) or self._replies[key] for key in keys)


def _digest(prompt: Prompt) -> bytes:
    image = prompt.image
    pixels = b"" if image is None else repr(image.shape).encode() + image.tobytes()
    return hashlib.sha256(ascii(prompt.text).encode() + pixels).digest()


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    variants: Mapping[str, Method]
    detect: Detect
    vlm: ChatModel
    reasoner: ChatModel | None = None
    normalisation: Normalisation = Normalisation.NONE
    stain_check: bool = False
    """Whether colour too decides what is H&E. In the paper, only the number of nuclei does."""
    focus: Callable[[str, Scene], Focus | None] = lambda *_: None

    def run(
        self,
        examples: Sequence[QuestionExample],
        journal: Journal,
        on_progress: Callable[[int, int], None],
    ) -> list[str]:
        """Add to `journal` the answers that it lacks. Returns the failures, which stay lacking."""
        by_image: dict[str, dict[tuple[str, ...], tuple[QuestionExample, str]]] = defaultdict(dict)
        for example in examples:
            for variant in self.variants:
                key = variant, example.image, example.question, example.reference
                if key not in journal.rows:
                    by_image[example.image][key] = example, variant
        total, done, in_a_row = sum(map(len, by_image.values())), 0, 0
        failures = []
        for tasks in by_image.values():
            for outcome in self._on_one_image(list(tasks.values())):
                if isinstance(outcome, Row):
                    journal.add(outcome)
                    in_a_row = 0
                else:
                    failures.append(outcome)
                    in_a_row += 1
                # One bad question fails in every variant, which must not end the run.
                if in_a_row >= _FAILURES_IN_A_ROW * len(self.variants):
                    raise ModelFailingError(f"{outcome} Finished answers are kept: run it again.")
                done += 1
                on_progress(done, total)
        return failures

    def _on_one_image(self, tasks: list[tuple[QuestionExample, str]]) -> Iterator[Row | str]:
        how = Method(normalisation=self.normalisation, as_published=not self.stain_check)
        scene = image_scene(tasks[0][0].pixels(), self.detect, method=how)
        he = len(scene.nuclei) >= FEWEST_NUCLEI and (scene.stain is Stain.HE or how.as_published)
        vlm = _Remembering(self.vlm)
        reasoner = _Remembering(self.reasoner) if self.reasoner else None
        for example, variant in tasks:
            method = replace(self.variants[variant], seed=zlib.crc32(ascii(example.image).encode()))
            by_question = method.retrieval is Retrieval.QUESTION
            try:
                found = answer(
                    scene,
                    example.question,
                    method=method,
                    vlm=vlm,
                    reasoner=reasoner,
                    focus=self.focus(example.question, scene) if by_question else None,
                )
            except MethodError:  # a question without a word in it has no answer
                yield Row(variant, example.image, example.question, example.reference, "", he)
                continue
            # The ellipsis that marks a cut would stick to the last word and cost its match.
            prediction = found.conclusion.replace("…", "")
            row = Row(variant, example.image, example.question, example.reference, prediction, he)
            yield found.failures[0] if found.failures else row


def needs_reasoner(method: Method) -> bool:
    return method.mode is Mode.DESCRIPTION or (
        method.mode is Mode.ANSWER and method.retrieval is not Retrieval.NONE
    )
