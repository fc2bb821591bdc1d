"""Greedy generation with a transformers chat model. This runs in a worker, and imports torch."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image, ImageOps
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
)

from pathrag.chat import Prompt, Reply
from plugin_server.models.language.presets import Preset
from plugin_server.models.language.thoughts import (
    MARKS,
    ONLY_THOUGHT,
    THINKING_TOKENS,
    AnswerStream,
    answer_in,
)


class Generator:
    """A vision-language model or a text model. Code that comes with a checkpoint is never run."""

    def __init__(
        self, preset: Preset, device: str, dtype: torch.dtype, *, local_files_only: bool
    ) -> None:
        source = preset.source
        options: dict[str, Any] = {"local_files_only": local_files_only, "trust_remote_code": False}
        config = AutoConfig.from_pretrained(source, **options)
        self._sees = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        self._preset = preset
        self._processor: Any
        if config.model_type == "qwen3_vl":
            self._processor = _qwen_processor(source, options)
        else:
            reader: Any = AutoProcessor if self._sees else AutoTokenizer
            self._processor = reader.from_pretrained(source, **options)
        self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
        self._tokenizer.padding_side = "left"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._processor.chat_template = self._processor.chat_template or preset.chat_template
        if not self._processor.chat_template:
            raise ValueError("it has no chat template")
        if config.model_type == "llava" and not self._processor.patch_size:
            # Older conversions do not say how many tokens an image takes.
            self._processor.patch_size = config.vision_config.patch_size
            self._processor.vision_feature_select_strategy = config.vision_feature_select_strategy
            self._processor.num_additional_image_tokens = 1
        kind: Any = AutoModelForImageTextToText if self._sees else AutoModelForCausalLM
        self._model, report = kind.from_pretrained(
            source,
            dtype=dtype,
            device_map=device,
            output_loading_info=True,
            use_kernels=False,
            **options,
        )
        if report["missing_keys"]:  # they would be left random
            raise ValueError(f"its checkpoint lacks {len(report['missing_keys'])} of its weights")
        added = self._tokenizer.added_tokens_decoder
        thought_marks = {*MARKS, *MARKS.values()}
        self._hidden = {n for n, t in added.items() if t.special and str(t) not in thought_marks}
        self._openers = [n for n, token in added.items() if str(token) in MARKS]
        marks = {str(t) for t in added.values() if t.special}
        marks |= {getattr(self._processor, "image_token", None) or "<image>"}
        self._marks = re.compile("|".join(re.escape(str(mark)) for mark in marks))

    @torch.inference_mode()
    def generate(self, prompts: Sequence[Prompt], on_text: Callable[[str], None]) -> list[Reply]:
        """Reply to all the prompts in one batch, giving `on_text` the first as it is written."""
        if not self._sees and any(prompt.image is not None for prompt in prompts):
            failure = "This model reads only text. Use it as the reasoner, and name another to see."
            return [Reply(failure=failure)] * len(prompts)
        inputs = self._encode(prompts).to(self._model.device)
        limit = max(prompt.max_tokens for prompt in prompts)
        limit = min(limit, self._preset.max_tokens or limit)
        # A model may not begin to think aloud. If its template has begun for it, it needs room.
        prompt_end = self._decode(inputs["input_ids"][0, -8:].tolist()).rstrip()
        opened = next((mark for mark in MARKS if prompt_end.endswith(mark)), "")
        first = AnswerStream(on_text)
        first.add(opened)
        barred = [*(self._model.generation_config.suppress_tokens or []), *self._openers]
        output = self._model.generate(
            **inputs,
            max_new_tokens=limit + (THINKING_TOKENS if opened else 0),
            suppress_tokens=barred or None,
            do_sample=False,
            num_beams=1,
            pad_token_id=self._tokenizer.pad_token_id,
            streamer=_FirstRow(self._decode, first.add),
        )
        first.finish()
        ends = self._model.generation_config.eos_token_id
        ends = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.pad_token_id}
        return [
            _reply(opened + self._decode(tokens), truncated=tokens[-1] not in ends)
            for tokens in output[:, inputs["input_ids"].shape[1] :].tolist()
        ]

    def _encode(self, prompts: Sequence[Prompt]) -> Any:
        chats = [[{"role": "user", "content": self._content(prompt)}] for prompt in prompts]
        common = {"add_generation_prompt": True, "tokenize": True, "return_dict": True}
        if "enable_thinking" in str(self._processor.chat_template):
            common["enable_thinking"] = False
        if not self._sees:
            return self._processor.apply_chat_template(
                chats, **common, return_tensors="pt", padding=True
            )
        options = {"padding": True, **self._preset.image_options}
        inputs = self._processor.apply_chat_template(
            chats, **common, return_tensors="pt", processor_kwargs=options
        )
        return inputs.to(self._model.dtype)

    def _content(self, prompt: Prompt) -> str | list[dict[str, Any]]:
        # A question may quote "<image>" or the like, which must not act as the model's own mark.
        text = self._marks.sub(" ", prompt.text)
        if not self._sees:
            return text
        pictures = [] if prompt.image is None else [Image.fromarray(prompt.image)]
        if self._preset.square:
            pictures = [ImageOps.pad(p, (max(p.size),) * 2, color="white") for p in pictures]
        return [*({"type": "image", "image": p} for p in pictures), {"type": "text", "text": text}]

    def _decode(self, tokens: list[int]) -> str:
        """The text without special tokens, but with the marks around thoughts."""
        shown = [token for token in tokens if token not in self._hidden]
        return str(self._tokenizer.decode(shown, clean_up_tokenization_spaces=False))


def _reply(text: str, *, truncated: bool) -> Reply:
    answer = answer_in(text)
    if text.strip() and not answer:
        return Reply(failure=f"The model {ONLY_THOUGHT}.")
    return Reply(answer, truncated=truncated)


def _qwen_processor(source: str, options: dict[str, Any]) -> Any:
    """Qwen's processor without its part for video, which would need torchvision."""
    from transformers import Qwen3VLProcessor

    class StillsProcessor(Qwen3VLProcessor):
        @classmethod
        def get_attributes(cls) -> list[str]:
            return ["image_processor", "tokenizer"]

        def __init__(self, image_processor: Any, tokenizer: Any, chat_template: Any = None) -> None:
            super().__init__(image_processor, tokenizer, None, chat_template)  # type: ignore[no-untyped-call]

    return StillsProcessor.from_pretrained(source, **options)


class _FirstRow:
    """A streamer for a batch, which transformers' own are not."""

    def __init__(self, decode: Callable[[list[int]], str], on_text: Callable[[str], None]) -> None:
        self._decode = decode
        self._on_text = on_text
        self._tokens: list[int] | None = None
        self._sent = 0

    def put(self, tokens: torch.Tensor) -> None:
        if self._tokens is None:  # the prompt comes first
            self._tokens = []
            return
        self._tokens.append(int(tokens[0]))
        text = self._decode(self._tokens).rstrip("\ufffd")  # a character may span tokens
        if len(text) > self._sent:
            self._on_text(text[self._sent :])
            self._sent = len(text)

    def end(self) -> None:
        pass
