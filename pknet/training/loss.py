"""5·L1 + 2·GIoU on the box, as in the paper, and cross-entropy on presence and maps."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from pknet.boxes import giou, to_centred, to_corners
from pknet.networks.layers import Prediction

L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0
_MAP_WEIGHT, _OVERLAP_WEIGHT = 30.0, 10.0


def losses(prediction: Prediction, boxes: Tensor, matches: Tensor) -> dict[str, Tensor]:
    """The weighted terms of the loss. `boxes` and `matches` are stacked from `Example`s."""
    present = (boxes[:, 2] > boxes[:, 0]).float()
    known = ~matches.isnan()
    matches = matches.nan_to_num()
    distance = (prediction.boxes - to_centred(boxes)).abs().sum(1)
    misfit = 1 - giou(to_corners(prediction.boxes), boxes)
    each = L1_WEIGHT * distance + GIOU_WEIGHT * misfit
    terms = {"box": (each * present).sum() / present.sum().clamp(min=1)}
    if prediction.presence is not None:
        # Nothing is absent from an image of which a part is unknown, or is thought to match.
        absent = (known & (matches < 0.5)).flatten(1).all(1)
        terms["presence"] = cross_entropy(prediction.presence, present, present.maximum(absent))
    if prediction.match is not None:
        errors = cross_entropy(prediction.match, matches, known.float(), reduction="none")
        terms["map"] = _MAP_WEIGHT * errors.mean()
        # Dice makes a small region count for as much as a large one.
        chance = prediction.match.sigmoid() * known
        dice = 2 * (chance * matches).sum((1, 2)) / ((chance + matches).sum((1, 2)) + 1)
        terms["map"] += _OVERLAP_WEIGHT * ((1 - dice) * present).mean()
    return terms
