"""The network of the PathVG paper, with a presence head so that it can say "absent"."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import BertModel

from pknet.boxes import to_centred
from pknet.config import Config
from pknet.networks.language import LanguageBranch
from pknet.networks.layers import (
    Perceptron,
    Prediction,
    TextFeatures,
    TransformerStack,
    sine_positions,
)
from pknet.networks.maps import MapHead, TextMapHead, strongest_regions
from pknet.networks.regions import RegionHead
from pknet.networks.structures import StructureHead
from pknet.networks.visual import VisualBranch

_CORRECTION = 0.1
"""The most by which the box head moves a side of the map's box, as a share of its size."""


class PKNet(nn.Module):
    """`visual` needs only the image, `language` only the text, and `fuse` their two results."""

    def __init__(self, config: Config, bert: BertModel) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.visual = VisualBranch(config)
        self.language = LanguageBranch(config, bert)
        self.project_visual = nn.Linear(width, width)
        self.project_words = nn.Linear(width, width)
        self.reg_token = nn.Parameter(torch.randn(width))
        self.places = nn.Parameter(sine_positions(config.grid, width, self.reg_token.device) / 2)
        self.cross = TransformerStack(
            config.cross_layers, width, config.heads, config.hidden, config.dropout
        )
        self.box_head = Perceptron(width, width, width, 4)
        self.presence_head = Perceptron(width, width, 1)
        self.map_head: TextMapHead | StructureHead | None = None
        if config.feature_width:
            self.map_head = StructureHead(config)
        elif config.has_map:
            self.map_head = RegionHead(config) if config.features else MapHead(config)

    def forward(
        self, prepared: Tensor, expressions: Sequence[str], knowledge: Sequence[Sequence[str]]
    ) -> Prediction:
        return self.fuse(self.visual(prepared), self.language(expressions, knowledge))

    def fuse(self, visual: Tensor, text: TextFeatures, hedge: bool = False) -> Prediction:
        """The cross-modal module over [REG], visual and language tokens, then the heads.

        `hedge` steadies the box of a small network of 0.1 or 0.2; see `strongest_regions`.
        """
        head, (seen, cells) = self.map_head, visual.tensor_split([self.config.width], 2)
        phrase = head.phrase(text) if head else text.phrase
        tokens = self._crossed(seen, text, phrase, 1 + seen.shape[1] if head else 1)
        box = self.box_head(tokens[:, 0]).float()
        if not head:
            return Prediction(box.sigmoid(), self.presence_head(tokens[:, 0])[:, 0].float())
        if isinstance(head, StructureHead):
            match = head.match(head.embedded(seen, cells), phrase)
            referent, hedge = head.referent(match, tokens[:, 1:], phrase), False
        else:
            match, referent = head(tokens[:, 1:], cells, phrase), None
        meant = match if referent is None else referent
        anchor = strongest_regions(meant, hedge, head.finer, head.level)
        corners = anchor + _CORRECTION * box.tanh() * to_centred(anchor)[:, 2:].repeat(1, 2)
        presence = self._presence(tokens, match, head.strongest)
        return Prediction(to_centred(corners.clamp(0, 1)), presence, match, referent)

    def match_and_presence(self, visual: Tensor, text: TextFeatures) -> Tensor:
        """Those logits of `fuse`, as (N, 2, side, side), without the work of placing a box."""
        head, (seen, cells) = self.map_head, visual.tensor_split([self.config.width], 2)
        assert isinstance(head, StructureHead)
        phrase = head.phrase(text)
        match = head.match(head.embedded(seen, cells), phrase)
        presence = self._presence(self._crossed(seen, text, phrase, 1), match, head.strongest)
        return torch.stack([match, presence[:, None, None].expand_as(match)], 1)

    def _crossed(self, seen: Tensor, text: TextFeatures, phrase: Tensor, keep: int) -> Tensor:
        """The first `keep` tokens after the cross-modal module."""
        visual = self.project_visual(seen) + self.places
        if self.map_head:
            visual = self.map_head.condition(visual, phrase)
        reg = self.reg_token.expand(len(seen), 1, -1)
        tokens = torch.cat([reg, visual, self.project_words(text.words)], 1)
        real = functional.pad(text.real, (1 + seen.shape[1], 0), value=True)
        return self.cross.forward(tokens, real=real, keep=keep)

    def _presence(self, tokens: Tensor, match: Tensor, strongest: int) -> Tensor:
        best = match.detach().flatten(1).topk(strongest).values.mean(1)
        return self.presence_head.forward(tokens[:, 0])[:, 0] + best
