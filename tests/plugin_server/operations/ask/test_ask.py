import base64
import html
import io
import json

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import mapping, shape

import plugin_server
from plugin_server.core.jobs import Text
from plugin_server.errors import AccessError, RequestError, UnknownPixelSizeError
from tests.plugin_server.models.fake_endpoint import cut, silent, status, stream

QUESTION = "Is there inflammation?"


def metadata(feature):
    return feature["properties"]["metadata"]


def picture(request):
    url = request["messages"][0]["content"][0]["image_url"]["url"]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))))


def test_counts_agree_with_the_nuclei_and_patches_are_annotations(client, slide):
    result = client.ask(slide, "How many epithelial cells are there?", patches=2)
    summary, nuclei = result.summary, client.nuclei(slide)
    assert summary.measured.counts == nuclei.summary.counts
    assert summary.measured.area_mm2 == pytest.approx(client.tissue(slide).summary.tissue_mm2, 1e-3)
    assert summary.answer.startswith(f"Counted: {nuclei.summary.counts['Epithelial']} epithelial")
    assert summary.model is None

    whole, *patches = result.features
    assert shape(whole["geometry"]).bounds == (0, 0, 512, 512)
    assert json.loads(metadata(whole)["slidequery.answer_json"]) == summary.answer
    assert len(patches) == len(summary.evidence) == 2
    centres = [shape(feature["geometry"]).centroid for feature in nuclei.features]
    for feature, evidence in zip(patches, summary.evidence, strict=True):
        outline, box = shape(feature["geometry"]), evidence.box
        assert outline.bounds == (box.x, box.y, box.x + box.width, box.y + box.height)
        assert (feature["id"], metadata(feature)["slidequery.answer_id"]) == (
            evidence.id,
            whole["id"],
        )
        assert abs(shapely.contains(outline, centres).sum() - evidence.nuclei) <= 1
    again = client.ask(slide, "how many  epithelial cells are there?", patches=2)
    assert [f["id"] for f in again.features] == [f["id"] for f in result.features]


@pytest.mark.parametrize(
    ("question", "kind"), [("Is this a carcinoma?", "Epithelial"), ("Any fibrosis?", "Stromal")]
)
def test_patches_follow_the_question(client, demo_slide, question, kind):
    summary = client.ask(demo_slide, question, vlm="none").summary
    best = summary.evidence[0]
    assert best.counts[kind] / best.nuclei > summary.measured.shares[kind] + 0.1
    assert "needs a vision-language model" in summary.answer


def test_the_same_answer_streams_over_grpc(client, remote, slide):
    events = []
    result = remote.ask(slide, QUESTION, vlm="none", patches=2, on_event=events.append)
    assert result == client.ask(slide, QUESTION, vlm="none", patches=2)
    assert "".join(e.text for e in events if isinstance(e, Text)) == result.summary.answer


def test_a_client_cannot_send_a_server_to_an_endpoint(remote, slide, endpoint):
    server = endpoint()
    with pytest.raises(AccessError, match="does not offer"):
        remote.ask(slide, QUESTION, vlm=server.url)
    assert server.headers == []


def test_an_endpoint_gets_only_the_pixels_asked_about(client, slide, tissue, endpoint):
    server = endpoint()
    triangle = mapping(shapely.Polygon([(0, 0), (512, 0), (0, 512)]))
    client.ask(slide, QUESTION, vlm=server.url, roi=triangle, retrieval="none")
    (request,) = server.requests
    sent = picture(request).astype(int)
    assert np.abs(sent[:200, :200] - tissue[:200, :200]).mean() < 4
    assert np.abs(sent[300:, 300:] - 243).max() <= 2
    assert "Jane" not in json.dumps(request) + "".join(map(str, server.headers))


@pytest.mark.parametrize(
    ("trouble", "named"),
    [
        (silent, "timed out"),
        (status(429), "HTTP 429"),
        (status(500), "HTTP 500"),
        (stream(""), "empty reply"),
        (cut("It is a"), "cut its stream short"),
    ],
)
def test_measurements_and_finished_patches_outlive_a_failure(
    client, engine, slide, endpoint, monkeypatch, trouble, named
):
    limits = {"endpoint_timeout_s": 1, "endpoint_retries": 0, "endpoint_concurrency": 1}
    monkeypatch.setattr(engine, "settings", engine.settings.model_copy(update=limits))
    server = endpoint(lambda number: trouble if number >= 2 else f"Seen {number}.")
    result = client.ask(slide, "What is this?", vlm=server.url + "#m")
    summary = result.summary
    assert summary.answer.startswith("Measured: ")
    assert sum(summary.measured.counts.values()) > 100
    assert (summary.overview, summary.evidence[0].said) == ("Seen 0.", "Seen 1.")
    assert named in summary.evidence[1].failure
    assert named in summary.failures[0]
    assert summary.failures[0] in summary.answer
    assert (summary.conclusion, len(result.features)) == ("", 4)


@pytest.mark.parametrize(
    "text",
    [
        "https://example.invalid/page",
        "<html><script>alert(1)</script></div><tumor> &amp;",
        "![x](https://example.invalid/x.png) 2*3*4\n```",
    ],
)
def test_model_text_shows_literally(client, slide, endpoint, text):
    result = client.ask(slide, QUESTION, vlm=endpoint(lambda _: text).url, patches=1)
    whole, patch = map(metadata, result.features)
    assert result.summary.conclusion == json.loads(patch["slidequery.said_json"]) == text
    assert json.loads(whole["slidequery.answer_json"]) == result.summary.answer
    assert not any(mark in value for value in (*whole.values(), *patch.values()) for mark in "\n\t")
    for feature in result.features:
        description = metadata(feature)["ANNOTATION_DESCRIPTION"]
        inner = description.removeprefix('<html><div style="white-space:pre-wrap">')
        inner = inner.removesuffix("</div></html>")
        assert description.startswith("<html>")
        assert "<" not in inner.replace("<br>", "")
        assert text in html.unescape(inner.replace("<br>", "\n"))


def test_a_follow_up_reuses_region_patches_and_descriptions(
    client, slide, demo_slide, endpoint, tmp_path
):
    server = endpoint(lambda number: f"Reply {number}.")
    options = {"vlm": server.url, "mode": "description"}
    first = client.ask(slide, "Any fibrosis?", region=(0, 0, 400, 500), **options)
    first.save(tmp_path / "first.geojson")
    asked = len(server.requests)
    second = client.ask(slide, "And epithelium?", follow=tmp_path / "first.geojson", **options)
    assert [f["geometry"] for f in second.features] == [f["geometry"] for f in first.features]
    assert [e.said for e in second.summary.evidence] == [e.said for e in first.summary.evidence]
    (request,) = server.requests[asked:]
    assert (
        f"Any fibrosis?\nEarlier answer: {first.summary.conclusion}"
        in request["messages"][0]["content"]
    )
    assert not {f["id"] for f in first.features} & {f["id"] for f in second.features}

    with pytest.raises(RequestError, match="another slide"):
        client.ask(demo_slide, "And?", follow=first)
    with pytest.raises(RequestError, match="same region"):
        client.ask(slide, "And?", follow=first, region=(0, 0, 300, 300))
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(RequestError, match="no answers to follow up"):
        client.ask(slide, "And?", follow=tmp_path / "other.json")


def test_the_paper_preset_on_a_region(client, slide):
    result = client.ask(
        slide, QUESTION, vlm="none", preset="paper", patches=9, region=(50, 20, 450, 300)
    )
    boxes = {shape(feature["geometry"]).bounds for feature in result.features[1:]}
    assert len(boxes) == 9
    assert {(50, 20, 200, 120), (260, 160, 500, 320)} <= boxes


@pytest.mark.parametrize("kind", ["macenko", "vahadane"])
def test_normalised_nuclei_are_much_the_same_nuclei(client, slide, kind):
    plain, normalised = (
        client.ask(
            slide, "How many cells?", normalisation=name, region=(100, 200, 300, 250)
        ).summary
        for name in ("none", kind)
    )
    totals = [sum(summary.measured.counts.values()) for summary in (plain, normalised)]
    assert totals[1] == pytest.approx(totals[0], rel=0.25)
    assert normalised.measured != plain.measured
    assert f"after {kind.title()}" in normalised.answer


def test_a_blank_slide_gives_an_empty_collection(client, blank_slide):
    result = client.ask(blank_slide, QUESTION)
    assert result.geojson()["features"] == []
    assert result.summary.answer.startswith("No tissue")
    assert result.summary.model is None


def test_only_he_needs_a_pixel_size(client, tissue, tmp_path):
    Image.fromarray(tissue).save(tmp_path / "he.png")
    Image.fromarray(tissue).convert("L").convert("RGB").save(tmp_path / "grey.png")
    with pytest.raises(UnknownPixelSizeError, match="--mpp"):
        client.ask(tmp_path / "he.png", "How many cells?")
    summary = client.ask(tmp_path / "grey.png", "How many cells?").summary
    assert (summary.measured.stain, summary.measured.counts) == ("greyscale", {})


@pytest.mark.parametrize(
    ("name", "stain"), [("os2_ki67_a.ome.tif", "immunostain"), ("test3_dapi.ndpi", "fluorescence")]
)
def test_real_slides_of_other_stains(client, shared, name, stain):
    summary = client.ask(shared / "data" / "slides" / name, QUESTION, vlm="none").summary
    assert (summary.measured.stain, summary.measured.counts, summary.evidence) == (stain, {}, [])


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "vote"},
        {"patches": -1},
        {"vlm": "nonsense"},
        {"reasoner": "none", "mode": "description"},
    ],
)
def test_wrong_choices(client, slide, options):
    with pytest.raises(plugin_server.SlideQueryError):
        client.ask(slide, QUESTION, **options)


def test_the_command(run_cli, slide, client, tmp_path):
    expected = client.ask(slide, "How many lymphocytes?").summary
    done = run_cli(
        "ask", slide, expected.question, "--json", "-o", "a.geojson", "--preview", "a.png"
    )
    assert json.loads(done.stdout) == expected.model_dump(mode="json")
    assert {"answer", "model", "measured", "evidence"} <= json.loads(done.stdout).keys()
    assert (tmp_path / "a.png").exists()
    done = run_cli("ask", slide, QUESTION, "--vlm", "none", "--follow", "a.geojson")
    assert "Patches (the richest in lymphocytes)" in done.stdout
    run_cli("ask", slide, QUESTION, "--vlm", "none", "-o", "b.geojson")
    done = run_cli("ask", slide, "Is it malignant?", "--vlm", "none", "--follow", "b.geojson")
    assert "Patches (those of the earlier answer)" in done.stdout
    done = run_cli("ask", slide, " ")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


def test_a_long_conversation_keeps_its_history_and_one_label(remote, slide):
    questions = ["How many stromal cells?", "And lymphocytes?"] * 4
    results = [remote.ask(slide, questions[0], patches=1)]
    for question in questions[1:]:
        results.append(remote.ask(slide, question, follow=results[-1]))
    last = results[-1].summary
    assert (last.value, last.unit) == (last.measured.counts["Lymphocyte"], "lymphocytes")
    assert [turn[0] for turn in json.loads(last.conversation)["turns"]] == questions
    names = [result.features[0]["properties"].get("name") for result in results]
    assert names == [questions[0]] + [None] * 7


def test_without_a_medical_model_it_says_how_to_get_one(client, slide, monkeypatch):
    monkeypatch.setattr("plugin_server.models.language.catalogue.has_gpu_driver", lambda: False)
    summary = client.ask(slide, "What is the diagnosis?").summary
    assert (summary.model, summary.value, len(summary.evidence)) == (None, None, 3)
    assert "medgemma" in summary.answer
    assert summary.answer.startswith("Measured: ")
