"""What users stored with the release opens whole. record.py wrote these files."""

import csv
import json
import tomllib

import pytest
from PIL import Image

import pknet
import plugin_server
from plugin_server.core.settings import load_settings

FIND, ASK = "epithelial cells", "How many lymphocytes are there?"


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_every_setting_is_still_read(stored, monkeypatch):
    monkeypatch.setenv("SLIDEQUERY_CONFIG", str(stored / "settings.toml"))
    monkeypatch.delenv("SLIDEQUERY_CACHE")
    settings = load_settings()
    for name, written in tomllib.loads((stored / "settings.toml").read_text()).items():
        value = getattr(settings, name)
        value = value.get_secret_value() if hasattr(value, "get_secret_value") else value
        assert (value.as_posix() if hasattr(value, "as_posix") else value) == written


def test_a_finished_run_keeps_every_cell_of_its_summary(stored, tmp_path):
    assert not plugin_server.export_run(stored / "finished", "csv", tmp_path / "s.csv", per="slide")
    for was, now in zip(
        rows(stored / "finished/summary.csv"), rows(tmp_path / "s.csv"), strict=True
    ):
        was["path"] = was["path"].replace("/RECORDED", stored.as_posix())
        assert {name: now[name] for name in was} == was


@pytest.mark.parametrize("to", ["geojson", "csv", "parquet", "coco", "asap", "refpath"])
def test_a_finished_run_exports(stored, tmp_path, to):
    import pyarrow.parquet

    plugin_server.export_run(stored / "finished", to, tmp_path, queries=FIND)
    count_in = {
        "geojson": lambda file: len(json.loads(file.read_bytes())["features"]),
        "csv": lambda file: len(rows(file)),
        "parquet": lambda file: pyarrow.parquet.read_table(file).num_rows,
        "coco": lambda file: len(json.loads(file.read_bytes())["annotations"]),
        "asap": lambda file: file.read_text().count('Type="Rectangle"'),
        "refpath": lambda file: len(file.read_text().splitlines()),
    }
    assert sum(map(count_in[to], tmp_path.glob("*.*"))) == 7


def test_an_answer_is_followed_up_on_its_patches(stored, upgraded):
    earlier = json.loads((stored / "answer.geojson").read_bytes())["slidequery"]
    slide, answer = stored / "slides/a.tiff", stored / "answer.geojson"
    later = upgraded.ask(slide, "And stromal cells?", follow=answer, vlm="none").summary
    assert [patch.box.model_dump() for patch in later.evidence] == [
        patch["box"] for patch in earlier["evidence"]
    ]


def test_a_trained_checkpoint_gives_the_same_box(stored, expected):
    with Image.open(stored / "slides/a.tiff") as image:
        found = pknet.load(stored / "trained.safetensors").ground(image, "epidermis", mpp=0.5)
    assert found.box_xyxy == pytest.approx(expected["trained"]["box_xyxy"], abs=0.5)
    assert found.score == pytest.approx(expected["trained"]["score"], abs=0.005)
