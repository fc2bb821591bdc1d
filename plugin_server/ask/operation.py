"""Answering a question about a slide."""

from dataclasses import asdict, dataclass, replace

from pathrag.answering import Answer, Patch, answer, asked_of, checked_question
from pathrag.method import Method, Mode, Retrieval
from pathrag.stain import Stain
from plugin_server.api.ask import AskRequest, AskSummary, Evidence, Measured, PatchBox
from plugin_server.api.features import Feature
from plugin_server.api.results import Result
from plugin_server.ask.annotations import answer_feature, evidence_feature, measured_features
from plugin_server.ask.conversation import Conversation
from plugin_server.ask.focus import focus_of
from plugin_server.ask.gauge import MapGauge
from plugin_server.ask.lexicon import lexicon_for
from plugin_server.ask.scenes import scene_of
from plugin_server.core.jobs import Job, Progress, Text
from plugin_server.errors import RequestError, library_errors
from plugin_server.models.language.catalogue import Chat, Models
from plugin_server.study.study import Study
from plugin_server.study.tissue_models import model_caveats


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
    scene = scene_of(study, todo.method.normalisation, request.nuclei)
    lexicon = lexicon_for(scene.gauge.classes if scene.gauge else ())
    asked = asked_of(scene, todo.question, lexicon, before.earlier(None) if before else None)
    if scene.gauge:
        # An open question is answered with the share of every class.
        named = asked.tissue_classes if asked and not asked.is_open else scene.gauge.classes
        scene = replace(scene, notes=(*scene.notes, *model_caveats(study.tissue_model.name, named)))
    no_model = models.why_no_vlm(request.vlm)
    is_numeric = asked and not (asked.is_open or asked.wants_more)
    if no_model and (todo.method.as_published or not is_numeric):
        vlm, reasoner = models.for_answer(request.vlm, request.reasoner, job)
        todo = replace(todo, vlm=vlm, reasoner=reasoner)
    by_question = todo.method.retrieval is Retrieval.QUESTION and not before
    found = answer(
        scene,
        todo.question,
        method=todo.method,
        vlm=todo.vlm,
        reasoner=todo.reasoner,
        focus=focus_of(todo.question, scene) if by_question else None,
        earlier=before.earlier(_describer(todo, before)) if before else None,
        on_text=lambda piece: job.emit(Text(piece)),
        on_progress=lambda *progress: job.emit(Progress(*progress)),
        lexicon=lexicon,
        how_to_get_a_model=no_model,
    )
    if scene.stain is Stain.BLANK and not len(scene.nuclei):
        return Result(_summary(todo.question, found, [], ""))

    after = Conversation.after(before, study, todo.question, todo.method, found)
    conversation = after.model_dump_json()
    questions = [question for question, _ in after.turns]
    whole = answer_feature(found, questions, study.area, conversation, study.slide.fingerprint)
    parts = [evidence_feature(patch, found, todo.question, whole["id"]) for patch in found.patches]
    zones = []
    if found.finding and isinstance(scene.gauge, MapGauge):
        size = study.slide.pixel_size
        zones = measured_features(found.finding, scene.gauge, size, todo.question, whole["id"])
    return Result(_summary(todo.question, found, parts, conversation), [whole, *parts, *zones])


def _describer(todo: AnswerPlan, earlier: Conversation) -> str | None:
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
        value=found.value,
        unit=found.unit,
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
