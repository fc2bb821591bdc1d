import json
import threading
import time

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import plugin_server
from plugin_server import Progress, Provisional, errors
from plugin_server.api.operations import BY_RPC
from plugin_server.api.results import NucleiSummary, Result
from plugin_server.core import addresses
from plugin_server.rpc import messages
from plugin_server.rpc.generated import slides_pb2
from plugin_server.rpc.grpc_server import GrpcServer
from plugin_server.rpc.statuses import error_of, status_of

REGION = (800, 600, 900, 900)


def test_reflection_lists_the_service_and_it_is_healthy(server):
    with grpc.insecure_channel(server.address) as channel:
        reflected = ProtoReflectionDescriptorDatabase(channel)
        request = health_pb2.HealthCheckRequest(service="slidequery.v1.SlideQuery")

        assert "slidequery.v1.SlideQuery" in reflected.get_services()
        assert reflected.FindFileContainingSymbol("slidequery.v1.SlideQuery").service
        assert health_pb2_grpc.HealthStub(channel).Check(request).status == 1


@pytest.mark.parametrize("method", list(messages.SERVICE.methods), ids=lambda method: method.name)
def test_each_method_has_the_fields_of_its_operation(method):
    operation = BY_RPC[method.name]
    reply = method.output_type
    summary = reply.fields_by_name["summary"].message_type if method.server_streaming else reply

    assert set(method.input_type.fields_by_name) == set(operation.request.model_fields)
    assert set(summary.fields_by_name) == set(operation.summary.model_fields)
    assert not method.client_streaming


def test_results_are_the_same_with_a_server_and_without(client, remote, demo_slide):
    for call, text in (("find", ["epithelium"]), ("nuclei", [])):
        here, there = (getattr(c, call)(demo_slide, *text, region=REGION) for c in (client, remote))

        assert len(here.features) > 0
        assert there.geojson() == here.geojson()
    assert remote.index(demo_slide, roi=there.features).counts
    assert remote.describe(demo_slide) == client.describe(demo_slide)


def test_tiles_stream_into_the_slides_own_pixels(remote, write_slide, tissue):
    slide = write_slide(np.tile(tissue, (2, 2, 1)))

    picture = remote.preview(slide, side=600, region=(300, 200, 600, 500))

    assert np.array_equal(picture, np.tile(tissue, (2, 2, 1))[200:700, 300:900])


def test_progress_and_early_boxes_come_before_the_result(remote, write_slide, tissue):
    events = []
    slide = write_slide(np.tile(tissue[::-1], (1, 3, 1)))

    result = remote.find(slide, "epithelium", provisional=True, on_event=events.append)

    assert Progress("Indexing tiles", 2, 2) in events
    early = [f for event in events if isinstance(event, Provisional) for f in event.features]
    assert early
    assert result.summary.hits == len(result.features) > 0


@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_stopping_a_call_stops_its_work(how, remote, engine, write_slide, tissue):
    slide = write_slide(np.tile(tissue[:, ::-1], (1, 4, 1)), mpp=0.5 + (how == "cancel") / 1000)
    everything = engine.settings.max_requests
    blocked = threading.Event()

    def give_up(event):
        if event.stage == "Indexing tiles":
            blocked.set()
            if how == "cancel":
                raise KeyboardInterrupt

    # Hold the workers' queue shut, so the work can end only by being stopped.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine.pool._calls, "put", lambda call: None)
        with pytest.raises(KeyboardInterrupt if how == "cancel" else errors.DeadlineError):
            remote.nuclei(slide, on_event=give_up, timeout_s=3 if how == "deadline" else None)
        for _ in range(600):
            if engine.slots._value == everything:
                break
            time.sleep(0.05)

    assert blocked.is_set()
    assert engine.slots._value == everything
    assert remote.index(slide).new_tiles == 2


@pytest.mark.parametrize(
    ("slide", "expression", "options", "kind", "words"),
    [
        ("none.svs", "stroma", {}, errors.NotFoundError, "none.svs"),
        ("README.md", "stroma", {}, errors.UnreadableSlideError, "Cannot open"),
        (None, " ", {}, errors.RequestError, "empty"),
        (None, "mitotic figures", {}, errors.RequestError, "mitotic figures"),
        (None, "stroma", {"region": (9000, 0, 10, 10)}, errors.RequestError, "2220 x 2967"),
        (None, "stroma", {"mpp": 4}, errors.UnsuitableSlideError, "too coarse"),
        (None, "é" * 3000, {}, errors.RequestError, "at most 2000"),
    ],
)
def test_errors_are_the_same_too(
    client, remote, demo_slide, slide, expression, options, kind, words
):
    path = demo_slide.with_name(slide) if slide else demo_slide
    raised = []
    for caller in (client, remote):
        with pytest.raises(kind, match=words) as caught:
            caller.find(path, expression, **options)
        raised.append((type(caught.value), str(caught.value)))

    assert raised[0] == raised[1]
    assert "\n" not in raised[0][1]


def test_a_refusal_keeps_its_facts_through_a_server(remote):
    with pytest.raises(errors.WordingError) as refused:
        remote.read("tumour near vessels", assume_tumour=True)
    assert refused.value.facts == {"code": "unmeasured", "words": ["vessels"], "offer": "tumour"}


def test_an_absent_server_gives_advice(engine):
    gone = GrpcServer(engine, "127.0.0.1", 0)
    gone.stop()

    with (
        plugin_server.connect(gone.address) as client,
        pytest.raises(errors.UnavailableError, match="slidequery serve"),
    ):
        client.capabilities()


def test_a_long_result_comes_in_messages_under_four_mebibytes():
    features = [{"id": number, "text": "é" * 500} for number in range(12_000)]
    result = Result(NucleiSummary(model="any"), features)

    sent = list(messages.result_messages(result, slides_pb2.NucleiResponse))

    assert max(message.ByteSize() for message in sent) < 4 << 20
    assert [json.loads(text) for m in sent for text in m.features.geojson] == features
    assert sent[-1].HasField("summary")


def test_an_unforeseen_errors_text_stays_on_the_server():
    code, kind, text = status_of(KeyError("/secret/path"))

    assert code == "INTERNAL"
    assert "secret" not in text
    assert type(error_of(code, {"slidequery-error": kind}, text)) is errors.SlideQueryError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" localhost : 7 ", ("localhost", 7)),
        ("http://127.0.0.1:7/", ("127.0.0.1", 7)),
        ("[::1]:7", ("::1", 7)),
        ("localhost", ("localhost", 50051)),
    ],
)
def test_addresses_are_read_as_people_type_them(typed, meant):
    assert addresses.split(typed) == meant


@pytest.mark.parametrize("typed", ["", ":7", "localhost:port", "localhost:99999"])
def test_a_wrong_address_is_refused(typed):
    with pytest.raises(errors.RequestError, match="HOST:PORT"):
        addresses.split(typed)
