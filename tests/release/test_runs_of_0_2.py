"""Runs of 0.2 open whole, and never get results of a later tissue map. See record_runs.py."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import plugin_server
from plugin_server.core.settings import load_settings
from plugin_server.scans.engine import ScanEngine
from tests.release.test_files import rows

HERE = Path(__file__).parent
QUERIES = {"find": "stroma", "ask": "How much stroma is there?", "measure": True, "vlm": "none"}


@pytest.fixture
def study(tmp_path):
    """A copy of the runs with their slides, as if the release had written them there."""
    folder = shutil.copytree(HERE / "0.2.0/runs", tmp_path.resolve() / "study")
    shutil.copytree(HERE / "0.1.0/slides", folder / "slides")
    for file in folder.glob("*/manifest.json"):
        file.write_text(file.read_text().replace("/RECORDED", folder.as_posix()))
    return folder


@pytest.fixture
def upgraded(study):
    """Today's client, which keeps the model that the release taught."""
    settings = load_settings(cache=study / "cache", tissue_models=study / "models")
    with closing(ScanEngine(settings)) as engine:
        yield plugin_server.Client(engine)


def assert_keeps_every_cell(written, exported, study):
    before = rows(written)
    assert before
    for was, now in zip(before, rows(exported), strict=True):
        was = {name: cell.replace("/RECORDED", study.as_posix()) for name, cell in was.items()}
        assert {name: now[name] for name in was} == was


def test_a_run_keeps_every_cell_of_its_summary(study, tmp_path):
    plugin_server.export_run(study / "finished", "csv", tmp_path / "s.csv", per="slide")

    assert_keeps_every_cell(study / "finished/summary.csv", tmp_path / "s.csv", study)


@pytest.mark.parametrize("run", ["finished", "unfinished", "taught"])
def test_a_run_keeps_every_figure_and_gains_no_class(study, tmp_path, run):
    plugin_server.export_run(study / run, "csv", tmp_path / "m.csv", per="region")

    assert_keeps_every_cell(study / run / "measurements.csv", tmp_path / "m.csv", study)
    assert "muscle_mm2" not in rows(tmp_path / "m.csv")[0]


def test_a_run_exports_every_hit(study, tmp_path):
    def outlines(files):
        features = (each for file in files for each in json.loads(file.read_bytes())["features"])
        return {feature["id"]: feature["geometry"] for feature in features}

    plugin_server.export_run(study / "finished", "geojson", tmp_path / "out", queries="stroma")

    stored = outlines(study.glob("finished/results/*/find-*.geojson"))
    assert stored
    assert outlines(tmp_path.glob("out/*.geojson")) == stored


@pytest.mark.parametrize(
    ("run", "asked"),
    [
        ("finished", QUERIES),
        ("finished", {"find": "muscle"}),
        ("unfinished", {"measure": True}),
        ("unfinished", {"find": "stroma"}),
        ("taught", {"measure": True}),
    ],
)
def test_going_on_is_refused_and_leaves_the_run_as_it_was(study, upgraded, run, asked):
    def contents():
        return {file: file.read_bytes() for file in (study / run).rglob("[!.]*") if file.is_file()}

    before = contents()

    with pytest.raises(plugin_server.SlideQueryError, match=r"another release.*a new folder"):
        upgraded.scan(study / "slides.csv", study / run, **asked)

    assert contents() == before
