import json
import os
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.scan_cohort import crops, write_slide
from plugin_server.errors import RequestError, StorageError
from plugin_server.scans import kinds, recorded

STROMA, NESTS = "stromal cells", "epithelial cells"
COUNT = "How many lymphocytes are there?"


def test_a_scan_gives_what_find_and_ask_give(client, cohort, run, rows):
    slides = cohort(2)
    summary = client.scan(slides, run, find=[STROMA, NESTS], ask=COUNT, vlm="none")
    assert (summary.state, summary.slides, summary.done, summary.failed) == ("finished", 2, 2, 0)
    assert [(row["slide"], row["query"], row["status"]) for row in rows(run)] == [
        (f"s{number}.tiff", query, "done") for number in (0, 1) for query in (STROMA, NESTS, COUNT)
    ]
    for row in rows(run):
        if row["kind"] == "find":
            alone = client.find(slides / row["slide"], row["query"])
            assert int(row["hits"]) == alone.summary.hits
        else:
            alone = client.ask(slides / row["slide"], row["query"], vlm="none")
            assert row["answer"] == alone.summary.conclusion
        assert json.loads((run / row["geojson"]).read_bytes()) == alone.geojson()
    assert sum(int(row["hits"]) for row in rows(run) if row["kind"] == "find") > 0
    manifest = json.loads((run / "manifest.json").read_bytes())
    assert manifest["format_version"] == 1
    assert manifest["settings"]["find"]["nuclei_model"] == client.index(slides / "s0.tiff").model
    assert manifest["slides"][1]["fingerprint"] == client.describe(slides / "s1.tiff").fingerprint


def test_a_slide_is_indexed_once_and_behind_other_work(client, engine, tmp_path, run, monkeypatch):
    write_slide(tmp_path / "new" / "s.tiff", next(crops(256, seed=77)))
    submit, seen = engine.pool._submit, []

    def spy(task, job):
        seen.append(job.background)
        return submit(task, job)

    monkeypatch.setattr(engine.pool, "_submit", spy)
    client.scan(
        tmp_path / "new", run, find=[STROMA, NESTS], ask=COUNT, grounder="cells", vlm="none"
    )
    assert seen == [True]


def test_only_what_is_new_is_done(client, cohort, run, rows, stamps, contents):
    slides = cohort(2)
    client.scan(slides, run, find=STROMA)
    before = stamps(run, "find-*")
    assert client.scan(slides, run, find="Stromal  cells").reused == 2
    cohort("s2.tiff", first=2)
    assert client.scan(slides, run, find=STROMA).reused == 2
    summary = client.scan(slides, run, find=NESTS)
    assert (summary.reused, len(rows(run))) == (0, 6)
    assert STROMA in summary.notes[0]
    assert before.items() <= stamps(run, "find-*").items()
    client.scan(slides, run.with_name("at once"), find=[STROMA, NESTS])
    assert contents(run) == contents(run.with_name("at once"))


def test_similar_names_get_an_output_each(client, cohort, run, rows):
    names = ["a.1.svs", "a.2.svs", "A.2.tiff", "x/s.svs", "y/s.svs", "z/" + "é" * 120 + ".svs"]
    client.scan(cohort(*names), run, find=STROMA)
    assert [row["slide"] for row in rows(run)] == names
    assert len({row["fingerprint"] for row in rows(run)}) == 6
    assert len({(run / row["geojson"]).read_bytes() for row in rows(run)}) == 6


def test_a_bad_slide_fails_alone(run_cli, client, cohort, run, rows):
    slides = cohort(1)
    client.index(slides / "s0.tiff")
    (slides / "cut.svs").write_bytes((slides / "s0.tiff").read_bytes()[:100])
    write_slide(slides / "unscaled.tiff", next(crops(256)), mpp=None)
    done = run_cli("scan", slides, "-o", run, "--find", STROMA)
    assert done.returncode == 1
    assert "1 of 3 slides done, 2 failed" in done.stderr
    assert "Traceback" not in done.stderr
    cut, good, unscaled = rows(run)
    assert (cut["status"], cut["hits"], good["status"]) == ("failed", "", "done")
    assert "cut.svs" in cut["error"]
    assert "--mpp" in unscaled["error"]

    (slides / "cut.svs").unlink()
    summary = client.scan(slides, run, find=STROMA, mpp=0.25)
    assert (summary.slides, summary.done, summary.reused) == (2, 2, 1)
    assert [row["mpp_x"] for row in rows(run)] == ["0.5", "0.25"]
    assert "0.25 µm/px was taken" in rows(run)[1]["notes"]


def test_assuming_he_later_renews_the_answers_given_without_it(client, tmp_path, run, rows):
    grey = next(crops(256)).mean(axis=2, keepdims=True).repeat(3, axis=2).astype(np.uint8)
    slide = write_slide(tmp_path / "grey.tiff", grey)
    assert client.scan(slide, run, ask=COUNT, vlm="none").done == 1
    assert rows(run)[0]["stromal_nuclei"] == ""
    assert client.scan(slide, run, ask=COUNT, vlm="none", assume_he=True).reused == 0
    assert rows(run)[0]["stromal_nuclei"].isdigit()


@pytest.mark.slow
def test_pknet_scans_as_it_finds(client, cohort, run, rows):
    slide = cohort(1) / "s0.tiff"
    client.scan(slide, run, find=STROMA, grounder="pknet")
    alone = client.find(slide, STROMA, grounder="pknet")
    assert json.loads((run / rows(run)[0]["geojson"]).read_bytes()) == alone.geojson()
    with pytest.raises(RequestError, match="grounder was pknet and is now cells"):
        client.scan(slide, run, find=STROMA)


def test_a_blank_slide_is_a_result(client, blank_slide, run, rows):
    assert client.scan(blank_slide, run, find=STROMA, ask=COUNT, vlm="none").done == 1
    assert [row["hits"] for row in rows(run)] == ["0", "0"]


def test_a_bad_query_stops_the_scan_before_it_starts(client, cohort, run, tmp_path):
    slides = cohort(1)
    (tmp_path / "q.txt").write_text(f"{STROMA}\n\nzzyzx qwfp\n")
    with pytest.raises(RequestError, match=r"q\.txt, row 3"):
        client.scan(slides, run, queries=tmp_path / "q.txt")
    with pytest.raises(RequestError, match="no model"):
        client.scan(slides, run, ask="What is this?", vlm="no such model")
    with pytest.raises(RequestError, match="needs a query"):
        client.scan(slides, run)
    assert not run.exists()


@pytest.mark.parametrize("change", [{"top": 1}, {"mpp": 0.25}, {"vlm": "smolvlm"}])
def test_other_settings_are_refused(client, cohort, run, contents, change):
    slides, given = cohort(1), {"find": STROMA, "ask": COUNT, "vlm": "none", "mpp": 0.5}
    client.scan(slides, run, **given)
    before = contents(run)
    with pytest.raises(RequestError, match=f"other settings: {min(change)} was"):
        client.scan(slides, run, **given | change)
    assert contents(run) == before


def test_a_corrected_method_keeps_finished_slides_and_says_so(
    client, cohort, run, rows, monkeypatch
):
    slides, revision = cohort(2), kinds._REVISIONS["measure"]
    client.scan(slides, run, measure=True, shard="0/2")
    monkeypatch.setitem(kinds._REVISIONS, "measure", revision + 1)

    summary = client.scan(slides, run, measure=True)

    assert (summary.done, summary.reused) == (2, 1)
    assert [int(row["revision"]) for row in rows(run)] == [revision, revision + 1]
    assert any(f"revisions {revision} and" in note for note in summary.notes)


def test_another_model_is_refused(client, cohort, run, monkeypatch):
    slides = cohort(1)
    client.scan(slides, run, find=STROMA)
    with monkeypatch.context() as patch:
        model = recorded.open_nuclei_model()
        newer = replace(model, card=replace(model.card, version="nuclei-new"))
        patch.setattr(recorded, "choose_nuclei_model", lambda *_: newer)
        with pytest.raises(RequestError, match=r"nuclei_model was .* and is now nuclei-new"):
            client.scan(slides, run, find=STROMA)
    manifest = json.loads((run / "manifest.json").read_bytes())
    manifest["models"] = dict.fromkeys(manifest["models"], "the-first")
    (run / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(RequestError, match="was answered by the-first"):
        client.scan(cohort("s1.tiff", first=1), run, find=STROMA)


def test_an_answer_that_its_model_left_unfinished_is_tried_again(client, cohort, run, rows):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}/v1?key=hunter2#model"
        summary = client.scan(cohort(1), run, find=STROMA, ask="What is this?", vlm=url)
    assert summary.failed == 1
    assert [row["status"] for row in rows(run)] == ["done", "failed"]
    assert not any(b"hunter2" in path.read_bytes() for path in run.rglob("*.*") if path.is_file())
    assert client.scan(cohort(1), run, find=STROMA, ask="What is this?", vlm="none").done == 1


def test_a_list_gives_pixel_sizes_and_columns(client, cohort, run, rows):
    listing = cohort(2) / "list.csv"
    listing.write_text("slide;mpp;status;Age\ns0.tiff;;alive;-3\ns1.tiff;;=1+1;\nlost.svs\n")
    assert client.scan(listing, run, find=STROMA).failed == 1
    assert [(row["status"], row["slide_status"], row["Age"]) for row in rows(run)] == [
        ("done", "alive", "-3"),
        ("done", "'=1+1", ""),
        ("failed", "", ""),
    ]
    listing.write_text("slide;mpp\ns0.tiff;\ns1.tiff;0,4\n")
    assert client.scan(listing, run, find=STROMA).reused == 1
    assert [row["mpp_x"] for row in rows(run)] == ["0.5", "0.4"]


def test_results_outlast_a_move_or_a_loss_of_their_slides(client, cohort, run, rows, tmp_path):
    client.scan(cohort(2), run, find=STROMA)
    moved = (tmp_path / "slides").rename(tmp_path / "moved")
    assert client.scan(moved, run, find=STROMA).reused == 2
    (moved / "s1.tiff").unlink()
    assert "stay in the run" in client.scan(moved, run, find=STROMA).notes[0]
    assert [Path(row["path"]).parent for row in rows(run)] == [moved, moved]


def test_a_namesake_from_another_folder_joins_the_run(client, cohort, run, rows):
    slides = cohort("x/s.svs", "y/s.svs")
    for folder in "xyx":
        client.scan(slides / folder, run, find=STROMA)
    assert [row["slide"] for row in rows(run)] == ["s.svs", str(slides / "y" / "s.svs")]


def test_a_run_among_its_slides_is_not_scanned(client, cohort):
    slides = cohort(1)
    assert [client.scan(slides, slides / "run", find=STROMA).slides for _ in "12"] == [1, 1]


@pytest.mark.parametrize("pattern", ["outcome.json", "*.geojson"])
def test_a_damaged_result_is_made_again(client, cohort, run, contents, pattern):
    slides = cohort(2)
    client.scan(slides, run, find=STROMA)
    before = contents(run)
    next(run.glob(f"results/*/{pattern}")).write_text("{")
    assert client.scan(slides, run, find=STROMA).reused == 1
    assert contents(run) == before


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("manifest.json", '{"name": "an app"}', "is not a run's"),
        ("manifest.json", '{"format_version": 2}', "newer slidequery"),
        ("summary.csv", "my own", "is not a run"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(client, cohort, run, name, text, message):
    run.mkdir()
    (run / name).write_text(text)
    with pytest.raises(RequestError, match=message):
        client.scan(cohort(1), run, find=STROMA)
    assert (run / name).read_text() == text


@pytest.mark.parametrize("shards", [("0/3", "1/3", "2/3"), ("3/3", "1/3", "2/3")])
def test_shards_part_the_slides(client, cohort, run, rows, contents, shards):
    slides = cohort(4)
    assert client.scan(slides, run, find=STROMA, shard=shards[0]).slides == 2
    assert [row["slide"] for row in rows(run)] == ["s0.tiff", "s3.tiff"]
    for shard in shards[1:]:
        summary = client.scan(slides, run, find=STROMA, shard=shard)
        assert (summary.done, summary.reused) == (1, 0)
    client.scan(slides, run.with_name("whole"), find=STROMA)
    assert contents(run) == contents(run.with_name("whole"))


@pytest.mark.parametrize("shard", ["4/3", "1/0", "1", "-1/2", "a/b"])
def test_a_wrong_shard(client, cohort, run, shard):
    with pytest.raises(RequestError, match="not I/N"):
        client.scan(cohort(1), run, find=STROMA, shard=shard)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("pattern", ["results/s2*/*.geojson", "summary.csv"])
def test_a_full_disk_stops_a_scan_that_then_resumes(client, cohort, run, contents, pattern):
    slides, whole = cohort(3), run.with_name("whole")
    client.scan(slides, whole, find=STROMA)
    full = run / next(whole.glob(pattern)).relative_to(whole)
    full.parent.mkdir(parents=True)
    shutil.copy(whole / "manifest.json", run)
    full.symlink_to("/dev/full")
    with pytest.raises(StorageError, match=r"No space left.*resumes"):
        client.scan(slides, run, find=STROMA)
    full.unlink()
    assert client.scan(slides, run, find=STROMA).reused >= 1
    assert contents(run) == contents(whole)


def test_a_project_is_scanned_in_its_entries_frames(client, cohort, run, rows, tmp_path):
    slide = cohort(1) / "s0.tiff"
    size = {"value": 0.4, "unit": "µm"}
    plain = {"builderType": "uri", "providerClassName": "Openslide", "uri": slide.as_uri()}
    plain["metadata"] = {"pixelCalibration": {"pixelWidth": size, "pixelHeight": size}}
    builders = {"Case 1": plain, "Turned": {"builderType": "rotated", "builder": plain}}
    images = [
        {"entryID": number, "imageName": name, "serverBuilder": builder}
        for number, (name, builder) in enumerate(builders.items())
    ]
    (tmp_path / "project.qpproj").write_text(json.dumps({"images": images}))
    client.scan(tmp_path / "project.qpproj", run, find=STROMA)
    case, turned = rows(run)
    assert (case["slide"], case["status"], case["mpp_x"]) == ("Case 1", "done", "0.4")
    assert "rotated view" in turned["error"]


def test_an_unforeseen_error_fails_one_query(client, cohort, run, rows, monkeypatch):
    real = kinds.run

    def faulty(engine, study, query, *rest):
        return np.zeros(1)[2] if query.text == NESTS else real(engine, study, query, *rest)

    monkeypatch.setattr(kinds, "run", faulty)
    client.scan(cohort(1), run, find=[NESTS, STROMA])
    assert [row["error"][:21] for row in rows(run)] == ["Unexpected IndexError", ""]


def test_a_slide_whose_name_is_not_utf8(client, cohort, run, rows):
    client.scan(cohort(os.fsdecode(b"caf\xe9.tiff"), "good.tiff"), run, find=STROMA)
    assert [(row["slide"], row["status"]) for row in rows(run)] == [
        ("caf\\udce9.tiff", "done"),
        ("good.tiff", "done"),
    ]
