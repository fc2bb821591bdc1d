"""An answer as QuPath annotations: one for the region, and one for each patch."""

import shapely

from pathrag.answering import Answer, Patch
from pathrag.measured import describe_counts
from pathrag.reasoning import credit
from plugin_server.annotations.features import Annotation
from plugin_server.api.features import Feature
from plugin_server.core.area import Area


def answer_feature(
    answer: Answer, question: str, area: Area, conversation: str, identity: tuple[str, ...]
) -> Feature:
    measured = answer.measured
    measurements = _counted(measured.counts)
    measurements |= {f"{name} per mm^2": value for name, value in measured.per_mm2.items()}
    if measured.area_mm2 is not None:
        measurements["Tissue mm^2"] = measured.area_mm2
    metadata = {
        "kind": "answer",
        "question": question,
        "answer": answer.text,
        "basis": answer.basis,
        "model": answer.model,
        "reasoner": answer.reasoner,
        "failures": "\n".join(answer.failures),
        "conversation": conversation,
    }
    description = f"Question: {question}\n\n{answer.text}"
    return Annotation(
        area.outline_px, question, "Answer", description, measurements, _given(metadata)
    ).feature(*identity, "answer")


def evidence_feature(patch: Patch, answer: Answer, question: str, answer_id: str) -> Feature:
    lines = [f"Patch [{patch.number}] for the question: {question}"]
    if patch.counts:
        lines.append(f"Measured: {describe_counts(patch.counts)}.")
    if patch.said and answer.model:
        lines.append(f"From {credit(answer.model, answer.medical)}:\n{patch.said}")
    if patch.failure:
        lines.append(f"No full reply: {patch.failure}")
    metadata = {
        "kind": "evidence",
        "question": question,
        "answer_id": answer_id,
        "said": patch.said,
        "model": patch.said and answer.model,
    }
    return Annotation(
        shapely.box(*patch.box),
        f"Patch [{patch.number}]",
        "Evidence",
        "\n\n".join(lines),
        {"Patch": patch.number, **_counted(patch.counts)},
        _given(metadata),
    ).feature(answer_id, "evidence")


def _counted(counts: dict[str, int]) -> dict[str, float]:
    named: dict[str, float] = {f"{name} nuclei": count for name, count in counts.items()}
    return {"Nuclei": sum(counts.values()), **named} if counts else {}


def _given(metadata: dict[str, str | None]) -> dict[str, str]:
    return {key: text for key, text in metadata.items() if text}
