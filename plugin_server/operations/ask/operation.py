"""Answering a question about a slide."""

from dataclasses import asdict, dataclass, replace
from functools import partial

from pathrag.answering import Answer, Finding, Patch, answer, checked_question
from pathrag.method import Method, Mode, Normalisation, Retrieval
from pathrag.stain import Stain
from plugin_server.api.ask import AskRequest, AskSummary, Evidence, Measured, PatchBox
from plugin_server.api.features import Feature
from plugin_server.api.results import Result
from plugin_server.core.jobs import Job, Progress, Text
from plugin_server.core.notes import Code, Note
from plugin_server.errors import RequestError, library_errors
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.source import source_of
from plugin_server.models.language.catalogue import Chat, Models
from plugin_server.operations.ask.annotations import (
    answer_feature,
    evidence_feature,
    measured_features,
)
from plugin_server.operations.ask.conversation import Conversation
from plugin_server.operations.ask.findings import Findings, findings_of
from plugin_server.operations.ask.scenes import scene_of
from plugin_server.operations.ask.structures import focus_on_structures
from plugin_server.operations.reading import read_with_help
from plugin_server.query import Reading, Vocabulary, WordingError, describe, read_question, to_json
from plugin_server.query.definitions import TISSUE
from plugin_server.query.reader import tumour_refusal
from plugin_server.query.refusals import Cause
from plugin_server.query.tumour import tumour_needed
from plugin_server.study.study import Study


@dataclass(frozen=True)
class AnswerPlan:
    """A request that has been checked, and the models that it names."""

    question: str
    method: Method
    vlm: Chat | None
    """None for "auto" too, which is settled only when a question needs a model."""
    reasoner: Chat | None


def plan(request: AskRequest, models: Models, job: Job) -> AnswerPlan:
    """Raise now if the request would be refused. This reads no slide and contacts no model."""
    with library_errors():
        question = checked_question(request.question)
        method = Method.named(
            request.preset,
            retrieval=request.retrieval,
            mode=request.mode,
            normalisation=request.normalisation,
            patches=request.patches,
            patch_um=request.patch_um,
        )
    named = "none" if models.why_no_vlm(request.vlm) else request.vlm
    vlm, reasoner = models.for_answer(named, request.reasoner, job)
    return AnswerPlan(question, _without_reasoner(method, models, request.reasoner), vlm, reasoner)


def _without_reasoner(method: Method, models: Models, reasoner: str) -> Method:
    """`method`, changed to join the views' answers if the reasoner is "none"."""
    if not models.wants_no_reasoner(reasoner):
        return method
    if method.mode is Mode.DESCRIPTION:
        raise RequestError("Descriptions need a reasoner to answer. Name one, or change the mode.")
    return replace(method, mode=Mode.CONCATENATE)


def ask(study: Study, request: AskRequest) -> Result[AskSummary]:
    """Answer a question about the study's area, or about that of the answer that it follows up.

    The features, in QuPath's pixels, are the area, then the patches, then what was measured.
    """
    job, models = study.job, Models(study.settings, study.pool)
    todo = plan(request, models, job)
    before = Conversation.parse(request.conversation) if request.conversation else None
    if before:
        study = before.study_of(study)
    reading, refused = _read(study, todo.question, before)
    if reading:
        _require_tumour_or_model(reading, study.vocabulary, request, models, job)
    scene = scene_of(study, todo.method.normalisation)
    question = todo.question
    if reading and question.startswith("{"):
        question = describe(reading.query)
    normalised = (
        None if todo.method.normalisation is Normalisation.NONE or scene.given else scene.nuclei
    )
    evaluator = Evaluator(source_of(study, reading.measured if reading else (), normalised))
    if scene.given and scene.tissue_mm2:
        scene = replace(scene, covered=not Figures(evaluator).why_uncovered(TISSUE))
    findings = Findings(refused)
    if reading and not (scene.stain is Stain.BLANK and not len(scene.nuclei)):
        findings = findings_of(
            question, reading, scene, evaluator, study.tissue_card, bool(request.patches)
        )
    is_settled = bool(findings.finding and findings.finding.settles)
    if not is_settled and scene.tissue_mm2 and todo.method.retrieval is Retrieval.QUESTION:
        findings = replace(findings, focus=focus_on_structures(question, study, findings.focus))
    no_model = models.why_no_vlm(request.vlm)
    if no_model and (todo.method.as_published or not is_settled):
        vlm, reasoner = models.for_answer(request.vlm, request.reasoner, job)
        todo = replace(todo, vlm=vlm, reasoner=reasoner)
    notes = [*findings.notes, *study.notes]
    found = answer(
        replace(scene, notes=tuple(note.text for note in notes)),
        question,
        method=todo.method,
        vlm=todo.vlm,
        reasoner=todo.reasoner,
        focus=findings.focus,
        earlier=before.earlier(_describer(todo, before)) if before else None,
        on_text=lambda piece: job.emit(Text(piece)),
        on_progress=lambda *progress: job.emit(Progress(*progress)),
        finding=findings.finding,
        how_to_get_a_model=no_model,
    )
    patches = {"patches": len(found.patches), "wanted": todo.method.patches}
    notes += [Note(text, Code.PATCHES, patches) for text in found.patch_notes]
    notes += [Note(text, Code.UNSUPPORTED) for text in found.conclusion_notes]
    if scene.stain is Stain.BLANK and not len(scene.nuclei):
        return Result(_summary(question, found, [], "", reading, notes))

    after = Conversation.after(before, study, question, todo.method, found)
    conversation = after.model_dump_json()
    questions = [question for question, _ in after.turns]
    whole = answer_feature(found, questions, study.area, conversation, study.slide.fingerprint)
    parts = [evidence_feature(patch, found, question, whole["id"]) for patch in found.patches]
    zones = measured_features(
        findings.shown if found.finding else (), Figures(evaluator), question, whole["id"]
    )
    summary = _summary(question, found, parts, conversation, reading, notes)
    return Result(summary, [whole, *parts, *zones])


def check_tumour(request: AskRequest, vocabulary: Vocabulary, models: Models, job: Job) -> None:
    """Raise now if the question would be refused because nothing says what the tumour is."""
    try:
        reading = read_question(request.question, vocabulary)
    except WordingError as refusal:
        if refusal.facts["code"] is Cause.NO_TUMOUR:
            raise
    else:
        _require_tumour_or_model(reading, vocabulary, request, models, job)


def _require_tumour_or_model(
    reading: Reading, vocabulary: Vocabulary, request: AskRequest, models: Models, job: Job
) -> None:
    """Raises for "Is there tumour?" if nothing says what the tumour is and no model can judge."""
    query = reading.query
    is_unsaid = (
        getattr(query, "measure", None) and tumour_needed(query) and not reading.tumour_source
    )
    if is_unsaid and not models.for_answer(request.vlm, request.reasoner, job)[0]:
        raise tumour_refusal(query, vocabulary)


def _read(
    study: Study, question: str, before: Conversation | None
) -> tuple[Reading | None, Finding | None]:
    """The reading of a question, or the answer that refuses it. No model may guess a number."""
    earlier, known = [asked for asked, _ in before.turns] if before else [], study.vocabulary
    read = partial(read_question, vocabulary=known, earlier=earlier)
    try:
        return read_with_help(read, question, known, study.settings, study.pool, study.job), None
    except WordingError as refusal:
        if refusal.facts["code"] is Cause.NO_TUMOUR:
            raise
        return None, Finding(f"No number is given. {refusal.worded()}", settles=True)


def _describer(todo: AnswerPlan, earlier: Conversation) -> str | None:
    """The model that would describe the views now, if it matters."""
    reusable = earlier.descriptions and todo.method.mode is Mode.DESCRIPTION
    return todo.vlm.identify() if todo.vlm and reusable else None


def _summary(
    question: str,
    found: Answer,
    parts: list[Feature],
    conversation: str,
    reading: Reading | None,
    notes: list[Note],
) -> AskSummary:
    return AskSummary(
        question=question,
        answer=found.text,
        conclusion=found.conclusion,
        basis=found.basis,
        model=found.model,
        general_purpose=found.model is not None and not found.medical,
        reasoner=found.reasoner,
        measured=Measured(**asdict(found.measured)),
        overview=found.overview,
        evidence=list(map(_evidence, found.patches, parts)),
        disagreements=list(found.disagreements),
        coded_notes=notes,
        failures=list(found.failures),
        conversation=conversation,
        value=found.value,
        unit=found.unit,
        query=to_json(reading.query) if reading else "",
        tumour_source=(reading and reading.tumour_source) or "",
    )


def _evidence(patch: Patch, feature: Feature) -> Evidence:
    box = patch.box
    return Evidence(
        number=patch.number,
        id=feature["id"],
        box=PatchBox(x=box.left, y=box.top, width=box.width, height=box.height),
        nuclei=sum(patch.counts.values()),
        counts=patch.counts,
        said=patch.said,
        failure=patch.failure,
        cited=patch.cited,
        tissue_mm2={name: float(f"{mm2:.6g}") for name, mm2 in patch.tissue_mm2.items()},
    )
