"""The endpoint back end against llama.cpp's server on loopback, with SmolLM2."""

import json
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from pathrag import Prompt
from tests.plugin_server.models.test_endpoint import KEY, ask, chat

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not shutil.which("llama-server"), reason="needs llama-server, from conda-forge's llama.cpp"
    ),
]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path):
    import gguf
    from safetensors.torch import load_file

    names = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    *texts, weights = (Path(hf_hub_download(MODEL, name)) for name in names)
    config, tokeniser, _ = (json.loads(text.read_bytes()) for text in texts)
    writer, vocabulary = gguf.GGUFWriter(path, "llama"), tokeniser["model"]["vocab"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokeniser["added_tokens"]}
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_token_list(tokens)
    writer.add_token_types([kinds[token in special] for token in tokens])
    gguf.SpecialVocab(texts[0].parent, load_merges=True).add_to_gguf(writer)
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in load_file(weights).items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves
            tensor = tensor.unflatten(0, (-1, 2, half_head)).transpose(1, 2).flatten(0, 2)
        values = tensor.half() if tensor.ndim > 1 else tensor.float()
        writer.add_tensor(renamed.get_name(name, [".weight"]), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """It has a context of 512 tokens, and answers one request at a time."""
    folder = tmp_path_factory.mktemp("llama")
    write_gguf(folder / "smollm2.gguf")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 512 --parallel 1 --threads 1"
    command = ["llama-server", "--model", "smollm2.gguf", "--api-key", KEY, *options.split()]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            for _ in range(1500):
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_queued_prompts_are_streamed_and_answered_in_order(url):
    model, pieces = chat(url, vlm_api_key=KEY), []
    prompts = [Prompt(f"What is the capital of {it}?", max_tokens=20) for it in ("France", "Italy")]

    france, italy = model.replies(prompts, pieces.append)

    assert ("Paris" in france.text, "Rome" in italy.text) == (True, True)
    assert "".join(pieces) == france.text + italy.text
    assert "smollm2" in model.name


def test_a_limit_a_full_context_and_a_wrong_key_are_each_reported(url):
    prompts = Prompt("Describe the skin.", max_tokens=3), Prompt("cell " * 600)

    short, long = chat(url, vlm_api_key=KEY).replies(prompts, lambda _: None)

    assert (short.truncated, short.failure) == (True, None)
    assert "context is full" in long.failure
    assert "Check its key" in ask(url, vlm_api_key="another key").failure
