"""With SmolVLM-256M, which knows no pathology: these check the path, not the answers."""

import json

import numpy as np
import pytest

from pathrag import Prompt
from pathrag.evaluation.datasets import read_examples
from plugin_server.core.jobs import Job, Text
from plugin_server.errors import CancelledError
from plugin_server.models.language import loading
from plugin_server.models.language.catalogue import Models
from plugin_server.models.language.local import Generate
from plugin_server.models.language.presets import MEDGEMMA, SMOLVLM
from plugin_server.training.answers import Choices, evaluate
from tests.pathrag.evaluation import sets


@pytest.fixture
def smolvlm(engine):
    return Models(engine.settings, engine.pool).for_answer("smolvlm", "", Job())[0]


@pytest.mark.slow
def test_an_answer_streams_and_is_marked(remote, slide):
    events = []
    question = "What colour is this <image>?"
    summary = remote.ask(slide, question, vlm="smolvlm", patches=1, on_event=events.append).summary
    assert (summary.model, summary.reasoner, summary.failures) == (SMOLVLM.source,) * 2 + ([],)
    assert summary.general_purpose
    assert summary.answer.startswith("Measured: ")
    assert f"trained on pathology; unverified):\n{summary.conclusion}" in summary.answer
    assert any(colour in summary.overview.lower() for colour in ("pink", "purple", "red", "violet"))
    assert "".join(e.text for e in events if isinstance(e, Text)) == summary.answer


@pytest.mark.slow
def test_a_batch_keeps_each_picture_with_its_question(engine):
    red, blue = (np.full((64, 64, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    prompts = [
        Prompt("Colour?", red, 10),
        Prompt("Name the colour of this, in one word.", blue, 10),
    ]
    items = []
    first, second = engine.pool.run(Generate(SMOLVLM.source, "vlm", prompts), Job(), items.append)
    assert "red" in first.text.lower()
    assert "blue" in second.text.lower()
    assert "".join(item for item in items if isinstance(item, str)) == first.text


@pytest.mark.slow
def test_cancelling_stops_at_the_next_token_and_keeps_the_model(engine, smolvlm):
    job, pieces = Job(), []
    model = Models(engine.settings, engine.pool).for_answer("smolvlm", "", job)[0]
    with pytest.raises(CancelledError):
        list(
            model.replies(
                [Prompt("Tell a long story.")], lambda p: (pieces.append(p), job.cancel())
            )
        )
    assert len(pieces) == 1
    (reply,) = smolvlm.replies([Prompt("Tell a long story.", None, 3)], lambda _: None)
    assert reply.truncated
    assert reply.text.startswith(pieces[0])


@pytest.mark.slow
def test_a_model_that_cannot_load_leaves_the_measurements(client, slide, tmp_path):
    summary = client.ask(slide, "What is this?", vlm=str(tmp_path)).summary
    assert summary.model is None
    assert summary.measured.counts
    assert f"Cannot load {tmp_path.name}" in summary.failures[0]
    assert str(tmp_path) not in summary.answer


@pytest.mark.parametrize(
    ("device", "gigabytes", "access", "chosen"),
    [
        ("cpu", 500, True, None),
        ("cuda:0", 8, True, None),
        ("cuda:0", 24, False, None),
        ("cuda:0", 24, True, MEDGEMMA.source),
    ],
)
def test_the_default_needs_hardware_and_access(monkeypatch, device, gigabytes, access, chosen):
    def check(_):
        if not access:
            raise OSError

    monkeypatch.setattr(loading, "memory_gb", lambda _: gigabytes)
    monkeypatch.setattr(loading.huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(loading.huggingface_hub, "auth_check", check)
    assert loading.default_source(device) == chosen


@pytest.mark.slow
@pytest.mark.parametrize("write", [sets.write_pathvqa, sets.write_arch_open])
def test_evaluation_end_to_end(engine, tissue, tmp_path, write):
    examples = read_examples(write(tmp_path / "set", [tissue[:256, :256]]))
    choices = Choices(variants=["answer:none"], vlm="smolvlm")
    tables, failures = evaluate(examples, tmp_path / "run", choices, engine, Job(trusted=True))
    head, row = map(json.loads, (tmp_path / "run" / "answers.jsonl").read_text().splitlines())
    assert (head["vlm"], row["he"], failures) == (SMOLVLM.source, True, [])
    assert row["prediction"]
    assert "1 of 1 questions (0 Other, 1 H&E)" in tables
    assert (tmp_path / "run" / "report.md").read_text() == tables
