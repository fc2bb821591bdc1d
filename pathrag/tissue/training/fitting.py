"""The first stage of training: the network learns the kinds of tissue from composed scenes."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from pathrag.tissue.kinds import DEFAULT_CLASSES, KINDS, label_of
from pathrag.tissue.network import TissueNet
from pathrag.tissue.training.scenes import SceneMaker

_log = logging.getLogger(__name__)
_SCENES_A_STEP, _PATCH_PX, _SAVE_EVERY = 4, 112, 250
_SMOOTHING = 0.02


def allowed(labels: Tensor, groups: Iterable[Iterable[str]]) -> Tensor:
    """Which of these groups of kinds each label allows, as a last axis of booleans."""
    return (labels[..., None] & torch.tensor([label_of("|".join(g)) for g in groups])) > 0


def set_loss(logits: Tensor, possible: Tensor) -> Tensor:
    """Cross-entropy for rows (N, K) whose answer is known only to be among the `possible` ones."""
    logs = logits.log_softmax(dim=1)
    loss = -logs.masked_fill(~possible, -1e4).logsumexp(dim=1)
    return (loss * (1 - _SMOOTHING) - logs.mean(dim=1) * _SMOOTHING).mean()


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
        optimiser, [1e-3, 3e-3], total_steps=steps, pct_start=0.08, cycle_momentum=False
    )
    # A kind is right if it is allowed, and nearly right if another kind of its class is.
    own = [(kind,) for kind in KINDS]
    siblings = [kinds for kinds in DEFAULT_CLASSES.values() for _ in kinds]
    losses = []
    for step in range(1, steps + 1):
        pixels, cells = zip(*(scenes.scene(_PATCH_PX) for _ in range(_SCENES_A_STEP)), strict=True)
        labels = torch.from_numpy(np.stack(cells).astype(np.int64))
        hidden = network(torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).float())
        logits, labels = network.kinds(hidden).permute(0, 2, 3, 1)[labels > 0], labels[labels > 0]
        loss = 0.6 * set_loss(logits, allowed(labels, siblings))
        loss += 0.4 * set_loss(logits, allowed(labels, own))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % _SAVE_EVERY == 0 or step == steps:
            _log.info("Step %d of %d: loss %.3f", step, steps, np.mean(losses[-_SAVE_EVERY:]))
            save_file({n: v.contiguous() for n, v in network.state_dict().items()}, checkpoint)
    network.eval()
