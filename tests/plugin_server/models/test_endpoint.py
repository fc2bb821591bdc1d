import base64
import io
import logging
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from pathrag import Prompt, Reply
from plugin_server.core.jobs import Job
from plugin_server.core.settings import ModelSettings
from plugin_server.errors import AccessError, CancelledError, RequestError, UnavailableError
from plugin_server.models.language.catalogue import Models
from tests.plugin_server.models.fake_endpoint import cut, silent, status, stream

KEY = "key-for-this-test"


def models(**settings):
    return Models(ModelSettings(**settings), pool=None)


def chat(name, job=None, **settings):
    return models(**settings).for_answer(name, "", job or Job(trusted=True))[0]


def ask(name, **settings):
    (reply,) = chat(name, **settings).replies([Prompt("Hello")], lambda _: None)
    return reply


def test_a_picture_goes_out_and_text_streams_back(endpoint):
    server, pieces = endpoint(models=["google/medgemma-4b-it"]), []
    model, red = chat(server.url), np.full((20, 30, 3), (200, 0, 0), np.uint8)
    assert list(model.replies([Prompt("What?", red, 9)], pieces.append)) == [Reply("Pink tissue.")]
    assert pieces == ["Pink ", "tissue."]
    assert (model.name, model.medical) == ("google/medgemma-4b-it", True)
    (request,) = server.requests
    picture, words = request["messages"][0]["content"]
    sent = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].split(",")[1])))
    assert np.abs(np.asarray(sent) - red.astype(int)).max() <= 2
    assert (words["text"], request["max_tokens"], request["model"]) == ("What?", 9, model.name)


def test_views_are_asked_at_once_and_answered_in_order(endpoint):
    together = threading.Barrier(3, timeout=20)

    def echo(number):
        together.wait()
        return server.requests[number]["messages"][0]["content"]

    server = endpoint(echo)
    replies = chat(server.url).replies([Prompt(text) for text in "abc"], lambda _: None)
    assert [reply.text for reply in replies] == list("abc")


@pytest.mark.parametrize("trouble", [status(429), status(500), stream(""), cut(""), silent])
def test_passing_trouble_is_retried(endpoint, trouble):
    server = endpoint(lambda number: "Fine." if number else trouble)
    assert ask(server.url + "#m", endpoint_timeout_s=1) == Reply("Fine.")


@pytest.mark.parametrize(
    ("act", "text", "named"),
    [
        (stream("Half a", then=silent), "Half a", "timed out"),
        (cut("Half a", chunked=True), "Half a", "cut its stream short"),
        (stream("So", reason="content_filter"), "So", "content filter"),
        (stream("So", then=lambda h: h.wfile.write(b'data: {"error": "OOM"}\n\n')), "So", "(OOM)"),
        (status(200, {"hello": 1}), "", "not a chat completion"),
        (status(404), "", "HTTP 404 (trouble 404)"),
    ],
)
def test_failures_are_named(endpoint, act, text, named):
    reply = ask(endpoint(lambda _: act).url + "#m", endpoint_timeout_s=1, endpoint_retries=0)
    assert reply.text == text
    assert named in reply.failure


def test_nothing_listens():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        reply = ask(f"http://127.0.0.1:{held.getsockname()[1]}", endpoint_retries=0)
    assert "cannot be reached" in reply.failure


def test_servers_that_differ(endpoint):
    whole = status(200, {"choices": [{"message": {"content": "Whole."}}]})
    assert ask(endpoint(lambda _: whole, models=()).url) == Reply("Whole.")
    assert ask(endpoint(lambda _: stream("No reason.", reason=None)).url) == Reply("No reason.")
    assert ask(endpoint(lambda _: "5 µm\u2028wide").url) == Reply("5 µm\u2028wide")
    endless = ask(endpoint(lambda _: stream("x" * 99_999, then=silent)).url)
    assert endless.truncated
    assert len(endless.text) < 20_000
    assert "Name one, as URL#MODEL" in ask(endpoint(models=["a", "b"]).url).failure

    complaints = ["use max_completion_tokens", "temperature must be 1"]
    acts = [*(status(400, {"error": {"message": text}}) for text in complaints), "Fine."]
    strict = endpoint(acts.__getitem__)
    assert ask(strict.url) == Reply("Fine.")
    assert not {"max_tokens", "temperature"} & strict.requests[-1].keys()


VLLM_FULL = (
    "'max_tokens' or 'max_completion_tokens' is too large: 512. This model's maximum context "
    "length is 4096 tokens and your request has 3900 input tokens (512 > 4096 - 3900)."
)


def test_a_nearly_full_context_is_used_up_and_a_full_one_is_named(endpoint):
    full = status(400, {"error": {"message": VLLM_FULL}})
    nearly, wholly = endpoint([full, "Fine."].__getitem__), endpoint(lambda _: full)

    assert ask(nearly.url) == Reply("Fine.")
    assert "context is full" in ask(wholly.url).failure
    for server in (nearly, wholly):
        _, second = server.requests
        assert not {"max_tokens", "max_completion_tokens"} & second.keys()


@pytest.mark.parametrize("headers_first", [False, True])
def test_waiting_in_an_endpoints_queue_is_not_silence(endpoint, headers_first):
    turn = threading.Lock()

    def one_at_a_time(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        if headers_first:
            handler.end_headers()
        with turn:
            if not headers_first:
                handler.end_headers()
            for _ in range(15):
                handler.wfile.write(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n')
                time.sleep(0.05)
            handler.wfile.write(b"data: [DONE]\n\n")

    url = endpoint(lambda _: one_at_a_time).url + "#m"

    def user(_):
        model = chat(url, endpoint_timeout_s=1, endpoint_retries=0)
        return list(model.replies([Prompt("Hello")] * 2, lambda _: None))

    with ThreadPoolExecutor(2) as users:
        assert list(users.map(user, range(2))) == [[Reply("a" * 15)] * 2] * 2


def test_cancelling_hangs_up(endpoint):
    server, job = endpoint(lambda _: stream("First", then=silent)), Job(trusted=True)
    with pytest.raises(CancelledError):
        list(chat(server.url, job).replies([Prompt("Hello")], lambda _: job.cancel()))
    assert server.hung_up.wait(10)


def test_a_redirect_is_not_followed(endpoint):
    other = endpoint()
    server = endpoint(lambda _: status(307, Location=f"{other.url}/chat/completions"))
    assert "Redirects are not followed" in ask(server.url).failure
    assert other.headers == []


def test_a_key_goes_only_to_its_own_endpoint(endpoint, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    own, other, listed, named = endpoint(), endpoint(), endpoint(), endpoint()
    ask("", vlm=own.url, vlm_api_key=KEY)
    ask(other.url, vlm=own.url, vlm_api_key=KEY)
    ask(other.url, reasoner_api_key=KEY)
    ask("m", other_models=f"{listed.url}#m", vlm_api_key=KEY)
    ask(named.url, vlm_api_key=KEY)
    sent = [{h["Authorization"] for h in server.headers} for server in (own, other, listed, named)]
    assert sent == [{f"Bearer {KEY}"}, {None}, {None}, {f"Bearer {KEY}"}]
    assert "for-openai" not in "".join(map(str, own.headers + other.headers))


@pytest.mark.parametrize("code", [401, 400, 500])
def test_a_key_is_neither_logged_nor_repeated(endpoint, caplog, code):
    server = endpoint(lambda _: status(code, {"error": {"message": f"bad key {KEY}"}}))
    with caplog.at_level(logging.DEBUG):
        reply = ask(server.url, vlm_api_key=KEY, endpoint_retries=0)
    assert f"HTTP {code}" in reply.failure
    assert KEY not in reply.failure + caplog.text + repr(ModelSettings(vlm_api_key=KEY))


def test_clients_choose_only_among_the_configured_models(endpoint, tmp_path):
    url = endpoint().url
    offering = models(vlm=f"{url}#seer", other_models=f"qwen3-vl, {tmp_path}")
    assert offering.offered() == ["seer", "qwen3-vl", tmp_path.name, "none"]
    for name, chosen in [("", "seer"), ("Qwen3-VL", "Qwen/Qwen3-VL-8B-Instruct")]:
        assert offering.for_answer(name, "", Job())[0].name == chosen
    assert offering.for_answer("none", "", Job()) == (None, None)
    for name in (url, str(tmp_path), "medgemma", "someone/something", "auto", "gpt-4"):
        for pair in ((name, ""), ("", name)):
            with pytest.raises(AccessError, match="Choose one of: seer, qwen3-vl"):
                offering.for_answer(*pair, Job())


@pytest.mark.parametrize(
    "name",
    ["medgema", "same", "/no/such/folder", "ftp://127.0.0.1", "http://", "http://a:b@127.0.0.1"],
)
def test_a_name_that_is_no_model(name):
    with pytest.raises(RequestError):
        chat(name)


def test_the_knowledge_model(endpoint):
    assert models().knowledge(Job()) is None
    server = endpoint(lambda number: status(404) if number else "Small and dark.")
    model = models(knowledge_llm=server.url).knowledge(Job())
    assert model.complete("Lymphocyte?") == "Small and dark."
    with pytest.raises(UnavailableError, match="HTTP 404"):
        model.complete("Again?")
