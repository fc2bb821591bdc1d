"""Train the nuclei model: `python -m recipes.nuclei DATA -o nuclei.safetensors`."""

import argparse
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pathrag.errors import WeightsError
from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS
from pathrag.nuclei.network import ContourHead, NucleiNet, Trained, load_network, save_network
from recipes.nuclei.augmentation import TrainingBatch, training_batch
from recipes.nuclei.dataset import UNTYPED, NucleiField, read_fields, read_stamps
from recipes.nuclei.tuning import calibrate, tune_threshold, value_ranges
from recipes.nuclei.weak_labels import typed_by_organ, typed_by_tissue

SHARES = {
    "brca_m2c": 0.42,
    "nuinsseg": 0.27,
    "tnbc": 0.12,
    "nucls": 0.04,
    "dsb2018_colour": 0.03,
    "kather2016": 0.12,
}
"""The share of crops that each set gives."""
LATE_SHARES = SHARES | {"brca_m2c": 0.9}
"""In the second half, the one large set that people typed counts about twice as much."""
_LATE_FROM = 0.5
BATCH = 10
CHECKPOINT_EVERY = 250
CLASS_WEIGHTS = (1.0, 1.4, 1.3)
_TUNED_ON = ("brca_m2c", "nuinsseg", "tnbc")
_KEPT_BACK_EVERY = 10


def loss_of(network: NucleiNet, contours: ContourHead, batch: TrainingBatch) -> Tensor:
    """Cross-entropy on the heat map; offsets, classes and rays count near centres only."""
    features = network.features(batch.images)
    maps, heat, labels = network.head(features), batch.maps[:, 0], batch.maps[:, 3].long()
    complete, near = batch.complete[:, None, None], heat * (heat > 0.2)
    centres = functional.binary_cross_entropy_with_logits(maps[:, 0], heat, complete)
    offsets = (maps[:, 1:3] - batch.maps[:, 1:3]).abs().sum(dim=1) * complete
    weights = torch.tensor(CLASS_WEIGHTS, device=maps.device)
    classes = functional.cross_entropy(
        maps[:, 3:], labels, weights, ignore_index=UNTYPED, reduction="none", label_smoothing=0.03
    )
    images, xy_px, drawn = (
        batch.contours[:, 0].long(),
        batch.contours[:, 1:3],
        batch.contours[:, 3:],
    )
    radii = contours(features.permute(0, 2, 3, 1), images, xy_px)
    overlap = torch.minimum(radii, drawn).square().sum(1) / torch.maximum(
        radii, drawn
    ).square().sum(1)
    at_centres = ((0.3 * offsets + 0.8 * classes) * near).sum() / (near.sum() + 1)
    loss: Tensor = 14 * centres + at_centres - overlap.log().sum() / (len(overlap) + 10)
    return loss


def train(
    data: Path, output: Path, steps: int, seed: int = 0, start: Path = SHIPPED_MODELS[DEFAULT_MODEL]
) -> None:
    """Go on from the weights `start` with the train splits of the sets in `data`; write `output`.

    Every tenth field is kept back to choose the threshold. A stopped run resumes from a file
    beside `output`.
    """
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    first = load_network(start, frozen=False)
    fitting, tuning = _read_sets(data, first.network)
    stamps = read_stamps(data / "dsb2018_colour") if "dsb2018_colour" in fitting else []
    fields = [field for part in fitting.values() for field in part]
    early, late = _probabilities(fitting, SHARES), _probabilities(fitting, LATE_SHARES)
    network, contours = first.network, first.contours
    both = nn.ModuleList([network, contours])
    both.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    decay = 1 - min(0.5, 30 / steps)
    average = AveragedModel(both, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    optimiser = torch.optim.AdamW(both.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1.6e-3, steps, pct_start=0.04)
    parts = {"both": both, "average": average, "optimiser": optimiser, "schedule": schedule}
    checkpoint = output.with_suffix(".resume")
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)  # type: ignore[attr-defined]
    for step in range(schedule.last_epoch + 1, steps + 1):
        rng = np.random.default_rng([seed, step])
        probabilities = late if step > _LATE_FROM * steps else early
        chosen = [fields[n] for n in rng.choice(len(fields), BATCH, p=probabilities)]
        batch = TrainingBatch(*(part.to(device) for part in training_batch(chosen, rng, stamps)))
        loss = loss_of(network, contours, batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        average.update_parameters(both)
        if step % CHECKPOINT_EVERY == 0:
            states = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
            torch.save(states, output.with_suffix(".partial"))
            output.with_suffix(".partial").replace(checkpoint)
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    both.load_state_dict(average.module.state_dict())
    threshold, scores = tune_threshold(network, list(tuning.values()))
    for name, score in zip(tuning, scores, strict=True):
        print(f"{name}, fields kept back: detection F1 {score:.3f} at threshold {threshold:.2f}")
    calibrate(network, fitting["brca_m2c"], threshold)
    save_network(Trained(network, threshold, value_ranges(network, fields), contours), output)
    checkpoint.unlink(missing_ok=True)


def _probabilities(
    sets: dict[str, list[NucleiField]], shares: dict[str, float]
) -> NDArray[np.float64]:
    weights = np.concatenate([np.full(len(s), shares[name] / len(s)) for name, s in sets.items()])
    return np.asarray(weights / weights.sum())


def _read_sets(
    data: Path, network: NucleiNet
) -> tuple[dict[str, list[NucleiField]], dict[str, list[NucleiField]]]:
    """The fields to fit and the fields to tune on, for each set that is present."""
    fitting, tuning = {}, {}
    for name in (name for name in SHARES if (data / name / "index.csv").is_file()):
        fields = [typed_by_organ(field) for field in read_fields(data / name, "train")]
        if name in _TUNED_ON:
            tuning[name] = fields[::_KEPT_BACK_EVERY]
            del fields[::_KEPT_BACK_EVERY]
        fitting[name] = typed_by_tissue(fields, network) if name == "kather2016" else fields
        print(f"{name}: {len(fitting[name])} fields", flush=True)
    return fitting, tuning


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(description="Train the nuclei model on points and outlines.")
    parser.add_argument("data", type=Path, help=f"folder of the sets {', '.join(SHARES)}")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=12000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--start",
        type=Path,
        default=SHIPPED_MODELS[DEFAULT_MODEL],
        help="default: the shipped weights",
    )
    args = parser.parse_args()
    if not (args.data / "brca_m2c" / "index.csv").is_file():
        parser.error(f"{args.data} has no brca_m2c/index.csv; give the folder that holds the sets")
    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        train(args.data, args.output, args.steps, args.seed, args.start)
    except (OSError, WeightsError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
