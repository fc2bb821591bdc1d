"""The shipped network's own parts: a backbone that reads tissue features, and its map head.

Four numbers a box teach little, so the text also chooses a filter that maps where its subject lies.
The box is that of the region meant, corrected by the [REG] token.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pknet.cell_maps import FIELD_CELLS, image_reader
from pknet.config import Config
from pknet.networks.layers import Perceptron, TextFeatures, stacked
from pknet.networks.maps import Level

if TYPE_CHECKING:
    from PIL import Image

_FEATURE_ZERO, _FEATURE_SPREAD = 128, 3.0
_DROPOUT = 0.15
_RARE_LOGIT = -3.0
"""Where a map starts, since most text fits little of most fields."""


def planes_of(features: np.ndarray) -> Tensor:
    """What the backbone reads, for bytes (rows, columns, channels). The last plane is all ones."""
    planes = (torch.tensor(features).movedim(-1, -3).float() - _FEATURE_ZERO) / _FEATURE_SPREAD
    return functional.pad(planes, (0, 0, 0, 0, 0, 1), value=1.0)


def resized(planes: Tensor, size: Sequence[int]) -> Tensor:
    """Planes (N, channels, rows, columns) on another grid over the same field."""
    if planes.shape[2:] == tuple(size):
        return planes
    return functional.interpolate(planes, tuple(size), mode="bilinear")


class _Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.spread = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.mix = nn.Conv2d(width, width, 1)

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.mix.forward(self.spread(planes).relu_())


class FeatureBackbone(nn.Module):
    """Convolutions at 16 and 32 µm, whatever the size of the field."""

    width = 64

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, width = config, self.width
        self.fine = nn.Sequential(
            nn.Dropout2d(_DROPOUT),
            nn.Conv2d(config.feature_width, 2 * width, 1),
            nn.ReLU(True),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.Conv2d(2 * width, width, 1),
            _Residual(width),
        )
        self.coarse = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True), _Residual(width), _Residual(width, 2)
        )
        self.joined = _Residual(width)

    def prepare(self, images: Sequence["Image.Image"], mpp: float | None) -> Tensor:
        """Return `planes_of` RGB images, padded with zeros to one size."""
        read = image_reader(self._config)
        return stacked([planes_of(read.features(it, mpp or self._config.mpp)) for it in images])

    def view(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The grid's left, top, width and height in the pixels of an image of this size."""
        return 0, 0, *size

    def forward(self, prepared: Tensor) -> Tensor:
        """(N, width, `FIELD_CELLS`, `FIELD_CELLS`), laid over each image without its padding."""
        inside = prepared[:, -1] > 0
        sizes = torch.stack([inside[:, :, 0].sum(1), inside[:, 0].sum(1)], 1)
        parts, order = [], []
        for size in sizes.unique(dim=0):
            order.append((sizes == size).all(1).nonzero()[:, 0])
            fields = prepared[order[-1], :-1, : size[0], : size[1]]
            fine = self.fine(fields.contiguous(memory_format=torch.channels_last))
            joined = self.joined(fine + resized(self.coarse(fine), fine.shape[2:]))
            parts.append(resized(joined, (FIELD_CELLS, FIELD_CELLS)))
        return torch.cat(parts)[torch.cat(order).argsort()]


class StructureHead(nn.Module):
    """Says where the thing described lies, and which of several such things is meant."""

    finer, strongest = 2, 6

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._grid, width, cells = config.grid, config.width, FeatureBackbone.width
        self.attention = nn.Linear(width, 1)
        self.filter = Perceptron(width, 2 * width, cells + 1)
        self.surroundings = nn.Linear(width, cells)
        self.gate = nn.Linear(width, width)
        self.places = Perceptron(width, width, 4 * 4)
        self.preference = nn.Linear(width, 1)

    @property
    def level(self) -> Level:
        """Maps are fainter on new slides than in training, so their boxes reach further."""
        return (0.45, 0.6) if self.training else (0.3, 0.25)

    def phrase(self, text: TextFeatures) -> Tensor:
        """The expression and its knowledge in one vector."""
        weights = self.attention(text.words).masked_fill(~text.real[..., None], -torch.inf)
        pooled: Tensor = (weights.softmax(1) * text.words).sum(1)
        return pooled

    def condition(self, visual: Tensor, phrase: Tensor) -> Tensor:
        """Visual tokens that know what is sought, for the cross-modal module."""
        return visual * (1 + self.gate.forward(phrase)[:, None] / 2)

    def embedded(self, tokens: Tensor, cells: Tensor) -> Tensor:
        """(N, channels, side, side), from the two parts of the visual branch's result."""
        cells = functional.pixel_shuffle(self._square(cells), FIELD_CELLS // self._grid)
        return cells + resized(self._square(self.surroundings(tokens)), cells.shape[2:])

    def filters(self, phrase: Tensor) -> tuple[Tensor, Tensor]:
        """The weights of each text for an `embedded` cell, and its bias."""
        weights, bias = self.filter(phrase).float().tensor_split([-1], 1)
        return weights / 2, bias[:, 0] + _RARE_LOGIT

    def match(self, embedded: Tensor, phrase: Tensor) -> Tensor:
        """Logits (N, side, side) that a cell is part of such a thing, wherever it lies."""
        weights, bias = self.filters(phrase)
        return torch.einsum("nchw,nc->nhw", embedded.float(), weights) + bias[:, None, None]

    def referent(self, match: Tensor, fused: Tensor, phrase: Tensor) -> Tensor:
        """Logits that a cell is part of the one that is meant. `fused` are cross-modal tokens."""
        places = self.places(phrase).float().view(-1, 1, 4, 4)
        parts = 3 * places, self._square(self.preference(fused).float())
        first, second = (resized(each, match.shape[1:])[:, 0] for each in parts)
        return match.detach() + first + second

    def _square(self, tokens: Tensor) -> Tensor:
        return tokens.transpose(1, 2).reshape(len(tokens), -1, self._grid, self._grid)
