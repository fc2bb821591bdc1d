import base64
import http.client
import io
import json
import struct
import time

import numpy as np
import openslide
import pytest
from PIL import Image


def features_of(replies):
    return [json.loads(text) for r in replies for text in r.get("features", {}).get("geojson", [])]


def encoded(image, kind="PNG"):
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.fixture
def upload(http_server, post):
    """Send an image as QuPath would, and return the plan."""

    def send(pixels, mpp=0.5, skip=0, **extra):
        image = Image.fromarray(pixels)
        size = {"width": image.width, "height": image.height, "mppX": mpp, "mppY": mpp}
        status, [plan] = post(http_server, "BeginUpload", size | extra)
        assert status == 200, plan
        for index, piece in list(enumerate(plan.get("pieces", [])))[skip:]:
            x, y = piece.get("x", 0), piece.get("y", 0)
            part = image.crop((x, y, x + piece["width"], y + piece["height"]))
            body = {"index": index, "image": encoded(part.reduce(plan["downsample"]))}
            assert post(http_server, "PutPiece", {"slide": plan["slide"], **body})[0] == 200
        return plan

    return send


def test_find_gives_what_grpc_gives(http_server, post, remote, demo_slide):
    region = {"x": 800, "y": 600, "width": 900, "height": 900}
    body = {"slide": demo_slide.name, "expression": "stroma", "scope": {"region": region}}

    status, replies = post(http_server, "Find", body)

    expected = remote.find(demo_slide, "stroma", region=list(region.values()))
    assert status == 200
    assert features_of(replies) == list(expected.features) != []
    assert replies[-2]["summary"]["hits"] == len(expected.features)
    assert "error" not in replies[-1]


def test_errors_carry_their_code_and_remedy(http_server, post, demo_slide):
    status, [unary] = post(http_server, "DescribeSlide", {"slide": "none.svs"})
    _, [end] = post(http_server, "Find", {"slide": demo_slide.name, "expression": "mitoses"})

    assert (status, unary["code"]) == (404, "not_found")
    assert end["error"]["code"] == "invalid_argument"
    assert "mitoses" in end["error"]["message"]


def test_a_misspelt_field_is_refused_rather_than_ignored(http_server, post, demo_slide):
    status, [reply] = post(http_server, "DescribeSlide", {"slide": demo_slide.name, "scoop": {}})

    assert (status, reply["code"]) == (400, "invalid_argument")


def test_a_silent_model_gets_heartbeats_and_a_closed_socket_frees_it(
    http_server, engine, write_slide, tissue, monkeypatch
):
    monkeypatch.setattr("plugin_server.rpc.service.HEARTBEAT_S", 0.05)
    monkeypatch.setattr(engine.pool._calls, "put", lambda call: None)  # no worker ever answers
    data = json.dumps({"slide": str(write_slide(tissue[:200, :208]))}).encode()
    connection = http.client.HTTPConnection(http_server.address)
    headers = {"Content-Type": "application/connect+json"}
    route = "/slidequery.v1.SlideQuery/Index"
    connection.request("POST", route, struct.pack(">BI", 0, len(data)) + data, headers)
    reply = connection.getresponse()

    beats = [json.loads(reply.read(struct.unpack(">BI", reply.read(5))[1])) for _ in range(10)]
    busy = engine.slots._value
    connection.close()
    for _ in range(600):
        if engine.slots._value > busy:
            break
        time.sleep(0.05)

    assert all("progress" in beat for beat in beats)
    assert engine.slots._value == busy + 1 == engine.settings.max_requests


@pytest.mark.parametrize("scale", [1, 2])
def test_uploaded_pixels_give_the_boxes_of_the_file(
    http_server, post, upload, client, write_slide, tissue, scale
):
    pixels = np.tile(tissue, (1, 3, 1))[:500, :1300].repeat(scale, 0).repeat(scale, 1)
    plan = upload(pixels, 0.5 / scale)

    _, replies = post(http_server, "Find", {"slide": plan["slide"], "expression": "epithelium"})

    by_path = client.find(write_slide(pixels, mpp=0.5 / scale), "epithelium").features
    assert plan["downsample"] == scale
    assert [f["geometry"] for f in features_of(replies)] == [f["geometry"] for f in by_path] != []


def test_the_same_pixels_meet_their_index_again_and_others_do_not(
    http_server, post, upload, tissue
):
    def new_tiles(pixels):
        _, replies = post(http_server, "Index", {"slide": upload(pixels)["slide"]})
        return replies[-2]["summary"].get("newTiles", 0)

    assert [new_tiles(p) for p in (tissue[:99], tissue[:99], tissue[99:198])] == [1, 0, 1]


def test_an_upload_is_measured_with_the_tissue_around_it_or_not_at_all(
    http_server, post, upload, client, write_slide, demo_slide
):
    with openslide.OpenSlide(demo_slide) as slide:  # the epidermis lies in the second tile
        pixels = np.asarray(slide.read_region((0, 1100), 0, (1536, 1000)).convert("RGB"))
    scope = {"region": {"x": 700, "width": 300, "height": 1000}}

    def measured(**extra):
        slide = upload(pixels, scope=scope, **extra)["slide"]
        return post(http_server, "Measure", {"slide": slide, "scope": scope})[1]

    (row,) = client.measure(write_slide(pixels), region=(700, 0, 300, 1000)).summary.regions

    assert any(value for name, value in row.values.items() if "margin" in name)
    assert measured()[-2]["summary"]["regions"][0]["values"] == pytest.approx(row.values)
    assert measured(contextUm=0)[-1]["error"]["code"] == "out_of_range"


def test_a_piece_may_be_sent_again_but_not_changed(http_server, post, upload, tissue):
    piece = {"slide": upload(tissue)["slide"], "index": 0}

    def status(pixels):
        return post(http_server, "PutPiece", piece | {"image": encoded(Image.fromarray(pixels))})[0]

    assert (status(tissue), status(np.full_like(tissue, 243))) == (200, 400)


def test_an_overview_spares_sending_glass(upload, tissue):
    pixels = np.full((2048, 2048, 3), 243, np.uint8)
    pixels[100:300, 100:300] = tissue[200:400, 200:400]

    plan = upload(pixels, overview=encoded(Image.fromarray(pixels).reduce(16), "JPEG"))

    assert len(plan["pieces"]) == 1


def test_an_upload_is_not_searched_where_pixels_are_lacking(http_server, post, upload, tissue):
    pixels = np.tile(tissue[:64], (1, 5, 1))
    short = upload(pixels, skip=1)
    part = upload(pixels, scope={"region": {"width": 50, "height": 50}})
    ended = upload(pixels[:, :64])
    post(http_server, "EndUpload", {"slide": ended["slide"]})

    for plan, words in ((short, "missing"), (part, "reaches past"), (ended, "ended")):
        _, replies = post(http_server, "Index", {"slide": plan["slide"]})
        assert words in replies[-1]["error"]["message"]


@pytest.mark.parametrize(
    ("index", "image", "words"),
    [
        (0, encoded(Image.new("RGB", (10, 64))), "not 64 x 64"),
        (0, encoded(Image.new("1", (9000, 9000))), "exceeds"),
        (0, encoded(Image.new("L", (64, 64))), "greyscale"),
        (0, "AAAA", "not a whole PNG"),
        (7, "AAAA", "no piece 7"),
    ],
    ids=["size", "huge", "grey", "junk", "index"],
)
def test_a_wrong_piece_is_refused(http_server, post, upload, tissue, index, image, words):
    body = {"slide": upload(tissue[:64, :64], skip=1)["slide"], "index": index, "image": image}

    status, [reply] = post(http_server, "PutPiece", body)

    assert status != 200
    assert words in reply["message"]


def test_an_upload_needs_a_pixel_size_and_a_sane_extent(http_server, post):
    _, [unknown] = post(http_server, "BeginUpload", {"width": 99, "height": 99})
    _, [vast] = post(http_server, "BeginUpload", {"width": 10**6, "height": 10**6, "mppX": 0.5})

    assert "pixel size" in unknown["message"]
    assert vast["code"] == "resource_exhausted"
