"""Models that think aloud, replies without end, and the default model."""

import gzip
import json
import random

import pytest

from pathrag import Prompt, Reply
from plugin_server.core.jobs import Job
from plugin_server.models.language.thoughts import MARKS, AnswerStream
from tests.plugin_server.models.fake_endpoint import status, stream
from tests.plugin_server.models.test_endpoint import ask, chat, models


def raw(body, code=200, **headers):
    def act(handler):
        handler.send_response(code)
        for name, value in {"Content-Type": "text/event-stream", **headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)

    return act


def only_reasoning(field):
    choices = [{"delta": {field: "Hmm."}}, {"delta": {}, "finish_reason": "length"}]
    return raw("".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices).encode())


@pytest.mark.parametrize(("opening", "closing"), MARKS.items())
def test_thoughts_are_left_out_wherever_the_pieces_end(opening, closing):
    text, chance = f"{opening}Is it <b>?{closing}\n\nNuclei < 5 µm [few] <", random.Random(0)
    for _ in range(50):
        cuts, shown = sorted(chance.sample(range(len(text)), 12)), []
        answer = AnswerStream(shown.append)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            answer.add(text[start:end])
        assert answer.finish() == "".join(shown) == "Nuclei < 5 µm [few] <"


def test_an_endpoints_thoughts_are_neither_streamed_nor_kept(endpoint):
    server, pieces = endpoint(lambda _: "<unused94>thought Is it fat? <unused95>Stroma."), []

    assert list(chat(server.url).replies([Prompt("What?")], pieces.append)) == [Reply("Stroma.")]
    assert pieces == ["Stroma."]
    assert ask(endpoint(lambda _: "Is it fat? </think> Stroma.").url) == Reply("Stroma.")


@pytest.mark.parametrize(
    "thinking",
    [
        *map(only_reasoning, ["reasoning", "reasoning_content"]),
        stream("<think>So", reason="length"),
    ],
)
def test_a_model_that_only_thought_is_given_room_once(endpoint, thinking):
    server = endpoint([thinking, status(400), "Stroma."].__getitem__)

    assert ask(server.url) == Reply("Stroma.")
    first, second, third = server.requests
    assert (second["reasoning_effort"], third.get("reasoning_effort")) == ("none", None)
    assert third["max_tokens"] > first["max_tokens"] + 4000
    assert "all its tokens on thinking" in ask(endpoint(lambda _: thinking).url).failure


@pytest.mark.parametrize(
    "flood",
    [
        raw(b"data: " + b"x" * 2**21),
        raw(b": comment\n" * 2**18),
        raw(b" " * 2**21, **{"Content-Type": "application/json"}),
        raw(gzip.compress(b"x" * 2**21), **{"Content-Encoding": "gzip"}),
        raw(b"x" * 2**21, 400),
    ],
)
def test_a_reply_has_a_largest_size(endpoint, flood, monkeypatch):
    monkeypatch.setattr("plugin_server.models.language.completions.MAX_REPLY_BYTES", 2**20)

    assert "over 1 MB" in ask(endpoint(lambda _: flood).url, endpoint_retries=0).failure


def test_the_retired_model_of_the_gpt_4_preset_is_explained(endpoint):
    model = chat("gpt-4").name

    assert "#gpt-4.1" in ask(f"{endpoint(lambda _: status(404)).url}#{model}").failure


def test_auto_gives_no_model_that_knows_no_pathology(monkeypatch):
    monkeypatch.setattr("plugin_server.models.language.catalogue.has_gpu_driver", lambda: False)

    assert models().for_answer("", "", Job()) == (None, None)
    assert "medgemma" in models().why_no_vlm("")
    assert models().why_no_vlm("none") == ""
    assert not models().for_answer("smolvlm", "", Job())[0].medical
