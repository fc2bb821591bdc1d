"""Labels for unlabelled tissue, from the members as they are so far and from each slide's marks.

The members name a place in its own stain, and are then taught that name in every other. A kind
that no mark of a slide names, such as a neoplasm, is ruled out there, which mends many errors.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from pathrag.tissue.constants import CELL_PX, TISSUE_MPP
from plugin_server.core.files import replacing
from recipes.tissue.fields import (
    FIELD_MPP,
    GUESSED,
    LabelledField,
    Labels,
    Pixels,
    unlabelled_field,
)
from recipes.tissue.fitting import KindNet, allowed, fastest_floats
from recipes.tissue.kinds import DEFAULT_CLASSES, KINDS, label_of
from recipes.tissue.sources import Sources

_VIEWS_A_CASE, _VIEW_UM = 12, 400
_ANYWHERE = label_of("glass|stroma|muscle|immune|blood|fat")
_NEVER_GUESSED = label_of("unreadable|artefact")
_EACH_KIND = [(kind,) for kind in KINDS]
_LEAST_SHARE, _LEAST_PROBABILITY = 0.7, 0.15
"""What a class needs: among the kinds that are possible there, and among all."""
_RARE, _LEAST_IF_RARE = label_of("necrosis|mucus|keratin|neural|bone"), 0.9
"""Patches of a rare kind are drawn often, and so would be any errors in it."""
_NOT_EXTENDED = "pcam", "kather2016", "brca_m2c", "rings"
"""Their tiles are too small or have one class, or their other labels are better."""
_SIDE_STEP_PX = 32


def read_unlabelled(
    sources: Sources, fields: Sequence[LabelledField], work: Path
) -> list[LabelledField]:
    """Random views of every training case, and the photographs that have no marks."""
    path = work / "unlabelled.pickle"
    if not path.exists():
        views = [f"oral/{name}" for name in list(sources.images("oral"))[::2]]
        for case in sources.cases:
            views += sources.random_views(case, _VIEWS_A_CASE, _VIEW_UM)
        with replacing(path) as file:
            pickle.dump([unlabelled_field(sources, view) for view in views], file)
    marked = {field.view for field in fields}
    return [field for field in pickle.loads(path.read_bytes()) if field.view not in marked]


def guessed_fields(
    members: Mapping[str, KindNet],
    fields: Sequence[LabelledField],
    unlabelled: Sequence[LabelledField],
) -> Iterator[LabelledField]:
    """Each field again, with one class wherever its labels and the members leave little doubt."""
    for member in members.values():
        member.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    on_slide: dict[str, int] = defaultdict(lambda: _ANYWHERE)
    readable: Counter[str] = Counter()
    for field in fields:
        on_slide[field.slide] |= int(np.bitwise_or.reduce(field.labels, axis=None))
        readable[field.slide] += -1 if (field.labels & label_of("unreadable")).any() else 1
    for field in (*fields, *unlabelled):
        if field.source not in _NOT_EXTENDED and readable[field.slide] > 0:
            possible = np.where(field.labels, field.labels, on_slide[field.slide] & ~_NEVER_GUESSED)
            labels = guess(_probabilities(members, field.pixels, possible.shape), possible)
            if labels.any():
                yield replace(field, source=field.source + GUESSED, labels=labels)


def guess(probabilities: Tensor, possible: Labels) -> Labels:
    """The likeliest class within each `possible` label, or 0, from (rows, columns, kinds)."""
    classes = torch.tensor([label_of("|".join(kinds)) for kinds in DEFAULT_CLASSES.values()])
    within = probabilities * allowed(torch.from_numpy(possible), _EACH_KIND)
    of_class = within @ allowed(classes, _EACH_KIND).float().T
    best, which = of_class.max(dim=-1)
    least = torch.where(classes[which] & _RARE > 0, _LEAST_IF_RARE, _LEAST_PROBABILITY)
    sure = (best > _LEAST_SHARE * of_class.sum(dim=-1)) & (best > least)
    return np.asarray((classes[which] * sure).numpy() & possible, np.int32)


@torch.no_grad()
def _probabilities(
    members: Mapping[str, KindNet], pixels: Pixels, shape: tuple[int, ...]
) -> Tensor:
    """(*`shape`, kinds): the members' mean, each with the field turned another way."""
    height, width = (
        round(side * FIELD_MPP / TISSUE_MPP / _SIDE_STEP_PX) * _SIDE_STEP_PX
        for side in pixels.shape[:2]
    )
    resized = Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC)
    rgb = torch.from_numpy(np.array(resized))[None]
    total = torch.zeros(1, len(KINDS), height // CELL_PX, width // CELL_PX)
    for turns, member in enumerate(members.values()):
        with fastest_floats():
            logits = member(rgb.rot90(turns, (1, 2)).contiguous())
        total += logits.float().softmax(dim=-1).rot90(-turns, (1, 2)).movedim(-1, 1)
    total = (total + functional.avg_pool2d(total, 3, 1, 1, count_include_pad=False)) / 2
    return functional.interpolate(total / len(members), shape, mode="bilinear")[0].movedim(0, -1)
