"""Train the nuclei model: `python -m recipes.nuclei -o general-3.safetensors`.

It learns from the typed points of `brca_m2c` and `nucls`, the outlines of `nuinsseg`, `tnbc` and
`dsb2018_colour`, the single cells in `labels/`, and squares around the tissue marks, whose nuclei
it labels itself before each round. After a later round, the weights are blended part of the way
back to the round before. A stopped run resumes.

Some atlas cases and a sixth of the patients of three sets are kept back, and set the threshold of
detection. The network that training starts from had seen those patients.
"""

import argparse
import copy
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from pathrag.errors import WeightsError
from pathrag.nuclei import SHIPPED_MODELS
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.network import NucleiNet, Trained, load_network, save_network
from recipes.nuclei.atlas import KEPT_BACK_CASES, MarkedSquare, marked_squares, typed_fields
from recipes.nuclei.dataset import NucleiField, Stamp, read_fields, read_stamps
from recipes.nuclei.fitting import blend, fit
from recipes.nuclei.tuning import tune_threshold, value_ranges
from recipes.nuclei.typer import make_typer
from recipes.nuclei.weak_labels import FAINTEST, labelled_by, typed_by_organ
from recipes.tissue.look import add_folders
from recipes.tissue.sources import Sources

CELLS, SQUARES = "typed cells", "marked tissue"
SHARES = {
    "brca_m2c": 0.27,
    "nuinsseg": 0.13,
    "tnbc": 0.06,
    "nucls": 0.02,
    "dsb2018_colour": 0.01,
    CELLS: 0.2,
    SQUARES: 0.31,
}
"""The share of crops that each source gives."""
START = SHIPPED_MODELS["general-2"]
_EMPHASIS = {"blood": 3, "squamous": 1.5, "parenchyma": 1.5}
_TUNED_ON = "brca_m2c", "nuinsseg", "tnbc"
Sets = dict[str, list[NucleiField]]


def read_sets(sources: Sources) -> tuple[Sets, Sets]:
    """The fields to fit, and those of the patients and cases that are kept back."""
    fitting, kept_back = {}, {}
    for name in SHARES.keys() - {CELLS, SQUARES}:
        part = "fit" if name in _TUNED_ON else "train"
        fitting[name] = [*map(typed_by_organ, read_fields(sources.data / name, part))]
    for name in _TUNED_ON:
        kept_back[name] = read_fields(sources.data / name, "tune")
    cells = typed_fields(sources)
    fitting[CELLS] = [field for field in cells if field.case not in KEPT_BACK_CASES]
    kept_back[CELLS] = [field for field in cells if field.case in KEPT_BACK_CASES]
    return dict(sorted(fitting.items())), kept_back


def train(
    fitting: Sets,
    kept_back: Sets,
    squares: list[MarkedSquare],
    stamps: Sequence[Stamp],
    rounds: Sequence[int],
    work: Path,
    output: Path,
) -> None:
    """Train `START` on for each round's steps. It labels the `squares` anew before each."""
    torch.manual_seed(0)
    trained = load_network(START, frozen=False)
    for number, steps in enumerate(rounds):
        save_network(trained._replace(threshold=FAINTEST), teacher := work / "teacher.safetensors")
        sets = fitting | {SQUARES: labelled_by(NucleiDetector(teacher), squares)}
        fields = [field for part in sets.values() for field in part]
        network = _with_other_class(trained.network)
        networks = nn.ModuleList([network, trained.contours])
        earlier, shares = copy.deepcopy(networks), _shares(sets)
        fit(networks, fields, shares, stamps, steps, work / f"round-{number}-{steps}.pt")
        if number:
            blend(networks, earlier, fields, shares)
        threshold, scores = tune_threshold(network, list(kept_back.values()))
        for name, score in zip(kept_back, scores, strict=True):
            print(f"{name}, kept back: detection F1 {score:.3f} at threshold {threshold:.2f}")
        trained = Trained(network, threshold, value_ranges(network, fields), trained.contours)
        save_network(trained, output)


def _with_other_class(network: NucleiNet) -> NucleiNet:
    wider, state = NucleiNet(), network.state_dict()
    for name, start in ("head.weight", 0), ("head.bias", -2):
        rows = torch.full_like(wider.state_dict()[name], start)
        rows[: len(state[name])] = state[name]
        state[name] = rows
    wider.load_state_dict(state)
    return wider


def _shares(sets: Sets) -> NDArray[np.float64]:
    """Of each field. Among the squares, a rare tissue gets more than its number."""
    shares = []
    for name, fields in sets.items():
        counts = Counter(field.kind for field in fields)
        own = np.array([max(counts[f.kind], 60) ** (-0.6 * (name == SQUARES)) for f in fields])
        own *= [_EMPHASIS.get(field.kind, 1) for field in fields]
        shares.append(own * SHARES[name] / own.sum())
    return np.asarray(np.concatenate(shares) / np.concatenate(shares).sum())


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(description="Train the nuclei model and its typer.")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--rounds", type=int, nargs="+", default=[3000, 24000], help="their steps")
    add_folders(parser)
    args = parser.parse_args()
    sources, work = Sources(args.data, args.clones), args.work / "nuclei"
    try:
        for folder in work, args.output.parent:
            folder.mkdir(parents=True, exist_ok=True)
        squares = [it for it in marked_squares(sources, work) if it.case not in KEPT_BACK_CASES]
        stamps = read_stamps(args.data / "dsb2018_colour")
        train(*read_sets(sources), squares, stamps, args.rounds, work, args.output)
        make_typer(args.output, sources, work)
    except (OSError, WeightsError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
