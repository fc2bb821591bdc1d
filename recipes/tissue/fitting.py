"""The first stage of training: the members of the network learn the kinds of tissue."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from recipes.tissue.fields import Labels, Pixels
from recipes.tissue.kinds import DEFAULT_CLASSES, KINDS, label_of
from recipes.tissue.muon import Muon
from recipes.tissue.network import HIDDEN_WIDTH, Member, normalised
from recipes.tissue.patches import PatchMaker, joined
from recipes.tissue.trunks import Trunk

_log = logging.getLogger(__name__)
_SCENES_A_STEP, _PATCH_PX, _SAVE_EVERY = 6, 112, 250
_PATCHES_KEPT = 2000
_SMOOTHING, _WEIGHT_DECAY = 0.02, 0.05
_FALLING_SHARE = 0.8


class KindNet(nn.Module):
    """A member, with the layer that names kinds during its training."""

    def __init__(self, trunk: Trunk) -> None:
        super().__init__()
        self.member = Member(trunk)
        self.kinds = nn.Conv2d(HIDDEN_WIDTH, len(KINDS), 1)

    def forward(self, rgb: Tensor) -> Tensor:
        """Logits (N, H/8, W/8, kinds) for bytes (N, H, W, 3)."""
        return torch.as_tensor(self.kinds(self.member(normalised(rgb))[0])).permute(0, 2, 3, 1)


def allowed(labels: Tensor, groups: Iterable[Iterable[str]]) -> Tensor:
    """Which of these groups of kinds each label allows, as a last axis of booleans."""
    return (labels[..., None] & torch.tensor([label_of("|".join(g)) for g in groups])) > 0


def set_loss(logits: Tensor, possible: Tensor) -> Tensor:
    """Cross-entropy of each row (N, K), whose answer is known only to be a `possible` one."""
    logs = logits.log_softmax(dim=1)
    loss = -logs.masked_fill(~possible, -1e4).logsumexp(dim=1)
    return loss * (1 - _SMOOTHING) - logs.mean(dim=1) * _SMOOTHING


def cell_weights(labels: Tensor, patch_cells: int) -> Tensor:
    """For cells (N, H, W). A label counts for more the less of its patch it covers.

    Without this a network gives up thin bands of stroma, ridges and small vessels.
    """
    count, height, width = labels.shape
    rows, columns = (torch.arange(side) // patch_cells for side in (height, width))
    patches = (torch.arange(count)[:, None, None] * height + rows[:, None]) * width + columns
    _, which, sizes = (patches << len(KINDS) | labels).unique(False, True, True)
    return torch.rsqrt(sizes[which] + patch_cells**2 / 16) * (labels > 0)


def batches(patches: PatchMaker, scenes: int = _SCENES_A_STEP) -> Iterator[tuple[Tensor, Tensor]]:
    """Bytes (N, H, W, 3) and the labels of their cells, without end.

    A patch is dear to make, so it is shown once more, later, turned and in other company.
    """
    shown: deque[tuple[Pixels, Labels]] = deque()

    def scene() -> tuple[Pixels, Labels]:
        new = [patches.patch(_PATCH_PX) for _ in range(2 if len(shown) > _PATCHES_KEPT else 4)]
        again = [shown.popleft() for _ in range(4 - len(new))]
        shown.extend(new)
        return joined([*new, *((np.rot90(pixels), np.rot90(labels)) for pixels, labels in again)])

    while True:
        pixels, labels = zip(*(scene() for _ in range(scenes)), strict=True)
        yield torch.from_numpy(np.stack(pixels)), torch.from_numpy(np.stack(labels)).long()


def fit(
    members: Mapping[str, KindNet], patches: PatchMaker, steps: int, rate: float, checkpoint: Path
) -> None:
    """Trains the members in place, each on its own loss, as the learning rate falls to zero."""
    networks = nn.ModuleDict(members)
    networks.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    for network in members.values():
        network.member.trunk.stem.requires_grad_(False).eval()  # Its filters are good, and dear.
    trained = {name: each for name, each in networks.named_parameters() if each.requires_grad}
    mixing = [trained.pop(n) for n, it in list(trained.items()) if it.ndim == 4 and "member." in n]
    others = torch.optim.AdamW(trained.values(), weight_decay=0, fused=True)
    optimisers, losses = (Muon(mixing, _WEIGHT_DECAY), others), []
    for step, (pixels, labels) in zip(range(1, steps + 1), batches(patches), strict=False):
        for group in (group for each in optimisers for group in each.param_groups):
            group["lr"] = rate * min(step / 50, 1, (1 - step / steps) / _FALLING_SHARE)
        networks.zero_grad()
        for network in members.values():
            with fastest_floats():
                logits = network(pixels)
            loss = _kind_loss(logits.float(), labels)
            loss.backward()
            losses.append(loss.item())
        with fastest_floats():
            for optimiser in optimisers:
                optimiser.step()
        if step % _SAVE_EVERY == 0 or step == steps:
            _log.info("Step %d of %d: loss %.3f", step, steps, np.mean(losses))
            save_file({n: v.contiguous() for n, v in networks.state_dict().items()}, checkpoint)
            losses.clear()
    networks.eval()


def fastest_floats() -> torch.autocast:
    """Computes in bfloat16 on a processor that has instructions for it."""
    return torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported())


def _kind_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """A kind is right if it is allowed, and nearly right if another kind of its class is."""
    known = labels > 0
    weights = cell_weights(labels, labels.shape[1] // 2)[known]
    logits, labels = logits[known], labels[known]
    siblings = [kinds for kinds in DEFAULT_CLASSES.values() for _ in kinds]
    each = 0.7 * set_loss(logits, allowed(labels, siblings))
    each += 0.3 * set_loss(logits, allowed(labels, [(kind,) for kind in KINDS]))
    return each @ weights / weights.sum()
