import json
import re
import signal
import subprocess
import sys

import pytest
from PIL import Image

import plugin_server
from plugin_server import errors


def test_the_demo_runs_through_a_server_and_writes_its_files(run_cli, tmp_path):
    done = run_cli("demo", "-o", "out")

    assert done.returncode == 0, done.stderr
    assert "gRPC on 127.0.0.1" in done.stderr
    found, asked = (
        json.loads((tmp_path / f"out/{n}.geojson").read_bytes()) for n in ("find", "ask")
    )
    assert asked["features"][0]["geometry"] == found["features"][0]["geometry"]
    assert Image.open(tmp_path / "out" / "preview.png").height > 1600
    assert Image.open(tmp_path / "out" / "tissue.png").height > 1600


def test_find_prints_geojson_and_an_indexed_slide_needs_no_torch(run_process, client, demo_slide):
    expected = client.find(demo_slide, "stroma", region=(900, 700, 400, 400), top=2)
    options = "--region", "900,700,400,400", "--top", 2

    done = run_process("find", demo_slide, "stroma", *options, PYTHONPROFILEIMPORTTIME="1")

    assert json.loads(done.stdout) == expected.geojson()
    assert " plugin_server.engine" in done.stderr
    assert not re.search(r"\| +(torch|transformers|httpx2)$", done.stderr, re.MULTILINE)


def test_help_imports_nothing_heavy(run_process):
    done = run_process("--help", PYTHONPROFILEIMPORTTIME="1")

    assert "find" in done.stdout
    assert not re.search(r"\| +(torch|numpy|grpc|zarr)$", done.stderr, re.MULTILINE)


def test_nuclei_through_a_server_with_an_roi_and_a_preview(run_cli, server, demo_slide, tmp_path):
    ring = [[900, 900], [1200, 900], [900, 1200], [900, 900]]
    roi = json.dumps({"type": "Polygon", "coordinates": [ring]})
    (tmp_path / "roi.geojson").write_text(roi, "utf-16")
    options = "--roi", "roi.geojson", "-o", "n.geojson", "--preview", "p.png"

    done = run_cli("nuclei", demo_slide, *options, "--server", f" http://{server.address}/")

    assert done.returncode == 0, done.stderr
    features = json.loads((tmp_path / "n.geojson").read_bytes())["features"]
    assert len(features) > 20
    assert all(sum(f["geometry"]["coordinates"][0][0]) < 2130 for f in features)
    assert Image.open(tmp_path / "p.png").width == 600


def test_a_blank_slide_is_an_empty_result(run_cli, blank_slide, tmp_path):
    done = run_cli("find", blank_slide, "lymphocytes", "-o", "out.geojson")

    assert done.returncode == 0
    assert "Nothing found" in done.stderr
    assert json.loads((tmp_path / "out.geojson").read_bytes())["features"] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.svs", "stroma"], "no file absent.svs"),
        (["junk.svs", "stroma"], "Cannot open"),
        (["SLIDE", " "], "empty"),
        (["SLIDE", "mitoses"], "mitoses"),
        (["SLIDE", "stroma", "--region", "9000,0,5,5"], "outside the slide"),
        (["SLIDE", "stroma", "--region", "0,0,-5,5"], "width"),
        (["junk.svs", "stroma", "-o", "junk.svs"], "already used"),
        (["SLIDE", "stroma", "-o", "junk.svs"], "the name of a slide"),
        (["SLIDE", "stroma", "--preview", "junk.svs"], "the name of a slide"),
        (["SLIDE", "stroma", "-o", "boxes.csv"], "writes GeoJSON, not .csv"),
        (["SLIDE", "stroma", "--preview", "boxes.pdf"], ".png or .jpg"),
        (["SLIDE", "dense", "stroma"], 'in quotes: "dense stroma"'),
    ],
)
def test_bad_input_is_one_clear_line(run_cli, demo_slide, tmp_path, arguments, words):
    (tmp_path / "junk.svs").write_text("junk")

    done = run_cli("find", *(demo_slide if a == "SLIDE" else a for a in arguments))

    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert words in line
    assert (tmp_path / "junk.svs").read_text() == "junk"


def test_no_result_is_saved_over_a_slide_or_a_link_to_one(client, blank_slide, tmp_path):
    (tmp_path / "a.NDPI").write_text("slide")
    (tmp_path / "link.geojson").symlink_to("a.NDPI")

    for name in ("a.NDPI", "link.geojson"):
        with pytest.raises(errors.RequestError, match="the name of a slide"):
            client.find(blank_slide, "stroma").save(tmp_path / name)

    assert (tmp_path / "a.NDPI").read_text() == "slide"


@pytest.mark.parametrize(("mpp", "noted"), [(0.25, True), (0.5, False)])
def test_a_pixel_size_that_contradicts_the_file_is_noted(client, demo_slide, mpp, noted):
    notes = client.find(demo_slide, "stroma", region=(900, 700, 200, 200), mpp=mpp).summary.notes

    assert (f"Read at {mpp} µm/px as asked, but the file states 0.499." in notes) == noted


def test_a_question_on_the_whole_slide_is_told_that_it_got_a_region(client, demo_slide):
    question, region = "How many lymphocytes are in the whole slide?", (900, 700, 200, 200)

    assert client.ask(demo_slide, question, region=region, vlm="none").summary.basis == "none"
    assert client.ask(demo_slide, question, vlm="none").summary.basis == "measurement"


def test_index_goes_on_past_a_bad_slide(run_cli, blank_slide):
    done = run_cli("index", "absent.svs", blank_slide)

    assert done.returncode == 1
    assert "absent.svs" in done.stderr
    assert "4 tiles" in done.stderr


def test_sigterm_lets_a_running_request_finish(demo_slide, tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDEQUERY_CACHE", str(tmp_path))
    command = [sys.executable, "-m", "plugin_server", "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=demo_slide.parent, stderr=subprocess.PIPE, text=True) as run:
        try:
            address = next(line for line in run.stderr if line.startswith("gRPC")).split()[-1]
            with plugin_server.connect(address) as client:
                summary = client.index(
                    demo_slide.name,
                    region=(0, 1024, 9, 9),
                    on_event=lambda _: run.send_signal(signal.SIGTERM),
                )
                log = run.stderr.read()
                with pytest.raises(errors.UnavailableError):
                    client.capabilities()
            assert run.wait(60) == 0
        finally:
            run.kill()

    assert summary.new_tiles == 1
    [entry] = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert (entry["method"], entry["code"]) == ("Index", "OK")
