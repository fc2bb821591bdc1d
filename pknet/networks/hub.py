"""Pretrained parts from the Hugging Face hub. What is already downloaded needs no network."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import BertConfig, BertModel, BertTokenizer
from transformers.utils import logging
from transformers.utils.hub import cached_file

from pknet.config import DETR
from pknet.errors import EncoderError

_T = TypeVar("_T")
_DETR_NAMES = {
    "model.backbone.conv_encoder.model.": "backbone.",
    "model.input_projection.": "project.",
    "model.encoder.": "encoder.",
    ".self_attn_layer_norm.": ".norm1.",
    ".final_layer_norm.": ".norm2.",
    ".fc1.": ".linear1.",
    ".fc2.": ".linear2.",
}


@cache
def tokenizer(name: str, revision: str = "main") -> BertTokenizer:
    def load(**options: Any) -> BertTokenizer:
        loaded: BertTokenizer = BertTokenizer.from_pretrained(name, revision=revision, **options)
        if len(loaded) <= len(loaded.all_special_tokens):  # what transformers makes of no files
            raise OSError("it has no vocabulary")
        return loaded

    return _fetch(name, load)


def pretrained_bert(name: str, revision: str = "main") -> BertModel:
    def load(**options: Any) -> BertModel:
        loaded: Any = BertModel.from_pretrained(
            name,
            revision=revision,
            add_pooling_layer=False,
            dtype=torch.float32,
            output_loading_info=True,
            use_kernels=False,  # On CUDA, transformers would fetch code from the hub.
            **options,
        )
        bert: BertModel = loaded[0]
        if loaded[1]["missing_keys"]:
            raise EncoderError(f"{name} is not a BERT. Choose a text encoder of that family.")
        return bert

    return _fetch(name, load)


def empty_bert(settings: dict[str, Any]) -> BertModel:
    """A BERT with no weights yet, for `load_state_dict(assign=True)`. Empty settings: BERT-base."""
    with torch.device("meta"):
        bert = BertModel(BertConfig(**settings), add_pooling_layer=False)
    positions = torch.arange(bert.config.max_position_embeddings, device="cpu")[None]
    unsaved = {"position_ids": positions, "token_type_ids": torch.zeros_like(positions)}
    for name, buffer in unsaved.items():
        bert.embeddings.register_buffer(name, buffer, persistent=False)
    return bert


def detr_visual_state() -> dict[str, Tensor]:
    """DETR's backbone, projection and encoder, under the names of `VisualBranch`."""
    path = _fetch(DETR, partial(cached_file, DETR, "model.safetensors"))
    state = {}
    for name, tensor in load_file(Path(str(path))).items():
        if name.startswith(tuple(_DETR_NAMES)) and not name.endswith("num_batches_tracked"):
            for theirs, ours in _DETR_NAMES.items():
                name = name.replace(theirs, ours)
            state[name] = tensor
    for name in list(state):
        if match := re.fullmatch(r"(.+)\.q_proj\.(weight|bias)", name):
            parts = [state.pop(f"{match[1]}.{part}_proj.{match[2]}") for part in "qkv"]
            state[f"{match[1]}.in_proj_{match[2]}"] = torch.cat(parts)
    return state


def _fetch(name: str, load: Callable[..., _T]) -> _T:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # unused heads of a pretrained model are expected
    logging.disable_progress_bar()
    try:
        try:
            return load(local_files_only=True)
        except (OSError, ValueError):
            return load()
    except (OSError, ValueError) as error:
        raise EncoderError(
            f"Cannot load {name} ({str(error).splitlines()[0]}). It is downloaded from "
            "huggingface.co on first use: connect once, or copy the Hugging Face cache "
            "(HF_HOME) from a machine that has it."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
