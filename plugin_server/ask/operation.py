"""Answering a question about a slide."""

from dataclasses import asdict, dataclass, replace

from pathrag.answering import Answer, Patch, answer, checked_question
from pathrag.method import Method, Mode, Retrieval
from pathrag.stain import Stain
from plugin_server.api.ask import AskRequest, AskSummary, Evidence, Measured, PatchBox
from plugin_server.api.features import Feature
from plugin_server.api.results import Result
from plugin_server.ask.annotations import answer_feature, evidence_feature
from plugin_server.ask.conversation import Conversation
from plugin_server.ask.focus import focus_of
from plugin_server.ask.scenes import scene_of
from plugin_server.core.jobs import Job, Progress, Text
from plugin_server.errors import RequestError, library_errors
from plugin_server.models.language.catalogue import Chat, Models
from plugin_server.study.study import Study


@dataclass(frozen=True)
class Plan:
    """A request that has been checked, and the models that it calls for."""

    question: str
    method: Method
    vlm: Chat | None
    reasoner: Chat | None


def plan(request: AskRequest, models: Models, job: Job) -> Plan:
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
    vlm, reasoner = models.for_answer(request.vlm, request.reasoner, job)
    return Plan(question, _without_reasoner(method, models, request.reasoner), vlm, reasoner)


def _without_reasoner(method: Method, models: Models, reasoner: str) -> Method:
    """`method`, changed to join the views' answers if the reasoner is "none"."""
    if not models.wants_no_reasoner(reasoner):
        return method
    if method.mode is Mode.DESCRIPTION:
        raise RequestError("Descriptions need a reasoner to answer. Name one, or change the mode.")
    return replace(method, mode=Mode.CONCATENATE)


def ask(study: Study, request: AskRequest) -> Result[AskSummary]:
    job = study.job
    todo = plan(request, Models(study.settings, study.pool), job)
    earlier = Conversation.parse(request.conversation) if request.conversation else None
    if earlier:
        study = earlier.study_of(study)
    scene = scene_of(study, todo.method.normalisation, request.nuclei)
    by_question = todo.method.retrieval is Retrieval.QUESTION and not earlier
    found = answer(
        scene,
        todo.question,
        method=todo.method,
        vlm=todo.vlm,
        reasoner=todo.reasoner,
        focus=focus_of(todo.question, scene) if by_question else None,
        earlier=earlier.earlier(_describer(todo, earlier)) if earlier else None,
        on_text=lambda piece: job.emit(Text(piece)),
        on_progress=lambda *progress: job.emit(Progress(*progress)),
    )
    if scene.stain is Stain.BLANK and not len(scene.nuclei):
        return Result(_summary(todo.question, found, [], ""))

    after = Conversation.after(earlier, study, todo.question, todo.method, found)
    conversation = after.model_dump_json()
    questions = (question.casefold() for question, _ in after.turns)
    identity = study.slide.fingerprint, "ask", *questions
    whole = answer_feature(found, todo.question, study.area, conversation, identity)
    parts = [evidence_feature(patch, found, todo.question, whole["id"]) for patch in found.patches]
    return Result(_summary(todo.question, found, parts, conversation), [whole, *parts])


def _describer(todo: Plan, earlier: Conversation) -> str | None:
    """The model that would describe the views now, if it matters."""
    reusable = earlier.descriptions and todo.method.mode is Mode.DESCRIPTION
    return todo.vlm.identify() if todo.vlm and reusable else None


def _summary(question: str, found: Answer, parts: list[Feature], conversation: str) -> AskSummary:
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
        notes=list(found.notes),
        failures=list(found.failures),
        conversation=conversation,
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
    )
