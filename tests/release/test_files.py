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
    later = upgraded.ask(slide, "And stromal cells?", follow=answer, vlm="none").summary
    assert [patch.box.model_dump() for patch in later.evidence] == [
        patch["box"] for patch in earlier["evidence"]
    ]


@pytest.mark.slow
def test_a_trained_checkpoint_gives_the_same_box(stored, expected):
    with Image.open(stored / "slides/a.tiff") as image:
        found = pknet.load(stored / "trained.safetensors").ground(image, "epidermis", mpp=0.5)
    assert found.box_xyxy == pytest.approx(expected["trained"]["box_xyxy"], abs=0.5)
    assert found.score == pytest.approx(expected["trained"]["score"], abs=0.005)


def test_an_index_is_taken_over_without_finding_its_nuclei_again(
    stored, upgraded, upgraded_engine, expected, monkeypatch
):
    def refuse(task, _job):
        raise AssertionError(f"the workers were given {type(task).__name__}")

    monkeypatch.setattr(upgraded_engine.pool, "_submit", refuse)
    for name, counts in expected["counts"].items():
        found = upgraded.nuclei(stored / f"slides/{name}.tiff", nuclei_model="breast-1")
        assert found.summary.counts == counts


def result_files(run):
    return {file: file.read_bytes() for file in run.glob("results/*/*.*")}


def test_a_finished_run_has_nothing_left_to_do(stored, upgraded):
    run = shutil.copytree(stored / "finished", stored / "finished again")
    before = result_files(run)
    summary = upgraded.scan(stored / "slides.csv", run, find=FIND, ask=ASK, vlm="none")
    assert (summary.done, summary.reused) == (2, 2)
    assert before.items() <= result_files(run).items()


def test_an_unfinished_run_finishes_with_the_models_that_it_began_with(stored, upgraded):
    run = stored / "unfinished"
    before = result_files(run)
    summary = upgraded.scan(stored / "slides.csv", run, find=FIND, ask=ASK, vlm="none")
    assert (summary.done, summary.reused, summary.failed) == (2, 1, 0)
    assert before.items() <= result_files(run).items()
    same = ["slide", "query", "status", "hits", "box_area_px", "lymphocyte_nuclei", "model", "arm"]
    for was, now in zip(
        rows(stored / "finished/summary.csv"), rows(run / "summary.csv"), strict=True
    ):
        compared = [name for name in same if now["kind"] == "find" or name != "hits"]
        assert [now[name] for name in compared] == [was[name] for name in compared]
        assert (now["revision"] == "1") == (now["slide"] == "slides/a.tiff")
    assert any("revisions 1 and" in note for note in summary.notes)
    assert upgraded.scan(stored / "slides.csv", run, find=FIND, ask=ASK, vlm="none").reused == 2


def test_a_released_run_refuses_what_would_mix_its_results(stored, upgraded):
    given = {"find": FIND, "ask": ASK, "vlm": "none"}
    for name, value in {"shape": "outline", "tissue_model": "colon", "min_score": 0.5}.items():
        with pytest.raises(plugin_server.SlideQueryError, match=f"{name} was"):
            upgraded.scan(stored / "slides.csv", stored / "finished", **given, **{name: value})


@pytest.mark.slow
def test_a_run_of_the_compact_network_finishes_with_the_released_weights(stored, upgraded):
    run = stored / "unfinished-pknet"
    summary = upgraded.scan(stored / "slides.csv", run, find=FIND, grounder="pknet")
    assert (summary.done, summary.reused) == (2, 1)
    assert [row["model"] for row in rows(run / "summary.csv")] == ["pknet-compact-747f297d267b"] * 2


def edited_copy(stored, name, pattern, edit):
    """The finished run as the release would have written it in other circumstances."""
    run = shutil.copytree(stored / "finished", stored / name)
    file = min(run.glob(pattern))
    edit(values := json.loads(file.read_bytes()))
    file.write_text(json.dumps(values))
    return run


def test_a_slide_that_the_release_read_only_in_part_is_scanned_again(stored, upgraded):
    def add_the_note(outcome):
        for result in outcome["queries"].values():
            result["summary"]["notes"].append("The file is damaged: 900 pixels were left out.")

    run = edited_copy(stored, "partly read", "results/*/outcome.json", add_the_note)
    summary = upgraded.scan(stored / "slides.csv", run, find=FIND, ask=ASK, vlm="none")
    assert (summary.done, summary.reused) == (2, 1)
    assert not any("damaged" in row["notes"] for row in rows(run / "summary.csv"))


def test_auto_goes_on_meaning_the_model_that_began_the_run(stored, upgraded_engine):
    question = ScanQuery(kind="ask", text=ASK).id

    def as_with_auto(manifest):
        manifest["settings"]["ask"]["vlm"] = "auto"
        manifest["models"][question] = "HuggingFaceTB/SmolVLM-256M-Instruct"

    run = edited_copy(stored, "auto", "manifest.json", as_with_auto)
    request = ScanRequest(input=str(stored / "slides.csv"), run=str(run), ask=(ASK,))
    plan = make_plan(upgraded_engine, request, RunFolder(run), Job(trusted=True))
    assert plan.pinned.vlms == {question: "smolvlm"}
