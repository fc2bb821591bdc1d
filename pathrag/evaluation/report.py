"""The paper's tables, with precision and length beside the recall that rewards their lack."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pathrag.evaluation.datasets import QuestionExample
from pathrag.evaluation.journal import Journal, Row
from pathrag.evaluation.scores import paired_bootstrap, score

_GROUPS = ("Other", "H&E", "All")


def report(examples: Sequence[QuestionExample], variants: Sequence[str], journal: Journal) -> str:
    """Markdown, over the questions that every variant has answered."""
    keys = [(example.image, example.question, example.reference) for example in examples]
    keys = [key for key in keys if all((name, *key) in journal.rows for name in variants)]
    if not keys:
        return "No question has been answered by every variant."
    rows = {name: [journal.rows[name, *key] for key in keys] for name in variants}
    he = np.array([row.he for row in rows[variants[0]]])
    groups = [~he, he, np.ones_like(he)]
    figures = {name: np.array(list(map(_figures, rows[name]))) for name in variants}

    counts = ", ".join(f"{g.sum():,} {name}" for name, g in zip(_GROUPS[:2], groups, strict=False))
    parts = [f"{len(keys):,} of {len(examples):,} questions ({counts})."]
    head = [f"{what}, {group}" for what in ("Recall", "Precision", "Words") for group in _GROUPS]
    body = [
        [name, *(_mean(column[group]) for column in table.T for group in groups)]
        for name, table in figures.items()
    ]
    parts.append(_table(["Variant", *head], body))
    differences = [
        [name, control, *(_interval((figures[name] - figures[control])[g, 0]) for g in groups[1:])]
        for name in variants
        for control in _controls(name)
        if control in figures
    ]
    if differences:
        parts.append("Gain in recall, with its 95% interval (paired bootstrap, 10,000 draws):")
        parts.append(_table(["Variant", "Over", *_GROUPS[1:]], differences))
    parts.append("Recall and precision are in percent. This recall rises with length and repeats.")
    return "\n\n".join(parts)


def _figures(row: Row) -> tuple[float, float, int]:
    recall, precision, _ = score(row.prediction, row.reference)
    return 100 * recall, 100 * precision, len(row.prediction.split())


def _controls(name: str) -> list[str]:
    """No patches, then each simpler way of choosing as many."""
    mode, retrieval, *count = name.split(":")
    order = ["none", "random", "grid", "question"]
    plain = "answer" if mode == "concatenate" else mode
    return [
        f"{plain}:none" if other == "none" else f"{mode}:{other}:{count[0]}"
        for other in order[: order.index(retrieval)]
    ]


def _mean(values: NDArray[np.floating]) -> str:
    return f"{values.mean():.1f}" if len(values) else "-"


def _interval(differences: NDArray[np.floating]) -> str:
    if not len(differences):
        return "-"
    mean, low, high = paired_bootstrap(differences)
    return f"{mean:+.1f} [{low:+.1f}, {high:+.1f}]"


def _table(head: list[str], body: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
    lines = [head, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
