"""The first stage of training: the network learns the kinds of tissue from composed scenes."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from pathrag.tissue.kinds import DEFAULT_CLASSES, KINDS, label_of
from pathrag.tissue.network import TissueNet
from pathrag.tissue.training.fields import Labels, Pixels
from pathrag.tissue.training.scenes import SceneMaker

_log = logging.getLogger(__name__)
_SCENES_A_STEP, _PATCH_PX, _SAVE_EVERY = 4, 112, 500
_NEW_PATCHES_A_STEP, _PATCHES_KEPT = 4, 4000
_SMOOTHING = 0.02


def allowed(labels: Tensor, groups: Iterable[Iterable[str]]) -> Tensor:
    """Which of these groups of kinds each label allows, as a last axis of booleans."""
    return (labels[..., None] & torch.tensor([label_of("|".join(g)) for g in groups])) > 0


def set_loss(logits: Tensor, possible: Tensor, weights: Tensor | float = 1) -> Tensor:
    """Cross-entropy for rows (N, K) whose answer is known only to be among the `possible` ones."""
    logs = logits.log_softmax(dim=1)
    loss = -logs.masked_fill(~possible, -1e4).logsumexp(dim=1)
    return ((loss * (1 - _SMOOTHING) - logs.mean(dim=1) * _SMOOTHING) * weights).mean()


def border_weights(labels: Tensor) -> Tensor:
    """For cells (N, H, W). Stroma counts for more the more epithelium is around it.

    Without this a network gives up thin bands of stroma, which are a small part of any scene.
    """
    epithelium = allowed(labels, [DEFAULT_CLASSES["Epithelium"]])[..., 0]
    around = functional.avg_pool2d(epithelium.float(), 5, 1, 2)
    return 1 + around * ~epithelium


def batches(scenes: SceneMaker) -> Iterator[tuple[Tensor, Tensor]]:
    """Pixels (N, 3, H, W) and the labels of their cells, without end.

    Composing a patch takes as long as learning from it, so each is shown about four times, turned
    and in other company.
    """
    rng = np.random.default_rng(0)
    kept = deque((scenes.composed(_PATCH_PX) for _ in range(64)), _PATCHES_KEPT)

    def again() -> tuple[Pixels, Labels]:
        (pixels, labels), (down, across) = kept[rng.integers(len(kept))], rng.choice([-1, 1], 2)
        if rng.random() < 0.5:
            pixels, labels = pixels.swapaxes(0, 1), labels.T
        return pixels[::down, ::across], labels[::down, ::across]

    while True:
        kept.extend(scenes.composed(_PATCH_PX) for _ in range(_NEW_PATCHES_A_STEP))
        made = [scenes.joined([again() for _ in range(4)]) for _ in range(_SCENES_A_STEP)]
        pixels, labels = (np.stack(part) for part in zip(*made, strict=True))
        planes = torch.from_numpy(np.ascontiguousarray(pixels)).permute(0, 3, 1, 2)
        yield planes.float(), torch.from_numpy(labels.astype(np.int64))


def fit_network(network: TissueNet, scenes: SceneMaker, steps: int, checkpoint: Path) -> None:
    """Trains `network` in place, and keeps its latest weights in `checkpoint`."""
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    network.stem.requires_grad_(False).eval()  # Its edge filters are good, and dear to train.
    pretrained = list(network.stages.parameters())
    new = [p for name, p in network.named_parameters() if not name.startswith(("stem", "stages"))]
    optimiser = torch.optim.AdamW(
        [{"params": pretrained}, {"params": new}], weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [2e-3, 3e-3], total_steps=steps, pct_start=0.05, cycle_momentum=False
    )
    # A kind is right if it is allowed, and nearly right if another kind of its class is.
    own = [(kind,) for kind in KINDS]
    siblings = [kinds for kinds in DEFAULT_CLASSES.values() for _ in kinds]
    losses = []
    for step, (pixels, labels) in zip(range(1, steps + 1), batches(scenes), strict=False):
        hidden = network(pixels)
        weights = border_weights(labels)[labels > 0]
        logits, labels = network.kinds(hidden).permute(0, 2, 3, 1)[labels > 0], labels[labels > 0]
        loss = 0.6 * set_loss(logits, allowed(labels, siblings), weights)
        loss += 0.4 * set_loss(logits, allowed(labels, own), weights)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % _SAVE_EVERY == 0 or step == steps:
            _log.info("Step %d of %d: loss %.3f", step, steps, np.mean(losses[-_SAVE_EVERY:]))
            save_file({n: v.contiguous() for n, v in network.state_dict().items()}, checkpoint)
    network.eval()
