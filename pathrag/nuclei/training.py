"""Train the nuclei network: `python -m pathrag.nuclei.training DATA -o nuclei.safetensors`."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pathrag.errors import WeightsError
from pathrag.nuclei.augmentation import training_batch
from pathrag.nuclei.dataset import Field, read_fields, read_stamps
from pathrag.nuclei.network import NucleiNet, Trained, load_network, save_network
from pathrag.nuclei.tuning import calibrate, tune_threshold, value_ranges

BATCH = 8
CHECKPOINT_EVERY = 1000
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


def train(
    folder: Path,
    output: Path,
    steps: int,
    seed: int = 0,
    bfloat16: bool = False,
    refit: Path | None = None,
    outlines: Path | None = None,
) -> None:
    """Fit on `folder`'s train split and write `output`. A stopped run resumes from beside it.

    With `refit`, go on from those weights, and learn from the tuning patients too. The threshold
    is then chosen first, while they are still unseen. `outlines` is a set of nuclei to paint with.
    """
    torch.manual_seed(seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    fitting, tuning = read_fields(folder, "fit"), read_fields(folder, "tune")
    everyone, stamps = fitting + tuning, read_stamps(outlines) if outlines else []
    network = load_network(refit, frozen=False).network if refit else _untrained()
    settled = _report("start", network, tuning) if refit else None
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    decay = 1 - min(0.5, 30 / steps)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.08, fused=True)
    rate = 2e-3 if refit else 4e-3
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.06)
    parts = {"network": network, "average": average, "optimiser": optimiser, "schedule": schedule}
    checkpoint = output.with_suffix(".resume")
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)  # type: ignore[attr-defined]
    result = average.module
    assert isinstance(result, NucleiNet)
    for step in range(schedule.last_epoch + 1, steps + 1):
        rng = np.random.default_rng([seed, step])
        images, targets = training_batch(everyone if refit else fitting, BATCH, rng, stamps)
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            maps = network(images.to(device))
        loss = loss_of(maps.float(), targets.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        average.update_parameters(network)
        if step % CHECKPOINT_EVERY == 0:
            states = {name: part.state_dict() for name, part in parts.items()}  # type: ignore[attr-defined]
            torch.save(states, output.with_suffix(".partial"))
            output.with_suffix(".partial").replace(checkpoint)
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    threshold = settled or _report("end", result, tuning)
    calibrate(result, everyone, threshold)
    save_network(Trained(result, threshold, value_ranges(result, fitting)), output)
    checkpoint.unlink(missing_ok=True)


def _untrained() -> NucleiNet:
    network = NucleiNet()
    torch.nn.init.constant_(network.head.get_parameter("bias")[:1], -3.0)  # centres are rare
    return network


def _report(moment: str, network: NucleiNet, tuning: list[Field]) -> float:
    """Print the scores on the tuning patients, and return the threshold."""
    threshold, detection, by_class = tune_threshold(network, tuning)
    print(
        f"At the {moment}, on tuning patients: detection F1 {detection:.3f} and mean class F1 "
        f"{by_class:.3f} at threshold {threshold:.2f}",
        flush=True,
    )
    return threshold


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the nuclei network on labelled points.")
    parser.add_argument("data", type=Path, help="folder with index.csv, nuclei.csv and images/")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=20000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bfloat16", action="store_true", help="faster where the CPU has it")
    parser.add_argument("--refit", type=Path, help="go on from these weights, with all patients")
    parser.add_argument("--outlines", type=Path, help="a set with instances/, to paint nuclei from")
    args = parser.parse_args()
    for folder in filter(None, (args.data, args.outlines)):
        if not (folder / "index.csv").is_file():
            parser.error(f"{folder} has no index.csv; give the folder of a labelled set")
    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
        train(
            args.data, args.output, args.steps, args.seed, args.bfloat16, args.refit, args.outlines
        )
    except (OSError, WeightsError) as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
