"""The expression and knowledge branches and their fusion: all that depends on the text alone."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import BertModel

from pknet.config import Config, KnowledgeUse
from pknet.networks import hub
from pknet.networks.layers import TextFeatures, TransformerStack

_CACHED_TEXTS = 16384
_CACHES: WeakKeyDictionary[BertModel, dict[tuple[str, int], Tensor]] = WeakKeyDictionary()
"""What each frozen encoder made of each sentence, shared by the networks that use it."""


class LanguageBranch(nn.Module):
    """One BERT for both expression and knowledge, then the Knowledge Fusion Module."""

    def __init__(self, config: Config, bert: BertModel) -> None:
        super().__init__()
        self._config = config
        self._tokenizer = hub.tokenizer(config.text_encoder, config.text_revision)
        self.bert = bert.requires_grad_(not config.frozen_text)
        self.project = nn.Linear(bert.config.hidden_size, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.branch = nn.Parameter(torch.randn(2, config.width) * 0.2)
        layers = config.fusion_layers if config.knowledge is KnowledgeUse.FUSED else 0
        self.fusion = TransformerStack(
            layers, config.width, config.heads, config.hidden, config.dropout
        )

    def forward(
        self, expressions: Sequence[str], knowledge: Sequence[Sequence[str]]
    ) -> TextFeatures:
        """Encode N expressions, each with its knowledge sentences."""
        config = self._config
        texts, limit = [[expression] for expression in expressions], config.expression_tokens
        if config.knowledge is KnowledgeUse.JOINED:
            texts = [[" ".join([*a, *b])] for a, b in zip(texts, knowledge, strict=True)]
            limit += config.knowledge_tokens
        branches = [self._encode(texts, limit)]
        if config.knowledge in (KnowledgeUse.BRANCH, KnowledgeUse.FUSED):
            branches.append(self._encode(knowledge, config.knowledge_tokens))
        words = torch.cat([features for features, _ in branches], 1)
        marks = [self.branch[i].expand(real.shape[1], -1) for i, (_, real) in enumerate(branches)]
        real = torch.cat([real for _, real in branches], 1)
        words = self.fusion(self.norm(self.project(words)) + torch.cat(marks), real=real)
        return TextFeatures(words, real, words[:, 0])

    def reach(self, expression: str, knowledge: Sequence[str]) -> tuple[bool, int]:
        """Whether the whole expression is read, and how many sentences are at least begun."""
        config = self._config
        own, *lengths = (len(self._tokenizer.tokenize(text)) for text in (expression, *knowledge))
        limit, room = config.expression_tokens - 2, config.knowledge_tokens - 2
        if config.knowledge is KnowledgeUse.JOINED:
            limit += config.knowledge_tokens
            room = limit - own
        elif config.frozen_text:  # each sentence has its own [CLS] and [SEP]
            lengths = [length + 2 for length in lengths]
        return own <= limit, sum(sum(lengths[:i]) < room for i in range(len(lengths)))

    def _encode(self, texts: Sequence[Sequence[str]], limit: int) -> tuple[Tensor, Tensor]:
        """Return features and the mask of real tokens. Each text is a list of sentences."""
        device = self.branch.device
        if not self._config.frozen_text:
            tokens = self._tokens([" ".join(text) for text in texts], limit)
            return self.bert(**tokens).last_hidden_state, tokens["attention_mask"].bool()
        rows = [
            torch.cat([self._encode_frozen(sentence, limit) for sentence in text or [""]])[:limit]
            for text in texts
        ]
        lengths = torch.tensor([len(row) for row in rows], device=device)
        features = pad_sequence(rows, batch_first=True).to(device)
        return features, torch.arange(features.shape[1], device=device) < lengths[:, None]

    @torch.no_grad()
    def _encode_frozen(self, sentence: str, limit: int) -> Tensor:
        cache = _CACHES.setdefault(self.bert, {})
        if (sentence, limit) not in cache:
            if len(cache) >= _CACHED_TEXTS:
                del cache[next(iter(cache))]
            # Alone and in float32, so that the value never depends on the batch that first met it.
            with torch.autocast(self.branch.device.type, enabled=False):
                encoded = self.bert.eval()(**self._tokens([sentence], limit))
            cache[sentence, limit] = encoded.last_hidden_state[0].cpu()
        return cache[sentence, limit]

    def _tokens(self, texts: list[str], limit: int) -> dict[str, Tensor]:
        tokens = self._tokenizer(
            texts, padding=True, truncation=True, max_length=limit, return_tensors="pt"
        )
        return dict(tokens.to(self.branch.device))
