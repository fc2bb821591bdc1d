import http.server
import socket
import struct
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from plugin_server.core.settings import load_settings
from plugin_server.engine import Engine
from plugin_server.errors import CancelledError
from plugin_server.operations.find.operation import find
from plugin_server.rpc.connect_server import ConnectServer
from plugin_server.rpc.grpc_server import GrpcServer
from tests.qupath_scripts.support import GroovyError

pytestmark = pytest.mark.slow

TEST = "ConnectionTest.run(new Settings(server: url, token: token), null, new Job())"
FIND = """
def client = new Client(new Settings(server: url))
client.silenceS = silence
client.stream('Find', [slide: slide, expression: 'epithelium'], new Job()) {}.hits
"""


def test_a_closed_port_gets_advice(groovy):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(GroovyError, match=r"Cannot reach .* `slidequery serve` is running"):
            groovy(TEST, url=f"127.0.0.1:{unused.getsockname()[1]}", token="")


def test_an_unknown_name_gets_advice(groovy):
    with pytest.raises(GroovyError, match="No computer has the name"):
        groovy(TEST, url="nowhere.invalid", token="")  # the JVM resolves from its own hosts file


def test_the_grpc_port_gets_advice(groovy, engine):
    server = GrpcServer(engine, "127.0.0.1", 0)
    try:
        with pytest.raises(GroovyError, match="not the gRPC port"):
            groovy(TEST, url=server.address, token="")
    finally:
        server.stop()


def test_a_silent_server_is_given_up(groovy):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(GroovyError, match="has said nothing"):
            groovy(FIND, url=url, slide="a", silence=1)


def frame(flags, text):
    return struct.pack(">BI", flags, len(text)) + text


@pytest.mark.parametrize(
    ("status", "kind", "body", "advice"),
    [
        (200, "text/html", b"<html>", "Check the address"),
        (502, "text/html", b"<html>", "gateway"),
        (404, "application/json", b"[1]", "Check the address"),
        (200, "application/connect+json", b"<html></html>", "Check the address"),
        (200, "application/connect+json", frame(0, b'{"summary": {"hits": 3}}'), "broke off"),
        (200, "application/connect+json", frame(2, b"{}"), "broke off"),
    ],
)
def test_another_reply_is_never_taken_for_a_result(groovy, status, kind, body, advice):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        with pytest.raises(GroovyError, match=advice):
            groovy(FIND, url=f"127.0.0.1:{other.server_port}", slide="a", silence=30)


@pytest.fixture
def secure(certificates, request):
    files = {"tls_cert": certificates / f"{request.param}.pem"}
    files["tls_key"] = certificates / f"{request.param}.key"
    with closing(Engine(load_settings(token="the-right-token-is-long", **files))) as engine:
        server = ConnectServer(engine, "127.0.0.1", 0)
        yield server
        server.stop()


@pytest.mark.parametrize("secure", ["trusted"], indirect=True)
def test_https_with_a_token(groovy, secure):
    said = groovy(TEST, url=secure.url, token=" the-right-token-is-long\n")
    assert said.startswith("Connected to slidequery") and "https://" in said
    with pytest.raises(GroovyError, match="did not accept the token"):
        groovy(TEST, url=secure.url, token="wrong")
    with pytest.raises(GroovyError, match="needs a token"):
        groovy(FIND, url=secure.url, slide="a", silence=30)
    with pytest.raises(GroovyError, match="whether it needs https"):
        groovy(TEST, url=secure.address, token="")


@pytest.mark.parametrize("secure", ["unknown"], indirect=True)
def test_an_unknown_certificate_is_refused(groovy, secure):
    with pytest.raises(GroovyError, match="trust that certificate"):
        groovy(TEST, url=secure.url, token="")


def test_a_model_slower_than_the_idle_limit_finishes(groovy, server, picture, monkeypatch):
    def slow(subject, request):
        time.sleep(5)
        return find(subject, request)

    monkeypatch.setattr("plugin_server.operations.find.operation.find", slow)
    assert groovy(FIND, url=server.url, slide=picture["path"], silence=4) > 0


def test_cancel_stops_the_server_within_two_seconds(groovy, server, save, tissue, monkeypatch):
    shifted = np.roll(np.tile(tissue, (5, 5, 1)), int(groovy("GroovySystem.version")[0]), 0)
    slide = save(Image.fromarray(shifted), "large")["path"]
    stopped, stopped_at = threading.Event(), []

    def watched(subject, request):
        try:
            return find(subject, request)
        except CancelledError:
            stopped_at.append(time.time())
            stopped.set()
            raise

    monkeypatch.setattr("plugin_server.operations.find.operation.find", watched)
    code = """
        def job = new Job(), at = null
        try {
            new Client(new Settings(server: url)).stream('Find', [slide: slide, expression: 'stroma'], job) {
                if (it.progress?.done && at == null) {
                    at = System.currentTimeMillis()
                    Thread.start { job.cancel() }
                }
            }
        } catch (Failure failure) {
            [failure.code, at / 1000]
        }
    """  # noqa: E501
    code, cancelled_at = groovy(code, url=server.url, slide=slide)
    assert code == "canceled" and stopped.wait(10)
    assert stopped_at[0] - cancelled_at < 2
