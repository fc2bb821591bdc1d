"""Tiny random networks of the presets' architectures: these check the plumbing, not the words."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers

from pathrag import Prompt
from plugin_server.errors import WorkerError
from plugin_server.models.language.loading import load
from plugin_server.models.language.presets import find_preset, local_preset

WORDS = ["<pad>", "<s>", "</s>", "<unk>", "<image>", "<boi>", "<eoi>", "<video>"]
WORDS += ["[INST]", "[/INST]", "what", "is", "this"]
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
TEXT = {**SMALL, "vocab_size": len(WORDS), "num_key_value_heads": 2, "head_dim": 8}
VISION = {**SMALL, "image_size": 28, "patch_size": 14}
PICTURE = np.zeros((60, 64, 3), np.uint8)


def tokenizer(**marks):
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), WORDS, strict=False))
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, **special, extra_special_tokens=marks)


def template(mark):
    return (
        "{% for part in messages[0].content %}"
        f"{{{{ '{mark}' if part.type == 'image' else part.text }}}} {{% endfor %}}"
    )


def llava(folder):
    """As the oldest conversions are: with no chat template and no patch size."""
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**VISION),
        text_config=tf.MistralConfig(**TEXT),
        image_token_index=4,
    )
    pictures = tf.CLIPImageProcessorPil(size={"shortest_edge": 28}, crop_size=28)
    tf.LlavaProcessor(pictures, tokenizer(image_token="<image>")).save_pretrained(folder)
    return config


def gemma(folder):
    marks = {"boi_token_index": 5, "eoi_token_index": 6, "image_token_index": 4}
    config = tf.Gemma3Config(text_config=TEXT, vision_config=VISION, mm_tokens_per_image=4, **marks)
    pictures = tf.Gemma3ImageProcessorPil(size={"height": 28, "width": 28})
    words = tokenizer(image_token="<image>", boi_token="<boi>", eoi_token="<eoi>")
    tf.Gemma3Processor(pictures, words, template("<boi>"), image_seq_length=4).save_pretrained(
        folder
    )
    return config


def qwen(folder):
    """Its own processor cannot be made without torchvision, so its files are written here."""
    marks = {"image": 4, "vision_start": 5, "vision_end": 6, "video": 7}
    tokenizer(**{f"{name}_token": WORDS[n] for name, n in marks.items()}).save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(template("<boi><image><eoi>"))
    size = {"shortest_edge": 32 * 32, "longest_edge": 64 * 64}
    tf.Qwen2VLImageProcessorPil(size=size, patch_size=16).save_pretrained(folder)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    widths = dict.fromkeys(("hidden_size", "intermediate_size", "out_hidden_size"), 16)
    return tf.Qwen3VLConfig(
        text_config={**TEXT, "rope_parameters": rope},
        vision_config={**widths, "depth": 2, "num_heads": 2, "deepstack_visual_indexes": [0]},
        **{f"{name}_token_id": n for name, n in marks.items()},
    )


def loaded(folder, name=None):
    preset = replace(find_preset(name), source=str(folder), memory_gb=0) if name else None
    return load(preset or local_preset(str(folder)), "cpu", lambda _: None)


@pytest.mark.parametrize(
    ("name", "make"), [("llava-med", llava), ("medgemma", gemma), ("qwen3-vl", qwen)]
)
def test_pictures_and_plain_text_both_go_through(tmp_path, name, make):
    torch.manual_seed(0)
    tf.AutoModelForImageTextToText.from_config(make(tmp_path)).save_pretrained(tmp_path)
    model = loaded(tmp_path, name)
    prompts = [Prompt("what is this <image>", PICTURE, 4), Prompt("what", PICTURE, 4)]
    assert [reply.failure for reply in model.generate(prompts, print)] == [None, None]
    assert model.generate([Prompt("what", None, 4)], print)[0].failure is None
    tokens = [WORDS[n] for n in model._encode(prompts[:1])["input_ids"][0]]
    assert tokens.count("<image>") == 4
    if name == "llava-med":
        assert tokens == ["[INST]", *["<image>"] * 4, "what", "is", "this", "[/INST]"]


def test_a_text_model_reasons_but_does_not_pretend_to_see(tmp_path):
    words = tokenizer()
    words.chat_template = "{{ messages[0].content }}"
    words.save_pretrained(tmp_path)
    tf.LlamaForCausalLM(tf.LlamaConfig(**TEXT)).save_pretrained(tmp_path)
    model = loaded(tmp_path)
    assert model.generate([Prompt("what", None, 4)], print)[0].failure is None
    assert "reads only text" in model.generate([Prompt("what", PICTURE)], print)[0].failure

    tf.LlamaConfig(**TEXT | {"num_hidden_layers": 3}).save_pretrained(tmp_path)
    with pytest.raises(WorkerError, match=r"lacks \d+ of its weights"):
        loaded(tmp_path)


def keen_thinker(folder, chat_template):
    """A text model whose likeliest word is always the mark that opens a thought, then "this"."""
    words = tokenizer()
    words.add_special_tokens({"extra_special_tokens": ["<think>"]})
    words.chat_template = chat_template
    words.save_pretrained(folder)
    tf.LlamaForCausalLM(tf.LlamaConfig(**TEXT | {"vocab_size": 14})).save_pretrained(folder)
    model = loaded(folder)
    model._model.lm_head.register_forward_hook(lambda _, __, scores: scores * 0 + torch.arange(14))
    return model


def test_a_local_model_does_not_answer_with_its_thoughts(tmp_path, monkeypatch):
    monkeypatch.setattr("plugin_server.models.language.generation.THINKING_TOKENS", 3)
    free, made_to = keen_thinker(tmp_path / "a", "what"), keen_thinker(tmp_path / "b", "is <think>")

    assert free.generate([Prompt("what", None, 2)], print)[0].text == "this this"
    (reply,) = made_to.generate([Prompt("what", None, 2)], pytest.fail)
    assert reply.text == ""
    assert "all its tokens on thinking" in reply.failure


def test_a_model_too_large_for_the_machine_is_not_downloaded():
    with pytest.raises(WorkerError, match=r"needs about .* GB"):
        load(replace(find_preset("qwen3-vl"), memory_gb=1e9), "cpu", pytest.fail)
