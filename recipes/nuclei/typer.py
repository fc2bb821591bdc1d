"""Fit the typer again, for the shipped networks: `python -m recipes.nuclei.typer`.

The typer is a small perceptron that joins the network's probabilities with a nucleus's size, shape,
neighbours and tissue. It reads the shipped tissue map, so it must be fitted again when that
changes. It also sees epithelium shrunk and immune tissue enlarged, so size alone cannot decide.
"""

import argparse
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pathrag.errors import WeightsError
from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS
from pathrag.nuclei.table import CLASSES, Floats
from pathrag.nuclei.typer import OUTPUTS, Typer
from recipes.nuclei.atlas import KEPT_BACK_CASES, marked_squares, typed_fields
from recipes.nuclei.dataset import LYMPHOCYTE, read_fields
from recipes.nuclei.typer_examples import ExampleReader, Examples, resized, some_squares
from recipes.tissue.look import add_folders
from recipes.tissue.sources import Sources

SHARES = {
    "breast, kept back": 0.25,
    "breast": 0.2,
    "atlas cells, kept back": 0.2,
    "atlas cells": 0.15,
    "marked tissue, kept back": 0.08,
    "marked tissue": 0.07,
    "shrunk epithelium": 0.08,
    "enlarged immune cells": 0.05,
}
"""Of the examples that are drawn. Those kept back from the network show how it errs on new ones."""
_UNITS, _STEPS, _BATCH, _RATE, _DECAY = 32, 600, 1024, 0.01, 2e-3
_RARE_WEIGHT = 2
"""Lymphocytes within epithelium are few, but must not be typed away for that."""
_MOST_OF_A_CASE = 600
"""A case with more nuclei than this in a set weighs no more."""
_FOLDS = 3
Sets = Mapping[str, Examples]


def read_examples(weights: Path, sources: Sources, work: Path) -> Sets:
    """The sets that `SHARES` names."""
    reader, squares = ExampleReader(weights, sources), some_squares(marked_squares(sources, work))
    sets = {
        "breast, kept back": reader.of_fields(read_fields(sources.data / "brca_m2c", "tune")),
        "breast": reader.of_fields(read_fields(sources.data / "brca_m2c", "fit")),
        "shrunk epithelium": reader.of_squares(resized(squares, "epithelium", 11 / 16)),
        "enlarged immune cells": reader.of_squares(resized(squares, "immune", 11 / 8)[::2]),
    }
    cells, marked = reader.of_fields(typed_fields(sources)), reader.of_squares(squares)
    for name, examples in ("atlas cells", cells), ("marked tissue", marked):
        kept_back = np.isin(examples.cases, list(KEPT_BACK_CASES))
        sets |= {f"{name}, kept back": examples[kept_back], name: examples[~kept_back]}
    return sets


def fit_typer(sets: Sets) -> Typer:
    """It starts from the network's own opinion. A label may allow several classes."""
    every = Examples.joined(sets.values())
    shares = np.concatenate([SHARES[name] * _weights(examples) for name, examples in sets.items()])
    batches = np.random.default_rng(0).choice(len(shares), (_STEPS, _BATCH), p=shares / sum(shares))
    mean, spread, width = every.inputs.mean(0), every.inputs.std(0) + 0.01, every.inputs.shape[1]
    scaled, said = map(torch.tensor, ((every.inputs - mean) / spread, every.inputs[:, :OUTPUTS]))
    barred = torch.from_numpy(every.labels[:, None] >> np.arange(OUTPUTS) & 1 == 0)
    torch.manual_seed(0)
    hidden, output = nn.Linear(width, _UNITS), nn.Linear(width + _UNITS, OUTPUTS)
    nn.init.zeros_(output.weight)
    parameters = [*hidden.parameters(), *output.parameters()]
    optimiser = torch.optim.Adam(parameters, _RATE, weight_decay=_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for rows in torch.from_numpy(batches):
        logits = said[rows] + output(torch.hstack([scaled[rows], hidden(scaled[rows]).relu()]))
        optimiser.zero_grad()
        allowed = logits.log_softmax(dim=1).masked_fill(barred[rows], -torch.inf)
        (-allowed.logsumexp(dim=1).mean()).backward()
        optimiser.step()
        schedule.step()
    typer = Typer(_unscaled(hidden, mean, spread), _unscaled(output, mean, spread))
    typer.output[:OUTPUTS] += np.eye(OUTPUTS, dtype=np.float32)
    return typer


def _weights(examples: Examples) -> NDArray[np.float64]:
    _, case, counts = np.unique(examples.cases, return_inverse=True, return_counts=True)
    rare = examples.in_epithelium & (examples.labels == LYMPHOCYTE)
    weights = np.where(rare, _RARE_WEIGHT, 1) / np.maximum(counts[case], _MOST_OF_A_CASE)
    return np.asarray(weights / weights.sum())


def _unscaled(layer: nn.Linear, mean: Floats, spread: Floats) -> Floats:
    """A layer's weights and then its bias, for inputs as they come."""
    weights, width = layer.weight.detach().numpy().T.copy(), len(mean)
    weights[:width] /= spread[:, None]
    return np.vstack([weights, layer.bias.detach().numpy() - mean @ weights[:width]])


def left_out(sets: Sets) -> dict[str, Floats]:
    """Each example's probabilities, from a typer that saw nothing of its case."""
    folds = {
        name: np.array([zlib.crc32(case.encode()) % _FOLDS for case in examples.cases])
        for name, examples in sets.items()
    }
    found = {name: np.empty((len(own), len(CLASSES)), np.float32) for name, own in folds.items()}
    for fold in range(_FOLDS):
        typer = fit_typer({name: examples[folds[name] != fold] for name, examples in sets.items()})
        for name, examples in sets.items():
            out = folds[name] == fold
            found[name][out] = typer.probabilities(examples.inputs[out])
    return found


def abstention_table(probabilities: Floats, examples: Examples) -> str:
    """Right, Unknown and wrong as the least probability moves."""
    labels, lines = examples.labels, ["| Least | Right | Unknown | Wrong |"]
    right = labels >> probabilities.argmax(axis=1) & 1 == 1
    for least in (0, 0.5, 0.6, 0.7, 0.8):
        said = probabilities.max(axis=1) >= least
        shares = (said & right).mean(), (~said).mean(), (said & ~right).mean()
        lines.append(f"| {least} | " + " | ".join(f"{share:.1%}" for share in shares) + " |")
    called = probabilities[:, CLASSES.index("Lymphocyte")] >= 0.5
    true = called[examples.in_epithelium & (labels == LYMPHOCYTE)]
    false = called[examples.in_epithelium & (labels & LYMPHOCYTE == 0)]
    lines.append(
        f"In epithelium, {true.sum()} of {len(true)} lymphocytes are called so, "
        f"and {false.sum()} of {len(false)} other nuclei."
    )
    return "\n".join(lines)


def make_typer(weights: Path, sources: Sources, work: Path) -> None:
    """Write the typer beside the network's `weights`, and print its scores on cases left out."""
    sets = read_examples(weights, sources, work)
    fit_typer(sets).save(weights)
    found = left_out(sets)
    for name in "breast, kept back", "atlas cells, kept back", "atlas cells":
        print(f"{name}: {len(found[name])} nuclei\n{abstention_table(found[name], sets[name])}")


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(description="Fit the typer, and write it beside the network.")
    parser.add_argument("--weights", type=Path, default=SHIPPED_MODELS[DEFAULT_MODEL])
    add_folders(parser)
    args = parser.parse_args()
    try:
        (work := args.work / "nuclei").mkdir(parents=True, exist_ok=True)
        make_typer(args.weights, Sources(args.data, args.clones), work)
    except (OSError, WeightsError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
