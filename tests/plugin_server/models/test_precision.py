"""int8, as on a CPU, against float32, as on a GPU."""

import json
from contextlib import closing

import pytest

import plugin_server
from benchmarks.scan_cohort import write_cohort
from plugin_server.core.settings import load_settings
from plugin_server.scans.engine import ScanEngine

REGION = "700,600,900,900"


def test_both_precisions_give_one_table_from_indexes_of_their_own(run_cli, demo_slide, tmp_path):
    def measured(precision):
        own = {"SLIDEQUERY_PRECISION": precision, "SLIDEQUERY_CACHE": str(tmp_path / "cache")}
        run_cli("measure", demo_slide, "--region", REGION, "-o", f"{precision}.geojson", **own)
        return json.loads((tmp_path / f"{precision}.geojson").read_bytes())["slidequery"]

    int8, floats = measured("int8"), measured("float32")

    assert (int8["precision"], floats["precision"]) == ("int8", "float32")
    assert floats["regions"][0]["values"] == pytest.approx(int8["regions"][0]["values"], rel=2e-3)
    groups = [json.loads(path.read_bytes()) for path in tmp_path.glob("cache/*.zarr/zarr.json")]
    assert sorted(group["attributes"]["precision"] for group in groups) == ["float32", "int8"]


def test_a_server_states_the_precision(remote, demo_slide):
    region = 900, 700, 400, 400

    for result in (
        remote.nuclei(demo_slide, region=region),
        remote.tissue(demo_slide, region=region),
        remote.find(demo_slide, "stroma", region=region),
        remote.ask(demo_slide, "How many nuclei are there?", region=region, vlm="none"),
    ):
        assert result.summary.precision in ("int8", "float32")


def test_a_run_keeps_to_the_precision_that_it_began_in(run_cli, tmp_path):
    _, later = write_cohort(tmp_path / "slides", 2, side=320)
    later.rename(tmp_path / "later")
    scan = "scan", "slides", "-o", "run", "--find", "stromal cells"
    assert run_cli(*scan, SLIDEQUERY_PRECISION="float32").returncode == 0
    (tmp_path / "later").rename(later)

    refused = run_cli(*scan, SLIDEQUERY_PRECISION="int8")
    assert "precision was float32 and is now int8" in refused.stderr
    assert run_cli(*scan).returncode == 0

    results = [json.loads(path.read_bytes()) for path in tmp_path.glob("run/**/find-*.geojson")]
    assert [result["slidequery"]["precision"] for result in results] == ["float32"] * 2
    manifest = json.loads((tmp_path / "run" / "manifest.json").read_bytes())
    assert manifest["settings"]["find"]["precision"] == "float32"


def test_auto_asks_a_worker_unless_the_slide_is_indexed_in_floats(
    borrowing_engine, write_slide, tissue, tmp_path, monkeypatch
):
    monkeypatch.setattr("plugin_server.models.precision.has_gpu_driver", lambda: True)
    slide = write_slide(tissue)

    def nuclei(kind=ScanEngine, **settings):
        with closing(kind(load_settings(cache=tmp_path, **settings))) as engine:
            client = plugin_server.Client(engine)
            return client.nuclei(slide).summary.precision, client.capabilities().devices

    precision, devices = nuclei()
    assert precision == ("int8" if devices == ["cpu"] else "float32")
    nuclei(borrowing_engine, precision="float32")
    assert nuclei() == ("float32", [])
