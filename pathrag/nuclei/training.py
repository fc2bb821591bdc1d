"""Train the nuclei network: `python -m pathrag.nuclei.training DATA -o nuclei.safetensors`."""

import argparse
import copy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pathrag.nuclei.augmentation import training_batch
from pathrag.nuclei.dataset import Field, read_fields
from pathrag.nuclei.network import SIDE_MULTIPLE, NucleiNet, for_inference, save_network
from pathrag.nuclei.peaks import find_peaks
from pathrag.nuclei.table import CLASSES, DETECTOR_MPP, Floats

BATCH = 8
CHECKPOINT_EVERY = 1000
MATCH_PX = 6 / DETECTOR_MPP
CLASS_WEIGHTS = (1.0, 1.4, 1.3)


def loss_of(maps: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy on the heat map, with offsets and classes counted near centres only."""
    heat = targets[:, 0]
    near = heat * (heat > 0.2)
    centres = functional.binary_cross_entropy_with_logits(maps[:, 0], heat)
    offsets = (maps[:, 1:3] - targets[:, 1:3]).abs().sum(dim=1)
    weights = torch.tensor(CLASS_WEIGHTS, device=maps.device)
    classes = functional.cross_entropy(
        maps[:, 3:], targets[:, 3].long(), weights, reduction="none", label_smoothing=0.03
    )
    return 12 * centres + ((0.3 * offsets + 0.7 * classes) * near).sum() / (near.sum() + 1)


def _matches(truth: Floats, found: Floats) -> int:
    near = csr_array(cdist(truth, found) <= MATCH_PX)
    return int((maximum_bipartite_matching(near) >= 0).sum()) if near.nnz else 0


def _maps(network: NucleiNet, fields: list[Field]) -> Iterator[Tensor]:
    network = for_inference(copy.deepcopy(network).cpu())
    for field in fields:
        padding = [(0, -side % SIDE_MULTIPLE) for side in field.image.size[::-1]]
        rgb = np.pad(np.asarray(field.image, np.float32), [*padding, (0, 0)], constant_values=243)
        yield network(torch.from_numpy(rgb).permute(2, 0, 1)[None])[0]


def calibrate(network: NucleiNet, fields: list[Field], threshold: float) -> None:
    """Shift the class logits until each class is called as often, in share, as it is labelled.

    The loss favours the rarer classes, which would otherwise be counted too high.
    """
    found = [find_peaks(maps, threshold).probabilities for maps in _maps(network, fields)]
    logits = np.log(np.concatenate(found) + 1e-9)

    def shares(classes: NDArray[np.intp]) -> NDArray[np.float64]:
        return (np.bincount(classes, minlength=len(CLASSES)) + 1) / (len(classes) + len(CLASSES))

    wanted, shift = shares(np.concatenate([field.classes for field in fields])), np.zeros(3)
    for _ in range(50):
        shift += np.log(wanted / shares((logits + shift).argmax(axis=1)))
    bias = network.head.get_parameter("bias").data
    bias[3:] += torch.from_numpy(shift).to(bias)


def tune_threshold(network: NucleiNet, fields: list[Field]) -> tuple[float, float, float]:
    """Return the threshold with the best detection F1, that F1, and its mean class F1."""
    thresholds = np.arange(0.14, 0.46, 0.02)
    tallies = np.zeros((len(thresholds), 1 + len(CLASSES), 2))
    for field, maps in zip(fields, _maps(network, fields), strict=True):
        for tally, threshold in zip(tallies, thresholds, strict=True):
            peaks = find_peaks(maps, threshold)
            called = peaks.probabilities.argmax(axis=1)
            pairs = [(field.xy_px, peaks.xy_px)] + [
                (field.xy_px[field.classes == label], peaks.xy_px[called == label])
                for label in range(len(CLASSES))
            ]
            tally += [(2 * _matches(*pair), len(pair[0]) + len(pair[1])) for pair in pairs]
    f1 = tallies[..., 0] / np.maximum(tallies[..., 1], 1)
    best = f1[:, 0].argmax()
    return float(thresholds[best]), float(f1[best, 0]), float(f1[best, 1:].mean())


def train(folder: Path, output: Path, steps: int, seed: int = 0, bfloat16: bool = False) -> None:
    """Fit on `folder`'s train split and write `output`. A stopped run resumes from beside it."""
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    fitting, tuning = read_fields(folder, "fit"), read_fields(folder, "tune")
    network = NucleiNet()
    torch.nn.init.constant_(network.head.get_parameter("bias")[:1], -3.0)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    decay = 1 - min(0.5, 30 / steps)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.08, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps, pct_start=0.06)
    parts = {"network": network, "average": average, "optimiser": optimiser, "schedule": schedule}
    checkpoint = output.with_suffix(".resume")
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)  # type: ignore[attr-defined]
    for step in range(schedule.last_epoch + 1, steps + 1):
        images, targets = training_batch(fitting, BATCH, np.random.default_rng([seed, step]))
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            maps = network(images.to(device))
        loss = loss_of(maps.float(), targets.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        average.update_parameters(network)
        if step % CHECKPOINT_EVERY == 0 or step == steps:
            assert isinstance(average.module, NucleiNet)
            if step == steps:
                calibrate(
                    average.module, fitting + tuning, tune_threshold(average.module, tuning)[0]
                )
            threshold, detection, by_class = tune_threshold(average.module, tuning)
            save_network(average.module, output, threshold)
            states = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
            torch.save(states, output.with_suffix(".partial"))
            output.with_suffix(".partial").replace(checkpoint)
            print(
                f"step {step}: loss {loss.item():.3f}; on tuning patients, detection F1 "
                f"{detection:.3f} and mean class F1 {by_class:.3f} at threshold {threshold:.2f}",
                flush=True,
            )
    checkpoint.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the nuclei network on labelled points.")
    parser.add_argument("data", type=Path, help="folder with index.csv, nuclei.csv and images/")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=12000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bfloat16", action="store_true", help="faster where the CPU has it")
    args = parser.parse_args()
    if not (args.data / "index.csv").is_file():
        parser.error(f"{args.data} has no index.csv; give the folder of a labelled set")
    train(args.data, args.output, args.steps, args.seed, args.bfloat16)


if __name__ == "__main__":
    main()
