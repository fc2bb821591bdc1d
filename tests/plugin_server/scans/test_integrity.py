"""A scan keeps no result that is wrong, and loses none that is right."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.scan_cohort import crops, write_slide
from plugin_server import export_run
from plugin_server.errors import RequestError
from plugin_server.scans import runner

FIND = "stromal cells"


def results(run):
    return {file.read_bytes() for file in run.glob("results/*/*.geojson")}


@pytest.fixture
def holed(tmp_path, monkeypatch):
    """A slide with a tile that cannot be decoded, and a function that mends it."""
    import tifffile

    slide = write_slide(tmp_path / "slides/s.tiff", next(crops(512, seed=31)))
    whole = slide.read_bytes()
    with tifffile.TiffFile(slide) as tiff:
        start, size = tiff.pages[0].dataoffsets[3], tiff.pages[0].databytecounts[3]
    slide.write_bytes(whole[:start] + bytes(size) + whole[start + size :])
    monkeypatch.setattr(runner, "RETRY_AFTER_S", 0)
    return slide, lambda *_: slide.write_bytes(whole)


def test_a_slide_that_was_partly_unreadable_is_not_done(client, holed, run, rows):
    slide, mend = holed
    assert client.scan(slide, run, find=FIND).failed == 1
    (row,) = rows(run)
    assert (row["status"], row["hits"], row["stromal_nuclei"]) == ("failed", "", "")
    assert "could not be read" in row["error"]
    assert "--accept-damage" in row["error"]
    mend()
    assert client.scan(slide, run, find=FIND).done == 1
    assert int(rows(run)[0]["stromal_nuclei"]) == client.index(slide).counts["Stromal"]


def test_a_slide_that_comes_back_is_done_in_the_same_scan(client, holed, run, rows, monkeypatch):
    slide, mend = holed
    monkeypatch.setattr(runner.Scan, "_pause", mend)
    assert client.scan(slide, run, find=FIND).done == 1
    assert "damaged" not in rows(run)[0]["notes"]


def test_damage_can_be_accepted(client, holed, run, rows):
    assert client.scan(holed[0], run, find=FIND, accept_damage=True).done == 1
    assert "damaged" in rows(run)[0]["notes"]


def test_a_namesake_does_not_displace_a_slide_that_is_offline(client, cohort, run, rows):
    slides = cohort("first/s.tiff", "second/s.tiff")
    client.scan(slides / "first", run, find=FIND)
    before = results(run)
    (slides / "first").rename(slides / "offline")
    assert client.scan(slides / "second", run, find=FIND).reused == 0
    assert before < results(run)
    assert [row["status"] for row in rows(run)] == ["done", "done"]
    assert client.scan(slides / "offline", run, find=FIND).reused == 1
    assert len(rows(run)) == 2


def test_another_file_at_the_same_path_leaves_the_old_results(client, cohort, run, rows, tmp_path):
    slides = cohort(1)
    client.scan(slides, run, find=FIND)
    before, (first,) = results(run), rows(run)
    summary = client.scan(cohort("s0.tiff", first=5), run, find=FIND)
    assert "s0.tiff has changed, so it was scanned again." in summary.notes[0]
    new, old = rows(run)
    assert (
        json.loads((run / new["geojson"]).read_bytes())
        == client.find(slides / "s0.tiff", FIND).geojson()
    )
    assert old["slide"].startswith("s0.tiff (earlier file")
    assert (old["fingerprint"], {(run / old["geojson"]).read_bytes()}) == (
        first["fingerprint"],
        before,
    )
    export_run(run, "geojson", tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 2
    assert (tmp_path / "out/s0.geojson").exists()

    client.scan(cohort("s0.tiff"), run, find=FIND)
    again, aside = rows(run)
    assert (again, aside["fingerprint"]) == (first, new["fingerprint"])
    shutil.rmtree((run / aside["geojson"]).parent)
    client.scan(slides, run, find=FIND)
    assert rows(run) == [first]


def test_a_new_pixel_size_deletes_nothing_while_the_slide_is_away(client, cohort, run):
    listing = cohort(1) / "list.csv"
    listing.write_text("slide,mpp\ns0.tiff,\n")
    client.scan(listing, run, find=FIND)
    before = results(run)
    listing.with_name("s0.tiff").unlink()
    listing.write_text("slide,mpp\ns0.tiff,0.4\n")
    assert client.scan(listing, run, find=FIND).failed == 1
    assert results(run) == before


@pytest.mark.parametrize(
    ("pattern", "was", "now"),
    [("*.geojson", b'"Feature"', b'"feature"'), ("outcome.json", b'"width": 320', b'"width": 321')],
)
def test_an_edit_that_keeps_the_length_is_noticed(client, cohort, run, contents, pattern, was, now):
    slides = cohort(1)
    client.scan(slides, run, find=FIND)
    before, file = contents(run), next(run.glob(f"results/*/{pattern}"))
    file.write_bytes(file.read_bytes().replace(was, now, 1))
    assert contents(run) != before
    with pytest.raises(RequestError, match="scan again"):
        export_run(run, "csv", run.with_name("hits.csv"))
    assert client.scan(slides, run, find=FIND).reused == 0
    assert contents(run) == before


def test_a_summary_that_is_open_in_excel_does_not_stop_the_scan(client, cohort, run, monkeypatch):
    client.scan(cohort(1), run, find=FIND)
    replace = Path.replace

    def as_on_windows(self, target):
        if target.name == "summary.csv":
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        summary = client.scan(cohort(2), run, find=FIND)
    assert (summary.state, summary.done) == ("finished", 2)
    assert "summary.new.csv" in summary.notes[0]
    spare = (run / "summary.new.csv").read_bytes()
    client.scan(cohort(2), run, find=FIND)
    assert (run / "summary.csv").read_bytes() == spare
    assert not (run / "summary.new.csv").exists()


def test_the_unreliable_share_of_a_blurred_slide(client, tmp_path, run, rows):
    from scipy.ndimage import gaussian_filter

    sharp = next(crops(512, seed=5))
    write_slide(tmp_path / "slides/sharp.tiff", sharp)
    write_slide(tmp_path / "slides/soft.tiff", gaussian_filter(sharp, (4, 4, 0)))
    client.scan(tmp_path / "slides", run, find=FIND)
    good, bad = (float(row["unreliable_share"]) for row in rows(run))
    assert good < 0.1 < 0.8 < bad


def test_a_run_goes_on_with_its_tissue_model_and_refuses_another(client, cohort, run, rows):
    client.scan(cohort(1), run, find="stroma", tissue_model="colon")
    summary = client.scan(cohort(2), run, find="stroma")
    assert (summary.done, summary.reused) == (2, 1)
    assert len({row["model"] for row in rows(run)}) == 1
    with pytest.raises(RequestError, match="tissue_model was colon"):
        client.scan(cohort(2), run, find="stroma", tissue_model="default")


@pytest.mark.parametrize("kept", ["name", "file"])
def test_a_run_outlives_the_model_that_it_names(
    kept, client, remote, cohort, run, engine, tmp_path
):
    slides = cohort(1)

    def teach(kind):
        ring = [[100, 100], [220, 100], [220, 220], [100, 220], [100, 100]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        example = {"type": "Feature", "geometry": geometry, "properties": {"classification": kind}}
        places = {"name": "outlived", "replace": True, "output": tmp_path / "outlived.safetensors"}
        client.teach(slides / "s0.tiff", example, **places)

    scanner, name, model = client, run, tmp_path / "outlived.safetensors"
    if kept == "name":
        scanner, name, model, run = remote, "outlived", "outlived", tmp_path / "runs/outlived"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "settings", engine.settings.model_copy(update={"runs": run.parent}))
        teach("Pearls")
        scanner.scan(slides, name, measure=True, tissue_model=model)
        teach("Other")
        replaced = scanner.scan(cohort(2), name, measure=True, tissue_model=model)
        (tmp_path / "outlived.safetensors").unlink()
        (engine.settings.tissue_models / "outlived.safetensors").unlink()
        gone = scanner.scan(cohort(3), name, measure=True)

    table = pd.read_csv(run / "measurements.csv")
    assert (replaced.done, gone.done) == (2, 3) and "own copy" in " ".join(replaced.notes)
    assert table["pearls_mm2"].notna().all() and set(table["tissue_model"]) == {"outlived"}
