"""A loaded network of any kind: image and expression in, box out."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pknet.boxes import iou, to_corners
from pknet.card import Card
from pknet.cell_maps import FIELD_CELLS, MARGIN_CELLS, CellMaps
from pknet.checkpoint import read_network, read_released
from pknet.errors import DataError
from pknet.networks.layers import TextFeatures
from pknet.networks.paper import PKNet
from pknet.networks.regions import describe
from pknet.networks.released import ReleasedNet
from pknet.networks.structures import planes_of, resized
from pknet.pictures import as_rgb
from pknet.prompt import GroundingPrompt, Sentences, make_prompt
from pknet.result import Box, Grounding, Located

_SHIFTS = (1, 1), (-1, -1)
_SHIFT_SHARE = 1 / 8
_TOO_LONG = "The expression is too long for these weights, so its end was not read."


def load_model(card: Card, device: str = "cpu") -> "Model":
    """Load the weights that a card describes."""
    if not card.released:
        return Model(card, read_network(card), device)
    network, notes = read_released(card.path)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return Model(card, network, device, notes)


class Model:
    """PKNet, ready for use. `pknet.load` makes one."""

    def __init__(
        self,
        card: Card,
        network: PKNet | ReleasedNet,
        device: str = "cpu",
        notes: tuple[str, ...] = (),
    ) -> None:
        self._card, self._device, self._notes = card, device, notes
        self._network = network.to(device).eval()

    @property
    def name(self) -> str:
        """The kind of weights and the start of their SHA-256."""
        return self._card.name

    def ground(
        self,
        image: Image.Image,
        expression: str,
        knowledge: Sentences | None = None,
        *,
        mpp: float | None = None,
    ) -> Grounding:
        """Return the box in `image` that best fits `expression`, and how sure that is.

        `knowledge` is sentences on how the expression's terms look; by default the glossary
        gives them. `mpp` is the image's µm per pixel. Small networks assume 0.5 without it,
        and the others scale every image to one size.
        """
        if mpp is not None and not 0 < mpp < math.inf:
            raise DataError(f"mpp must be a positive number of µm per pixel, not {mpp}.")
        image, stages = as_rgb(image), Stages(self)
        prompt = stages.as_read(make_prompt(self._card, expression, knowledge))
        text = stages.encode_text(prompt)
        (found,) = stages.locate(stages.encode_images([image], mpp), text, [image.size])
        score = found.presence
        if score is None:
            score = _steadiness(stages, image, text, found.box_xyxy)
        present = score >= self._card.config.threshold
        used = tuple(filter(None, prompt.knowledge))
        return Grounding(found.box_xyxy, score, present, used, notes=prompt.notes)


class Stages:
    """A model's image-only, text-only and joint stages, for callers that batch and cache."""

    def __init__(self, model: Model) -> None:
        self.card, self._notes = model._card, model._notes
        self._network, self._device = model._network, model._device
        self.feature_shape = self._network.visual.shape
        """Of one image's result from `encode_images`."""

    def as_read(self, prompt: GroundingPrompt) -> GroundingPrompt:
        """The prompt without the knowledge for which there is no room, and with any warnings."""
        whole, count = self._network.language.reach(prompt.expression, prompt.knowledge)
        notes = *self._notes, *prompt.notes, *(() if whole else (_TOO_LONG,))
        return replace(prompt, knowledge=prompt.knowledge[:count], notes=notes)

    @torch.inference_mode()
    def encode_images(self, images: Sequence[Image.Image], mpp: float | None = None) -> Tensor:
        """Return the visual tokens (N, tokens, width) of RGB images."""
        visual = self._network.visual
        return visual.forward(visual.backbone.prepare(images, mpp).to(self._device))

    @torch.inference_mode()
    def match_maps(self, maps: CellMaps, text: TextFeatures) -> Tensor:
        """A region network's match and presence, (2, rows, columns), for the cells within a margin.

        `maps` must be a whole number of fields wide and high, and `MARGIN_CELLS` more on each side.
        """
        side, inner = FIELD_CELLS, slice(MARGIN_CELLS, -MARGIN_CELLS)
        fields = describe(maps)[:, inner, inner].unfold(1, side, side).unfold(2, side, side)
        down, across = fields.shape[1:3]
        visual = self._network.visual.forward(fields.flatten(1, 2).transpose(0, 1).to(self._device))
        _, presence, match, _ = self._network.fuse(visual, text.repeated(len(visual)), False)
        assert presence is not None and match is not None
        both = torch.stack([match, presence[:, None, None].expand_as(match)]).sigmoid()
        rows: Tensor = both.unflatten(1, (down, across)).transpose(2, 3)
        return rows.reshape(2, down * side, -1).cpu()

    @torch.inference_mode()
    def match_fields(self, features: np.ndarray, text: TextFeatures) -> Tensor:
        """Match and presence (N, 2, rows, columns), for tissue features (N, rows, columns, ...)."""
        assert isinstance(self._network, PKNet)
        visual = self._network.visual.forward(planes_of(features).to(self._device))
        both = self._network.match_and_presence(visual, text.repeated(len(visual)))
        return resized(both, features.shape[1:3]).sigmoid().cpu()

    @torch.inference_mode()
    def encode_text(self, prompt: GroundingPrompt) -> TextFeatures:
        return self._network.language.forward([prompt.expression], [prompt.knowledge])

    @torch.inference_mode()
    def locate(
        self,
        visual: Tensor,
        text: TextFeatures,
        sizes: Sequence[tuple[int, int]],
        hedge: bool = True,
    ) -> list[Located]:
        """Pair one text with the tokens of N images, whose widths and heights are `sizes`."""
        visual = visual.to(self._device, torch.float32)
        boxes, presence, maps, _ = self._network.fuse(visual, text.repeated(len(visual)), hedge)
        views = torch.tensor([self._network.visual.backbone.view(size) for size in sizes])
        corners = to_corners(boxes.cpu()) * views[:, 2:].repeat(1, 2) + views[:, :2].repeat(1, 2)
        corners = corners.clamp(min=0).minimum(torch.tensor(sizes).repeat(1, 2))
        nothing = [None] * len(sizes)
        scores = nothing if presence is None else presence.sigmoid().tolist()
        matches = nothing if maps is None else list(maps.sigmoid().cpu().numpy())
        return [
            Located(tuple(box), score, match)
            for box, score, match in zip(corners.tolist(), scores, matches, strict=True)
        ]


def _steadiness(stages: Stages, image: Image.Image, text: TextFeatures, box: Box) -> float:
    """How well the box follows the tissue when the image is shifted.

    1 if it moves with the tissue; 0 if it does no better than a box that ignores the image.
    """
    width, height = image.size
    step = round(width * _SHIFT_SHARE), round(height * _SHIFT_SHARE)
    shifts = [(x * step[0], y * step[1]) for x, y in _SHIFTS]
    images = [image.rotate(0, translate=shift, fillcolor="white") for shift in shifts]
    found = stages.locate(stages.encode_images(images), text, [image.size] * len(images))
    still = torch.tensor(box)
    moved = still + torch.tensor(shifts).repeat(1, 2)
    moved = moved.clamp(min=0).minimum(torch.tensor(image.size).repeat(2))
    agreement = iou(moved, torch.tensor([each.box_xyxy for each in found])).mean()
    chance = iou(moved, still).mean()
    return float(((agreement - chance) / (1 - chance).clamp(min=1e-6)).clamp(0, 1))
