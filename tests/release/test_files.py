"""What users stored with the release opens whole. record.py wrote these files."""

import csv
import json
import shutil
import tomllib

import pytest
from PIL import Image

import pknet
import plugin_server
from plugin_server.api.scans import ScanRequest
from plugin_server.core.jobs import Job
from plugin_server.core.settings import load_settings
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.records import ScanQuery
from plugin_server.scans.plan import make_plan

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
    counted = upgraded.ask(slide, "And stromal cells?", follow=answer, vlm="none")
    assert counted.summary.value == counted.summary.measured.counts["Stromal"]
    later = upgraded.ask(slide, "Is it malignant?", follow=counted, vlm="none").summary
    assert [patch.box.model_dump() for patch in later.evidence] == [
        patch["box"] for patch in earlier["evidence"]
    ]


@pytest.mark.slow
def test_a_trained_checkpoint_gives_the_same_box(stored, expected):
    with Image.open(stored / "slides/a.tiff") as image:
        found = pknet.load(stored / "trained.safetensors").ground(image, "epidermis", mpp=0.5)
    assert found.box_xyxy == pytest.approx(expected["trained"]["box_xyxy"], abs=0.5)
    assert found.score == pytest.approx(expected["trained"]["score"], abs=0.005)


@pytest.mark.parametrize(
    ("run", "asked"),
    [
        ("finished", {"find": FIND, "ask": ASK, "vlm": "none"}),
        ("finished", {"measure": True}),
        ("unfinished", {"find": FIND, "ask": ASK, "vlm": "none"}),
        ("unfinished-pknet", {"find": FIND, "grounder": "pknet"}),
    ],
)
def test_going_on_is_refused_and_leaves_the_run_as_it_was(stored, upgraded, run, asked):
    def contents():
        return {file: file.read_bytes() for file in (stored / run).rglob("[!.]*") if file.is_file()}

    before = contents()

    with pytest.raises(plugin_server.SlideQueryError, match=r"another release.*a new folder"):
        upgraded.scan(stored / "slides.csv", stored / run, **asked)

    assert contents() == before


@pytest.mark.parametrize("run", ["unfinished", "unfinished-pknet"])
def test_an_unfinished_run_exports_what_it_has(stored, tmp_path, run):
    plugin_server.export_run(stored / run, "geojson", tmp_path, queries=FIND)

    [was], [now] = (stored / run).glob("*/*/find-*.geojson"), tmp_path.glob("*.geojson")
    ids = [[each["id"] for each in json.loads(f.read_bytes())["features"]] for f in (was, now)]
    assert ids[0] == ids[1] != []


def edited_copy(stored, name, pattern, edit):
    """The finished run as the release would have written it in other circumstances."""
    run = shutil.copytree(stored / "finished", stored / name)
    file = min(run.glob(pattern))
    edit(values := json.loads(file.read_bytes()))
    file.write_text(json.dumps(values))
    return run


def test_auto_goes_on_meaning_the_model_that_began_the_run(stored, upgraded_engine):
    question = ScanQuery(kind="ask", text=ASK).id

    def as_with_auto(manifest):
        manifest["settings"]["ask"]["vlm"] = "auto"
        manifest["models"][question] = "HuggingFaceTB/SmolVLM-256M-Instruct"

    run = edited_copy(stored, "auto", "manifest.json", as_with_auto)
    request = ScanRequest(input=str(stored / "slides.csv"), run=str(run), ask=(ASK,))
    plan = make_plan(upgraded_engine, request, RunFolder(run), Job(trusted=True))
    assert plan.pinned.vlms == {question: "smolvlm"}
