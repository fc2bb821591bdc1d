"""The network of the authors' released checkpoint, for inference. It is not the paper's.

Several steps look like slips and must stay, because the weights were trained with them.

It joins the expression and three knowledge sentences into one text, as row (b) of the paper's
ablation does. Fewer sentences are padded with empty ones, as in RefPath's annotations, where the
authors' code would repeat the last.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pknet.config import BERT, Config
from pknet.networks import hub
from pknet.networks.layers import Attention, Perceptron, Prediction, TextFeatures, TransformerStack
from pknet.networks.visual import VisualBranch

_SEGMENT_TOKENS, _SENTENCES = 40, 3
_WIDTH, _WIDE = 256, 768

NAMES = {
    "backbone.0.body.": "visual.backbone.",
    "input_proj.": "visual.project.",
    "trans_encoder.encoder.": "visual.encoder.",
    "textmodel.bert.": "language.bert.",
    "bert.": "language.bert.",
    "bert_proj.": "language.project_words.",
    "textmodel.lstm.": "language.gru.",
    "textmodel.sub_attn.fc.": "language.importance.",
    "lstm_proj.": "language.project_phrase.",
    "bbox_regression.layer.extra_encoder_layers.0.": "relevance.",
    "bbox_regression.layer.prototypelearner.prototype.embed": "prototypes.embed",
    "bbox_regression.layer.prototypelearner.": "prototypes.",
    "bbox_regression.v_transformer.encoder.": "cross.",
    "bbox_regression.v_pos_embed.weight": "places",
    "bbox_regression.reg_token.weight": "reg_token",
    "bbox_regression.norm.": "norm.",
    "bbox_embed.": "box_head.",
}
"""How the authors' keys begin, and how ours do. The first that fits applies."""

UNUSED = (
    "bert.pooler.",
    "bert.embeddings.position_ids",
    "vis_query_embed.",
    "text_query_embed.",
    "prototype.cluster_size",
    "prototype.cluster_sum",
    "prototype.embed_avg",
)
"""Parts of keys that the authors save and inference never reads."""


class ReleasedNet(nn.Module):
    """`visual` needs only the image, `language` only the text, and `fuse` their two results."""

    def __init__(self) -> None:
        super().__init__()
        self.visual = VisualBranch(Config())
        self.language = _Language()
        self.relevance = _Relevance()
        self.prototypes = _Prototypes()
        self.reg_token = nn.Parameter(torch.empty(1, _WIDTH))
        self.places = nn.Parameter(torch.empty(1 + Config.grid**2, _WIDTH))
        self.cross = TransformerStack(6)
        self.norm = nn.LayerNorm(_WIDTH)
        self.box_head = Perceptron(_WIDTH, _WIDTH, _WIDTH, 4)

    def fuse(self, visual: Tensor, text: TextFeatures, hedge: bool = False) -> Prediction:
        """`hedge` is for networks with a map, and does nothing here."""
        fused = self.prototypes(self.relevance(visual, text)).tanh() * text.phrase.tanh()[:, None]
        tokens = torch.cat([self.reg_token.expand(len(fused), 1, -1), fused], 1)
        reg = self.norm(self.cross(tokens, self.places, keep=1)[:, 0])
        return Prediction(self.box_head(reg).sigmoid())


class _Language(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = hub.empty_bert({})
        self.project_words = nn.Linear(_WIDE, _WIDTH)
        self.gru = nn.GRU(_WIDE, 512, batch_first=True, bidirectional=True)
        self.importance = nn.Linear(1024, 1)
        self.project_phrase = nn.Linear(_WIDE, _WIDTH)

    def reach(self, expression: str, knowledge: Sequence[str]) -> tuple[bool, int]:
        """Whether the whole expression is read, and how many sentences are at least begun."""
        pieces = len(hub.tokenizer(BERT).tokenize(expression))
        return pieces <= _SEGMENT_TOKENS - 2, min(len(knowledge), _SENTENCES)

    def token_ids(self, expression: str, knowledge: Sequence[str]) -> Tensor:
        """Four padded segments end to end: the expression and three sentences."""
        segments = [expression, *[*knowledge, *[""] * _SENTENCES][:_SENTENCES]]
        tokens = hub.tokenizer(BERT)(
            segments, padding="max_length", truncation=True, max_length=_SEGMENT_TOKENS
        )
        return torch.tensor(tokens["input_ids"]).flatten()

    def forward(
        self, expressions: Sequence[str], knowledge: Sequence[Sequence[str]]
    ) -> TextFeatures:
        ids = torch.stack(
            [self.token_ids(*pair) for pair in zip(expressions, knowledge, strict=True)]
        )
        ids = ids.to(self.importance.weight.device)
        real = ids != 0
        features = self.bert(input_ids=ids, attention_mask=real.long()).last_hidden_state
        scores = self.importance(self.gru(features)[0])  # the GRU reads the padding too
        weights = scores.masked_fill(~real[..., None], -torch.inf).softmax(1)
        phrase = self.project_phrase((weights * features).sum(1))
        return TextFeatures(self.project_words(features), real, phrase)


class _Relevance(nn.Module):
    """Weights each visual token by its likeness to the words that it attends to."""

    def __init__(self) -> None:
        super().__init__()
        self.img2text_attn = Attention(_WIDTH, 8)
        self.img_proj, self.text_proj = Perceptron(_WIDTH, _WIDTH), Perceptron(_WIDTH, _WIDTH)
        self.norm_img = nn.LayerNorm(_WIDTH)
        self.tf_scale, self.tf_sigma = nn.Parameter(torch.empty(1)), nn.Parameter(torch.empty(1))

    def forward(self, visual: Tensor, text: TextFeatures) -> Tensor:
        said = self.img2text_attn(visual, text.words, text.words, text.real)
        likeness = functional.cosine_similarity(self.img_proj(visual), self.text_proj(said), -1)
        weights = self.tf_scale * torch.exp(-(1 - likeness).square() / (2 * self.tf_sigma.square()))
        return self.norm_img.forward(visual) * weights[..., None]


class _Prototypes(nn.Module):
    """Blends features with their nearest entries in a dictionary. It needs float32."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_head = nn.Conv2d(_WIDTH, _WIDE, 1, bias=False)
        self.embed = nn.Parameter(torch.empty(2048, _WIDE))
        self.pos_line = nn.Linear(_WIDE, _WIDE)
        self.gate_fc = nn.Conv2d(2 * _WIDE, 2, 1, bias=False)
        self.conv_tail = nn.Conv2d(_WIDE, _WIDTH, 1, bias=False)

    def nearest(self, wide: Tensor) -> Tensor:
        # The rows looked up are cut from the channel-by-channel layout, so they are not tokens.
        rows = wide.transpose(1, 2).reshape(wide.shape)
        return (self.embed.square().sum(1) - 2 * rows @ self.embed.T).argmin(-1)

    def forward(self, tokens: Tensor) -> Tensor:
        wide = _per_token(self.conv_head, tokens)
        chosen = self.pos_line(self.embed[self.nearest(wide)])
        shares = _per_token(self.gate_fc, torch.cat([chosen, wide], -1)).softmax(-1)
        return _per_token(self.conv_tail, shares[..., :1] * chosen + shares[..., 1:] * wide)


def _per_token(convolution: nn.Conv2d, tokens: Tensor) -> Tensor:
    return functional.linear(tokens, convolution.weight.flatten(1))
