"""A server that others can reach. Every socket here is our own, on loopback."""

import http.client
import logging
import shutil
import ssl
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import grpc
import pytest
import trustme

import plugin_server
from plugin_server import errors
from plugin_server.api.results import NucleiSummary, Result
from plugin_server.core.settings import load_settings
from plugin_server.rpc.connect_server import ConnectServer
from plugin_server.rpc.generated import slides_pb2
from plugin_server.rpc.grpc_server import GrpcServer
from plugin_server.rpc.messages import SERVICE
from plugin_server.rpc.service import Call
from plugin_server.scans.engine import ScanEngine
from plugin_server.slides.access import path_under


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:

        def start(**settings):
            root = tmp_path / "root"
            root.mkdir(exist_ok=True)
            engine = ScanEngine(load_settings(**settings), [root])
            stack.callback(engine.close)
            both = GrpcServer(engine, "127.0.0.1", 0), ConnectServer(engine, "127.0.0.1", 0)
            for server in both:
                stack.callback(server.stop)
            return SimpleNamespace(engine=engine, root=root, grpc=both[0], http=both[1])

        yield start


@pytest.mark.parametrize("kind", [GrpcServer, ConnectServer])
def test_only_loopback_may_go_without_a_token(kind, engine):
    with pytest.raises(errors.RequestError, match="SLIDEQUERY_TOKEN"):
        kind(engine, "0.0.0.0", 0)  # refused before anything is bound


def test_only_loopback_may_go_without_tls(run_cli, monkeypatch):
    monkeypatch.setattr("plugin_server.core.addresses.is_loopback", lambda host: False)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("plugin_server.rpc.monitoring.log_as_json", lambda: None)

    done = run_cli("serve", "--port", 0, SLIDEQUERY_TOKEN="secret")

    assert done.returncode != 0
    assert "SLIDEQUERY_TLS_CERT" in done.stderr
    assert "SLIDEQUERY_TLS_PROXY" in done.stderr


def test_a_certificate_or_a_proxy_lets_a_server_leave_loopback(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("plugin_server.core.addresses.is_loopback", lambda host: False)
    pem = tmp_path / "both.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)

    assert serve(token="secret", tls_cert=pem, tls_key=pem).http.url.startswith("https:")
    assert serve(token="secret", tls_proxy=True).http.url.startswith("http:")
    for kind in (GrpcServer, ConnectServer):
        with (
            closing(ScanEngine(load_settings(token="secret"), [tmp_path])) as engine,
            pytest.raises(errors.RequestError, match="in the clear"),
        ):
            kind(engine, "127.0.0.1", 0)
    with pytest.raises(errors.RequestError, match="SLIDEQUERY_TOKEN"):
        serve(tls_proxy=True)


def test_a_port_in_use_is_named(engine, server, http_server):
    for kind, running in ((GrpcServer, server), (ConnectServer, http_server)):
        with pytest.raises(errors.RequestError, match=f"{running.address}: the port is in use"):
            kind(engine, "127.0.0.1", int(running.address.split(":")[1]))


@pytest.mark.parametrize(("given", "allowed"), [("", False), ("wrong", False), ("sesame", True)])
def test_both_ports_ask_for_the_token(serve, post, monkeypatch, given, allowed):
    running = serve(token="sesame")
    monkeypatch.setenv("SLIDEQUERY_TOKEN", given)

    status, _ = post(running.http, "GetCapabilities", {}, {"Authorization": f"Bearer {given}"})

    assert status == (200 if allowed else 401)
    with plugin_server.connect(running.grpc.address) as client:
        if allowed:
            assert "cells" in client.capabilities().grounders
        else:
            with pytest.raises(errors.AuthenticationError):
                client.capabilities()


def test_both_ports_offer_tls(serve, post, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    running = serve(tls_cert=tmp_path / "cert.pem", tls_key=tmp_path / "key.pem")
    monkeypatch.setenv("SLIDEQUERY_TLS_CA", str(tmp_path / "ca.pem"))
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")

    assert post(running.http, "GetCapabilities", {}, context=context)[0] == 200
    with plugin_server.connect(f"https://{running.grpc.address}") as client:
        assert client.capabilities().version
    with (
        plugin_server.connect(running.grpc.address) as plain,
        pytest.raises(errors.UnavailableError, match="TLS"),
    ):
        plain.capabilities()
    with pytest.raises(errors.RequestError, match="PEM certificate"):
        serve(tls_cert=tmp_path / "ca.pem", tls_key=tmp_path / "key.pem")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://pages.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example:50052"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "Slides.Lab.example"}, 200),
    ],
)
def test_web_pages_and_foreign_names_are_turned_away(serve, post, headers, status):
    running = serve(allowed_hosts="other.example, slides.lab.example")

    assert post(running.http, "GetCapabilities", {}, headers)[0] == status


def test_there_is_no_way_out_of_the_roots(serve, tmp_path, demo_slide):
    running = serve()
    secret = shutil.copy(demo_slide, tmp_path / "root-secret.svs")
    shutil.copy(demo_slide, running.root / "a b.svs")
    (running.root / "link.svs").symlink_to(secret)
    (running.root / "up").symlink_to(tmp_path)
    ways = [secret, secret.as_uri(), "../root-secret.svs", "link.svs", "up/root-secret.svs"]
    ways += [f"{running.root.as_uri()}/%2E%2E/root-secret.svs", "../absent.svs", "~/a.svs"]

    with plugin_server.connect(running.grpc.address) as client:
        for way in ways:
            with pytest.raises(errors.AccessError, match="--root"):
                client.describe(way)
        for way in ("a b.svs", running.root / "a b.svs", (running.root / "a b.svs").as_uri()):
            assert client.describe(way).width == 2220


def test_a_full_server_refuses_at_once(serve, post):
    running = serve(max_requests=1)

    with running.engine.slots, plugin_server.connect(running.grpc.address) as client:
        with pytest.raises(errors.LimitError, match="busy"):
            client.capabilities()
        assert post(running.http, "GetCapabilities", {})[0] == 429
    assert post(running.http, "GetCapabilities", {})[0] == 200


def test_a_client_that_stops_reading_loses_its_place(serve, demo_slide):
    running = serve(stalled_client_s=0.3, max_requests=1)
    shutil.copy(demo_slide, running.root / "a.svs")
    request = slides_pb2.TilesRequest(slide="a.svs", downsample=0.25, side=256)

    with grpc.insecure_channel(running.grpc.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = channel.unary_stream("/slidequery.v1.SlideQuery/StreamTiles")
        replies = stream(request.SerializeToString())
        next(replies)

        assert running.engine.slots.acquire(timeout=60)
        with pytest.raises(grpc.RpcError) as caught:
            list(replies)
    assert caught.value.code() == grpc.StatusCode.CANCELLED


@pytest.mark.parametrize("log_queries", [False, True])
def test_logs_hold_queries_only_on_request_and_metrics_count(serve, post, caplog, log_queries):
    running = serve(token="sesame", log_queries=log_queries)
    key = {"Authorization": "Bearer sesame"}
    caplog.set_level(logging.INFO, "slidequery")

    post(running.http, "Find", {"slide": "Jane Doe.svs", "expression": "private words"}, key)

    logged = str([record.fields for record in caplog.records if record.name == "slidequery"])
    assert "NOT_FOUND" in logged
    assert "sesame" not in logged
    assert ("private words" in logged) == ("Jane" in logged) == log_queries
    connection = http.client.HTTPConnection(running.http.address)
    connection.request("GET", "/metrics", headers=key)
    page = connection.getresponse().read().decode()
    connection.close()
    assert 'slidequery_requests_total{code="NOT_FOUND",method="Find"}' in page


def test_a_name_in_two_roots_is_not_guessed(tmp_path):
    roots = [tmp_path / "a", tmp_path / "b"]
    for root in roots:
        root.mkdir()
        (root / "1.svs").touch()

    with pytest.raises(errors.RequestError, match="whole path"):
        path_under(roots, "1.svs")
    assert path_under(roots, str(roots[1] / "1.svs")) == roots[1] / "1.svs"


def test_uploads_have_limits(serve, post, monkeypatch):
    running = serve(max_upload_gb=1e-9)
    monkeypatch.setattr("plugin_server.slides.uploads.MAX_UPLOADS", 1)
    image = {"width": 9, "height": 9, "mppX": 0.5}
    _, [plan] = post(running.http, "BeginUpload", image)

    assert post(running.http, "PutPiece", {"slide": plan["slide"], "image": "AAAA"})[0] == 429
    assert post(running.http, "BeginUpload", image)[0] == 429


def test_a_client_that_stops_reading_a_result_is_hung_up_on(serve, monkeypatch):
    running, hung_up = serve(stalled_client_s=0.1), threading.Event()
    monkeypatch.setattr("plugin_server.rpc.service.HEARTBEAT_S", 0.1)
    monkeypatch.setattr(running.engine, "run", lambda *_: Result(NucleiSummary(model=""), [{}]))
    method, request = SERVICE.methods_by_name["DetectNuclei"], slides_pb2.SlideRequest(slide="a")
    call = Call(
        running.engine, method, request, authorization="", timeout_s=None, hang_up=hung_up.set
    )

    stream = call.stream()
    next(stream)

    assert hung_up.wait(30)


def test_a_refusal_reaches_a_client_that_is_still_sending(serve, post):
    running = serve(token="sesame")

    for _ in range(20):
        status, [reply] = post(running.http, "PutPiece", {"image": "A" * 3_000_000})
        assert (status, reply["code"]) == (401, "unauthenticated")
