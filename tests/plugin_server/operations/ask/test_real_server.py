"""The endpoint back end against `transformers serve` on loopback."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from plugin_server.core.jobs import Text
from plugin_server.models.language.presets import SMOLVLM


@pytest.fixture
def served(tmp_path):
    """The URL of SmolVLM, set up not to split each picture into 17."""
    folder = tmp_path / "smolvlm"
    folder.mkdir()
    wanted = ["*.json", "*.txt", "*.jinja", "model.safetensors"]
    for file in Path(snapshot_download(SMOLVLM.source, allow_patterns=wanted)).iterdir():
        if file.name == "preprocessor_config.json":
            (folder / file.name).write_text(
                json.dumps(json.loads(file.read_text()) | SMOLVLM.image_options)
            )
        else:
            (folder / file.name).symlink_to(file)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(folder)]
    log = tmp_path / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"],
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 300
        while f"running on http://127.0.0.1:{port}" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1#{folder}"
    finally:
        process.terminate()
        process.wait()


@pytest.mark.slow
def test_a_real_server_sees_the_view_and_streams(client, slide, served):
    events = []
    question = "What colour is this?"
    summary = client.ask(slide, question, vlm=served, patches=0, on_event=events.append).summary
    assert (summary.failures, summary.model) == ([], "smolvlm")
    assert any(colour in summary.conclusion.lower() for colour in ("pink", "purple", "red"))
    assert "".join(event.text for event in events if isinstance(event, Text)) == summary.answer
