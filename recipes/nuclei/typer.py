"""Fits the typer, on typed nuclei that the network never saw."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pathrag.nuclei import DETECTOR_MPP
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.table import Floats
from pathrag.nuclei.typer import INPUTS, Typer, typer_inputs
from pathrag.tissue import CELL_UM, TISSUE_MPP
from pathrag.tissue.extractor import TissueExtractor
from plugin_server.models.registry import shipped_tissue_model
from plugin_server.study.cell_types import typing_tissues
from recipes.nuclei.dataset import LYMPHOCYTE, MAYBE_NONE, UNTYPED, NucleiField

_MATCH_PX = 3 / DETECTOR_MPP
_MIRRORED_CELLS = 8
_PENALTY, _BALANCE = 3e-4, 0.4


def typed_examples(weights: Path, fields: list[NucleiField]) -> tuple[Floats, NDArray[np.intp]]:
    """The typer's inputs and the label of each typed nucleus that the network finds."""
    detector, extractor, mapper = NucleiDetector(weights), TissueExtractor(), shipped_tissue_model()
    inputs, labels, rim = [], [], _MIRRORED_CELLS
    for field in (field for field in fields if len(field.xy_px)):
        found = detector.detect(np.asarray(field.image))
        small = np.asarray(field.image.reduce(round(TISSUE_MPP / DETECTOR_MPP)))
        margins = [(round(rim * CELL_UM / TISSUE_MPP),) * 2] * 2 + [(0, 0)]
        [features] = extractor.features_batch([np.pad(small, margins, "symmetric")])
        tissues = typing_tissues(mapper.card)[mapper.model.classify(features)[0]]
        cells = tuple((found.xy_um[:, ::-1] // CELL_UM).astype(np.intp).T + rim)
        distances, nearest = KDTree(field.xy_px).query(found.xy_um / DETECTOR_MPP)
        own = field.classes[nearest]
        typed = (distances <= _MATCH_PX) & (own != UNTYPED) & (own != MAYBE_NONE)
        inputs.append(typer_inputs(found.probabilities, tissues, cells)[typed])
        labels.append(own[typed])
    return np.concatenate(inputs), np.concatenate(labels)


def fit_typer(sets: list[tuple[Floats, NDArray[np.intp]]]) -> Typer:
    """Each set of `typed_examples` weighs the same. It starts from the network's own opinion."""
    start = torch.eye(INPUTS, 4)
    change = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        total = _PENALTY * (change[4:].square().sum() + 30 * change[:4].square().sum())
        for inputs, labels in sets:
            logs = (torch.from_numpy(inputs) @ (start + change)).log_softmax(dim=1)
            barred = torch.from_numpy(labels[:, None] >> np.arange(4) & 1 == 0)
            weights = torch.from_numpy(_weights(inputs, labels)) / len(sets)
            total = total - logs.masked_fill(barred, -torch.inf).logsumexp(1) @ weights
        total.backward()
        return total

    optimiser.step(loss)
    return Typer((start + change).detach().numpy())


def _weights(inputs: Floats, labels: NDArray[np.intp]) -> Floats:
    """Lymphocytes within epithelium are few, but must not be typed away for that."""
    in_epithelium = inputs[:, 4] == 1
    rare = in_epithelium & (labels == LYMPHOCYTE)
    weights = np.where(rare, (in_epithelium.sum() / max(rare.sum(), 1)) ** _BALANCE, 1)
    return np.asarray(weights / weights.sum(), np.float32)


def abstention_table(typer: Typer, inputs: Floats, labels: NDArray[np.intp]) -> str:
    """Right, Unknown and wrong as the least probability moves."""
    probabilities, lines = typer.probabilities(inputs), []
    right = labels >> probabilities.argmax(axis=1) & 1 == 1
    for least in (0, 0.4, 0.5, 0.6, 0.7, 0.8):
        said = probabilities.max(axis=1) >= least
        shares = (said & right).mean(), (~said).mean(), (said & ~right).mean()
        lines.append(f"| {least} | " + " | ".join(f"{share:.1%}" for share in shares) + " |")
    within, called = inputs[:, 4] == 1, probabilities[:, 1] >= 0.5
    true, false = (
        called[within & (labels == LYMPHOCYTE)],
        called[within & (labels & LYMPHOCYTE == 0)],
    )
    lines.append(
        f"In epithelium, {true.sum()} of {len(true)} lymphocytes are called so, "
        f"and {false.sum()} of {len(false)} other nuclei."
    )
    return "\n".join(lines)
