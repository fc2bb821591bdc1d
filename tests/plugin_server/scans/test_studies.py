"""Measurements over a cohort, each slide's own files, searches by example and embeddings."""

import gzip
import json
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from shapely.geometry import shape

from benchmarks.scan_cohort import crops, write_slide
from plugin_server import export_run
from plugin_server.errors import AccessError, RequestError, UnavailableError
from plugin_server.qupath import Addition, write_project

FIND = "stromal cells"


def drawn(*regions):
    """GeoJSON of (name, class, corners) rectangles."""
    return json.dumps(
        [
            {
                "type": "Feature",
                "geometry": shapely.box(*corners).__geo_interface__,
                "properties": {"name": name, "classification": {"name": kind}},
            }
            for name, kind, corners in regions
        ]
    )


LEFT, RIGHT = ("left", "Tumor", (0, 0, 160, 320)), ("right", "Normal", (160, 0, 320, 320))


def measurements(run):
    return pd.read_csv(run / "measurements.csv")


def test_measurements_are_joined_to_the_list(run_cli, client, cohort, run, tmp_path):
    listing = cohort(2) / "list.csv"
    listing.write_text("slide,arm,nuclei\ns0.tiff,A,few\nlost.svs,B,\ns1.tiff,B,many\n")
    assert "measurements.csv" in run_cli("scan", listing, "-o", run, "--measure").stderr
    table = measurements(run)
    assert list(table["arm"]) == ["A", "B", "B"]
    assert list(table["status"]) == ["done", "failed", "done"]
    assert (table["slide_nuclei"][0], table["tissue_mm2"].isna()[1]) == ("few", True)
    alone = client.measure(listing.with_name("s1.tiff")).summary
    expected = pd.DataFrame(alone.rows)[alone.columns].astype(float)
    np.testing.assert_allclose(table[alone.columns].iloc[2:], expected, rtol=1e-8)
    export_run(run, "parquet", tmp_path, per="region")
    exported = pd.read_parquet(tmp_path / "measurements.parquet")
    np.testing.assert_allclose(exported[alone.columns], table[alone.columns], rtol=1e-8)


def test_regions_from_a_folder_are_measured_each(client, cohort, run, tmp_path):
    slides, regions = cohort("a.tiff", "a.1.tiff", "c.tiff"), tmp_path / "regions"
    regions.mkdir()
    (regions / "a.1.geojson").write_text(drawn(LEFT, RIGHT))
    (regions / "c.tiff.geojson.gz").write_bytes(gzip.compress(drawn(RIGHT).encode()))
    given = {"measure": True, "each": True, "roi": regions}
    assert client.scan(slides, run, **given).failed == 1
    table = measurements(run).set_index("slide")
    assert "has no regions" in table["error"]["a.tiff"]
    assert list(table["region"]["a.1.tiff"]) == ["left", "right"]
    assert table["nuclei"]["a.1.tiff"].sum() == sum(
        client.index(slides / "a.1.tiff").counts.values()
    )

    (regions / "c.tiff.geojson.gz").write_bytes(gzip.compress(drawn(LEFT).encode()))
    summary = client.scan(slides, run, **given)
    assert (summary.reused, measurements(run)["region"].iloc[-1]) == (1, "left")
    (regions / "c.tiff.geojson.gz").unlink()
    assert client.scan(slides, run, **given).reused == 2
    with pytest.raises(RequestError, match="no regions to choose from"):
        client.scan(slides, run, find=FIND)


def test_regions_of_one_class_and_nuclei_from_a_lists_columns(client, cohort, run, rows):
    slides = cohort(1)
    (slides / "r.geojson").write_text(drawn(LEFT, RIGHT))
    cells = [("", "Lymphocyte", (x, 100, x + 10, 110)) for x in range(10, 300, 20)]
    (slides / "n.json").write_text(drawn(*cells))
    (slides / "list.csv").write_text("slide,ROI,nuclei\ns0.tiff,r.geojson,n.json\n")
    ask = {"ask": "How many lymphocytes are there?", "vlm": "none"}
    client.scan(slides / "list.csv", run, measure=True, roi_class="tumor", **ask)
    (row,) = measurements(run).itertuples()
    assert (row.region_mm2, row.nuclei) == (pytest.approx(0.08 * 0.16), 8)
    assert float(rows(run)[0]["value"]) == 8
    with pytest.raises(RequestError, match="own_regions was True"):
        client.scan(slides / "s0.tiff", run, measure=True, **ask)


@pytest.mark.slow
def test_a_projects_annotations_are_measured_by_class(client, cohort, run, tmp_path):
    slides, project = cohort(2), tmp_path / "project"
    features = json.loads(drawn(LEFT, RIGHT))
    for number, feature in enumerate(features):
        feature["id"] = f"00000000-0000-4000-8000-00000000000{number}"
        feature["properties"]["objectType"] = "annotation"
        feature["properties"]["classification"]["color"] = [200, 0, 0]
    try:
        write_project(
            project, [Addition(slides / "s0.tiff", features), Addition(slides / "s1.tiff")]
        )
    except UnavailableError as error:
        pytest.skip(str(error))
    client.scan(project, run, measure=True, each=True, roi_class="Tumor")
    drawn_on, bare = measurements(run).itertuples()
    assert (drawn_on.region, drawn_on.region_mm2) == ("left", pytest.approx(0.08 * 0.16))
    assert "has no Tumor regions" in bare.error


def test_a_file_that_two_slides_could_own_is_refused(client, cohort, run):
    slides = cohort("x/s.tiff", "y/s.tiff")
    (slides / "s.geojson").write_text(drawn(LEFT))
    with pytest.raises(RequestError, match=r"could belong to x/s\.tiff or to y/s\.tiff"):
        client.scan(slides, run, measure=True, roi=slides)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"find": FIND, "each": True}, "Add measure="),
        ({"measure": True, "each": True}, "no regions to choose from"),
        ({"measure": True, "tissue_model": "spleen"}, "no tissue model"),
        ({"measure": True, "nuclei_model": "spleen"}, "no nuclei model"),
    ],
)
def test_options_that_cannot_work_stop_the_scan_first(client, cohort, run, given, message):
    with pytest.raises(RequestError, match=message):
        client.scan(cohort(1), run, **given)
    assert not run.exists()


@pytest.mark.parametrize("option", ["roi", "nuclei", "like", "tissue_model"])
def test_a_server_reads_no_file_outside_its_roots(remote, cohort, option):
    with pytest.raises(AccessError):
        remote.scan(cohort(1), "outside", measure=True, **{option: __file__})


def test_examples_drawn_on_one_slide_are_sought_on_all(client, cohort, run, rows, tmp_path):
    slides, examples, pixels = tmp_path / "slides", tmp_path / "s1.geojson", next(crops(512))
    write_slide(slides / "s1.tiff", pixels)
    write_slide(slides / "s0.tiff", np.pad(pixels, ((0, 0), (256, 0), (0, 0)), constant_values=243))
    examples.write_text(drawn(("", "", (128, 128, 384, 384))))
    assert client.scan(slides, run, like=examples).done == 2
    on_the_copy, on_their_own = (
        json.loads((run / row["geojson"]).read_bytes())["features"] for row in rows(run)
    )
    assert shape(on_the_copy[0]["geometry"]).intersects(shapely.box(448, 192, 576, 320))
    alone = client.find(slides / "s1.tiff", like=examples).features
    assert [hit["geometry"] for hit in on_their_own] == [hit["geometry"] for hit in alone]

    (slides / "s1.tiff").rename(tmp_path / "away.tiff")
    assert client.scan(cohort("s2.tiff", first=2), run, like=examples).done == 2
    examples.write_text(drawn(LEFT))
    with pytest.raises(RequestError, match="on which slide"):
        client.scan(slides, run, like=examples)
    with pytest.raises(RequestError, match="from other examples"):
        client.scan(slides, run, like=examples, like_slide="s2.tiff")


def test_embeddings_are_exported_under_their_slides_names(client, cohort, run, tmp_path):
    slides = cohort(2)
    assert client.scan(slides, run, embed=True).done == 2
    export_run(run, "h5", tmp_path / "h5_files")
    alone = client.embed(slides / "s1.tiff")
    assert len(alone.vectors)
    with h5py.File(tmp_path / "h5_files/s1.h5") as file:
        np.testing.assert_array_equal(file["features"], alone.vectors)
        np.testing.assert_array_equal(file["coords"], alone.corners_px)
    assert client.scan(slides, run, embed=True, find=FIND).done == 2


def test_a_cohort_is_exported_for_clam_and_stamp_without_blank_slides(
    client, cohort, blank_slide, run, tmp_path
):
    import torch

    slides = cohort(1)
    (slides / "blank.tiff").write_bytes(blank_slide.read_bytes())
    assert client.scan(slides, run, embed=True).done == 2
    (slide,) = slides.glob("s*")
    alone, out = client.embed(slide), tmp_path / "out"

    notes = export_run(run, "clam", out) + export_run(run, "stamp", out / "stamp")

    names = [f"h5_files/{slide.stem}.h5", f"pt_files/{slide.stem}.pt", f"stamp/{slide.stem}.h5"]
    assert sorted(out.rglob("*.*")) == [out / name for name in names]
    assert sum("blank.tiff" in note for note in notes) == 2
    np.testing.assert_array_equal(torch.load(out / names[1], weights_only=True), alone.vectors)
    with h5py.File(out / names[2]) as file:
        np.testing.assert_array_equal(file["feats"], alone.vectors)
        np.testing.assert_allclose(file["coords"], alone.corners_px * alone.summary.mpp)


def test_the_worked_study_runs_as_written(run_cli, cohort, tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/study.md").read_text("utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    names = re.findall(r"slides/(\S+?),", blocks["csv"])
    cohort(*names)
    (tmp_path / "cohort.csv").write_text(blocks["csv"])
    assert run_cli(*blocks["sh"].split()[1:]).returncode == 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    variables = {}
    exec(blocks["python"], variables)
    assert list(variables["kept"].groupby("arm").size()) == [2, 2]
    read = variables["pd"].read_csv
    patients = read("patients.csv").set_index("patient")
    sums = read("run/measurements.csv").groupby("patient").sum(numeric_only=True)
    assert list(patients.slides) == [2, 1, 2, 1]
    np.testing.assert_allclose(
        patients.lymphocyte_per_mm2, sums.lymphocyte_nuclei / sums.tissue_mm2
    )
    methods = (tmp_path / "methods.md").read_text("utf-8")
    assert variables["ours"] in methods
    assert variables["about"]["name"] in methods
    assert (tmp_path / "lymphocytes.png").stat().st_size > 5000


def test_one_scene_of_each_file_is_scanned(client, tmp_path, run, rows):
    slide, scale = tmp_path / "scenes.ome.tif", {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(slide, ome=True) as tiff:
        for side in (256, 320):
            tiff.write(next(crops(side)), photometric="rgb", tile=(256, 256), metadata=scale)
    client.scan(slide, run, find=FIND, series=1)
    assert rows(run)[0]["width_px"] == "320"

    builder = {"builderType": "uri", "providerClassName": "BioFormatsServerBuilder"}
    images = [
        {
            "entryID": series,
            "imageName": f"Scene {series}",
            "serverBuilder": builder
            | {"uri": slide.as_uri(), "args": ["--series", str(series)]}
            | {"metadata": {"width": side, "height": side}},
        }
        for series, side in enumerate((256, 320))
    ]
    (tmp_path / "project.qpproj").write_text(json.dumps({"images": images}))
    client.scan(tmp_path / "project.qpproj", tmp_path / "both", find=FIND)
    assert [row["width_px"] for row in rows(tmp_path / "both")] == ["256", "320"]
