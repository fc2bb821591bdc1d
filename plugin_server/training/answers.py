"""Running Path-RAG's evaluation with the workers and the configured models."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pathrag.evaluation.datasets import QuestionExample
from pathrag.evaluation.journal import Journal
from pathrag.evaluation.report import report
from pathrag.evaluation.run import Evaluation, needs_reasoner, read_variant
from pathrag.method import Method
from pathrag.nuclei import Nuclei
from pathrag.retrieval import Focus
from pathrag.scene import Scene
from plugin_server.core.classes import class_named
from plugin_server.core.geometry import Rgb
from plugin_server.core.jobs import Job, Progress
from plugin_server.core.outputs import output_file
from plugin_server.engine import Engine
from plugin_server.errors import RequestError, writing
from plugin_server.models.language.catalogue import Models
from plugin_server.models.nuclei import detector_of
from plugin_server.models.registry import open_nuclei_model
from plugin_server.query import Vocabulary, describe
from plugin_server.query import nodes as q
from plugin_server.query.asking import topics
from plugin_server.query.subjects import nuclei_of
from plugin_server.workers.task import Worker


@dataclass(frozen=True)
class DetectInImage:
    rgb: Rgb
    mpp: float

    def run(self, worker: Worker) -> Nuclei:
        return detector_of(worker, open_nuclei_model(), "int8").detect(self.rgb, self.mpp)


@dataclass(frozen=True, kw_only=True)
class Choices:
    variants: Sequence[str]
    vlm: str = ""
    reasoner: str = ""
    normalisation: str = ""
    stain_check: bool = False


def evaluate(
    examples: Sequence[QuestionExample], folder: Path, choices: Choices, engine: Engine, job: Job
) -> tuple[str, list[str]]:
    """Answer what `folder` lacks, and write the tables there. Returns them, and any failures."""
    variants = dict(map(read_variant, choices.variants))
    normalisation = Method.named(normalisation=choices.normalisation).normalisation
    models = Models(engine.settings, engine.pool)
    vlm, reasoner = models.for_answer(choices.vlm, choices.reasoner, job)
    if vlm is None:
        cause = f"An evaluation needs a vision-language model. {models.why_no_vlm(choices.vlm)}"
        raise RequestError(cause.strip(), remedy="Name one with {vlm}.")
    if models.wants_no_reasoner(choices.reasoner) and any(map(needs_reasoner, variants.values())):
        raise RequestError("Without a reasoner, give only --variant concatenate:… or answer:none.")
    about = {
        "vlm": vlm.identify(),
        "reasoner": (reasoner or vlm).identify(),
        "detector": open_nuclei_model().card.version,
        "normalisation": str(normalisation),
        "H&E check": "colour and nuclei" if choices.stain_check else "nuclei",
    }
    evaluation = Evaluation(
        variants=variants,
        detect=lambda rgb, mpp: engine.pool.run(DetectInImage(rgb, mpp), job),
        vlm=vlm,
        reasoner=reasoner,
        normalisation=normalisation,
        stain_check=choices.stain_check,
        focus=focus_of,
    )
    with writing(folder), _alone_in(folder):
        journal = Journal(folder / "answers.jsonl", about)
        failures = evaluation.run(
            examples, journal, lambda *far: job.emit(Progress("Answering", *far))
        )
    heading = "; ".join(f"{name}: {value}" for name, value in about.items())
    text = f"{heading}\n\n{report(examples, list(variants), journal)}\n"
    with output_file(folder / "report.md") as file:
        file.write(text.encode())
    return text, failures


def focus_of(question: str, scene: Scene) -> Focus | None:
    """The types of nuclei that a question is about, if any. An image has no tissue map."""
    nuclei = scene.nuclei
    classes = tuple(map(class_named, nuclei.class_names))
    vocabulary = Vocabulary(classes, classes)  # Each type of nuclei stands for its tissue.
    weights = {}
    for topic in topics(question, vocabulary) if len(nuclei) else ():
        own = nuclei_of(topic.of if isinstance(topic, q.Structures) else topic, vocabulary)
        if own and own.role and not own.others:
            kind = q.Nuclei(own.role)
            named = [name in vocabulary.cell_classes(kind) for name in nuclei.class_names]
            weights[describe(kind)] = nuclei.probabilities[:, named].sum(axis=1)
    return Focus(list(weights.values()), " and ".join(weights)) if weights else None


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", blocking=False):
            yield
    except Timeout:
        raise RequestError(
            f"Another evaluation is writing to {folder}. Wait for it, or choose another folder."
        ) from None
