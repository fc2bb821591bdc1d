"""Trains PKNet. Every text of a batch is tried on every field, so each box teaches many times."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from types import EllipsisType

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from pknet.networks.layers import TextFeatures
from pknet.networks.paper import PKNet
from pknet.networks.structures import StructureHead
from pknet.training.loss import box_loss, referent_loss
from pknet.training.recipe import Recipe
from recipes.pknet.batches import Batch, BatchMaker, Text, Verdict, knowledge_of
from recipes.pknet.subjects import subjects
from recipes.tissue.fitting import fastest_floats
from recipes.tissue.muon import Muon

_Cells = tuple[EllipsisType, slice, slice]
_log = logging.getLogger(__name__)
_RATE, _WEIGHT_DECAY, _REPORT_EVERY = 2e-3, 0.1, 250
_LEAST_MIXED = 32
"""Muon trains the layers with this many inputs and outputs, and AdamW the rest."""
_OWN_PAIRS, _OTHER_PAIRS = 18, 6
"""How many pairs of a text and a field go through the cross-modal module."""
_ANOTHER_OF_ITS_SUBJECT = 0.85
"""How well a description fits another thing of the same subject."""
_NUMBERS = {name: number for number, name in enumerate(subjects())}


def fit(network: PKNet, batches: BatchMaker, steps: int) -> None:
    """Trains in place whatever requires a gradient."""
    learning = [each for each in network.parameters() if each.requires_grad]
    mixing = [each for each in learning if each.ndim > 1 and min(each.shape[:2]) >= _LEAST_MIXED]
    others = [each for each in learning if not any(each is it for it in mixing)]
    optimisers = Muon(mixing, _WEIGHT_DECAY), torch.optim.AdamW(others, weight_decay=0, fused=True)
    network.train()
    recent = defaultdict(list)
    for step in range(1, steps + 1):
        with fastest_floats(), sdpa_kernel(SDPBackend.MATH):  # The others are slow in bfloat16.
            terms = _losses(network, batches.batch())
        network.zero_grad()
        torch.stack([*terms.values()]).sum().backward()
        torch.nn.utils.clip_grad_norm_(learning, 2.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _RATE * Recipe(cosine=True).rate_factor(
                step - 1, steps
            )
            optimiser.step()
        for name, term in terms.items():
            recent[name].append(term.item())
        if step % _REPORT_EVERY == 0:
            means = ", ".join(f"{name} {np.mean(values):.2f}" for name, values in recent.items())
            _log.info("Step %d of %d: %s", step, steps, means)
            recent.clear()
    network.eval()


def _losses(network: PKNet, batch: Batch) -> dict[str, Tensor]:
    head, texts = network.map_head, batch.texts
    assert isinstance(head, StructureHead)
    sizes = groupby(batch.planes, lambda planes: planes.shape)
    visual = torch.cat([network.visual(torch.stack([*alike])) for _, alike in sizes])
    read = network.language(
        [each.expression for each in texts], [knowledge_of(each.expression) for each in texts]
    )
    weights, bias = head.filters(head.phrase(read))
    embedded = head.embedded(*visual.tensor_split([network.config.width], 2))
    # Neighbouring cells teach much the same, so one in four is taken.
    down, across = torch.randint(2, (2,)).tolist()
    taken = np.s_[..., down::2, across::2]
    maps = torch.einsum("tc,fchw->tfhw", weights, embedded[taken]).float()
    maps = maps + bias[:, None, None, None]
    truth, sure = _truth_of_pairs(batch, taken)
    terms = _map_losses(maps, truth, sure)
    terms["likeness"] = _likeness_loss(maps, texts, taken)
    if verdicts := batch.verdicts:
        terms["verdicts"] = _verdict_loss(verdicts, weights, bias, embedded)

    is_there = (truth > 0.5).flatten(2).sum(2) > 1
    is_absent = truth.flatten(2).amax(2) < -0.5
    own = [(n, each.field) for n, each in enumerate(texts) if each.field is not None]
    own = [own[at] for at in torch.randperm(len(own))[:_OWN_PAIRS]]
    # The absent pairs are taken from those that look most present.
    doubts = maps.detach().flatten(2).amax(2) + 2 * torch.randn(truth.shape[:2])
    others = [
        scores.masked_fill(~among, -torch.inf).flatten().topk(min(count, int(among.sum()))).indices
        for scores, among, count in (
            (doubts, is_absent, _OTHER_PAIRS),
            (torch.rand(truth.shape[:2]), is_there, _OTHER_PAIRS // 3),
        )
    ]
    pairs = [*own, *((each.text, each.field) for each in verdicts)]
    pairs += [divmod(int(at), truth.shape[1]) for at in torch.cat(others)]
    rows, columns = torch.tensor(pairs).T
    found = network.fuse(
        visual.index_select(0, columns),
        TextFeatures(*(part.index_select(0, rows) for part in read)),
    )
    assert found.presence is not None and found.referent is not None
    present = (truth[rows, columns] > 0).flatten(1).any(1)
    present[: len(own)] = torch.tensor([texts[row].cells is not None for row, _ in own])
    terms["presence"] = cross_entropy(found.presence, present.float())
    boxes, cells = torch.zeros(len(pairs), 4), torch.zeros_like(found.referent)
    for place, text in enumerate(texts[row] for row, _ in own):
        if text.box is not None and text.cells is not None:
            boxes[place], cells[place] = text.box, text.cells
    terms["box"] = 0.2 * box_loss(found.boxes, boxes)
    terms["referent"] = 0.3 * referent_loss(found.referent, boxes, cells)
    return terms


def _truth_of_pairs(batch: Batch, taken: _Cells) -> tuple[Tensor, Tensor]:
    """(texts, fields, side, side) from -1 to 1, and (texts, fields, 1, 1): how well a text fits."""
    truths = torch.stack([each[taken] for each in batch.truths], 1)
    unknown = torch.zeros_like(truths[0])
    truth = torch.stack(
        [truths[_NUMBERS[each.subject.name]] if each.subject else unknown for each in batch.texts]
    )
    sure = torch.ones(*truth.shape[:2], 1, 1)
    for row, text in enumerate(batch.texts):
        if text.field is not None:
            sure[row], sure[row, text.field] = _ANOTHER_OF_ITS_SUBJECT, 1
            own = truth[row, text.field]
            own[:] = -1 if text.cells is None else own.where(text.cells[taken] < 0.5, 1)
            if text.subject and text.subject.plain and text.name != text.subject.name:
                others = torch.arange(truth.shape[1]) != text.field  # It may be of a narrower kind.
                truth[row, others] = truth[row, others].clamp(max=0.3)
    return truth, sure


def _map_losses(maps: Tensor, truth: Tensor, sure: Tensor) -> dict[str, Tensor]:
    positive, negative = truth.clamp(min=0), (-truth).clamp(min=0)
    # A small structure counts for nearly as much as a large one.
    emphasis = (50 / (positive.sum((2, 3), keepdim=True) + 2.5)).clamp(1, 6) * 1.7
    errors = cross_entropy(
        maps, (truth > 0) * sure, positive * emphasis + negative, reduction="none"
    )
    chance = maps.sigmoid()
    shared, wanted = (chance * positive).sum((2, 3)), positive.sum((2, 3))
    dice = 2 * shared / ((chance * truth.abs()).sum((2, 3)) + wanted + 0.25)
    worst = (softplus(maps) * negative).flatten(2).amax(2)  # One false spot is a false hit.
    return {
        "map": 9 * errors.mean(),
        "overlap": 2 * ((1 - dice) * (wanted > 0.5)).sum() / (wanted > 0.5).sum().clamp(min=1),
        "false spots": 0.7 * worst.mean(),
    }


def _verdict_loss(
    verdicts: Sequence[Verdict], weights: Tensor, bias: Tensor, embedded: Tensor
) -> Tensor:
    """Each judged hit counts as one, however small. As in a search, its better cells score it."""
    texts, fields = torch.tensor([(each.text, each.field) for each in verdicts]).T
    maps = torch.einsum("nc,nchw->nhw", weights[texts], embedded[fields]).float()
    scores = [own[it.cells].quantile(0.75) for own, it in zip(maps, verdicts, strict=True)]
    wanted = torch.tensor([0.97 if each.is_right else 0.02 for each in verdicts])
    return 1.5 * cross_entropy(torch.stack(scores) + bias[texts], wanted)


def _likeness_loss(maps: Tensor, texts: Sequence[Text], taken: _Cells) -> Tensor:
    """A description fits its own thing best, and then those of the same name."""
    rows = [
        number
        for number, each in enumerate(texts)
        if each.cells is not None and each.cells[taken].any()
    ]
    own = [texts[row] for row in rows]
    cells = torch.stack([each.cells[taken] for each in own if each.cells is not None])
    over = maps[rows][:, torch.tensor([each.field for each in own])]
    fits = torch.einsum("tnhw,nhw->tn", over, cells / cells.sum((1, 2), keepdim=True))
    alike = torch.tensor(
        [[(a.name == b.name) * 0.4 + (a.subject == b.subject) * 0.05 for b in own] for a in own]
    ) + torch.eye(len(own))
    return -(fits.log_softmax(1) * alike / alike.sum(1, keepdim=True)).sum(1).mean() * 0.5
