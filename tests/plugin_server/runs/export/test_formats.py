"""Each export, read back by a reader that is not ours, and compared with what `find` gives."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scipy.ndimage import gaussian_filter
from shapely.geometry import shape

from benchmarks.scan_cohort import crops, write_slide
from pknet.data.refpath import read_refpath
from plugin_server import export_run
from plugin_server.errors import NotFoundError, RequestError, UnavailableError
from plugin_server.qupath import project_images, read_objects
from plugin_server.runs.export.writing import spreadsheet_safe

STROMA, NESTS, COUNT = "stromal cells", "epithelial cells", "How many lymphocytes are there?"
NAMES = ["=a.1.tiff", "x/s.tiff", "y/s.tiff"]


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for name, crop in zip(NAMES, crops(512, seed=5), strict=False):
        write_slide(folder / name, crop)
    lines = [f"{name};@team" for name in [*NAMES, "lost.svs"]]
    (folder / "list.csv").write_text("\n".join(["slide;+owner", *lines]))
    return folder


@pytest.fixture(scope="module")
def run(client, slides, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    client.scan(slides / "list.csv", folder, find=[STROMA, NESTS], ask=COUNT, vlm="none")
    return folder


@pytest.fixture(scope="module")
def hits(client, slides):
    """Slide, query, score and corners of every box."""
    found = [
        (name, query, hit["properties"]["measurements"]["Score"], shape(hit["geometry"]).bounds)
        for name in NAMES
        for query in (STROMA, NESTS)
        for hit in client.find(slides / name, query).features
    ]
    assert {query for _, query, *_ in found} == {STROMA, NESTS}
    return found


def corners(hits):
    return np.array([box for *_, box in hits])


def test_geojson(run, hits, tmp_path):
    notes = export_run(run, "geojson", tmp_path)
    assert notes == ["Results are missing: 1 of 4 slides failed; summary.csv says why."]
    files = sorted(tmp_path.iterdir())
    assert [file.name[:4] for file in files] == ["=a.1", "x-s.", "y-s."]
    features = [one for file in files for one in json.loads(file.read_bytes())["features"]]
    kinds = [feature["properties"]["metadata"]["slidequery.kind"] for feature in features]
    shapes = [
        shape(f["geometry"]) for f, kind in zip(features, kinds, strict=True) if kind == "hit"
    ]
    assert all(outline.is_valid for outline in shapes)
    assert [outline.bounds for outline in shapes] == [box for *_, box in hits]
    assert kinds.count("answer") == 3


@pytest.mark.parametrize("to", ["csv", "parquet"])
def test_a_row_for_each_box(run, hits, tmp_path, to):
    export_run(run, to, tmp_path / f"boxes.{to}")
    table = getattr(pd, f"read_{to}")(tmp_path / f"boxes.{to}")
    guard = "'" if to == "csv" else ""
    names = [guard * name.startswith("=") + name for name, *_ in hits]
    assert list(table["slide"]) == names
    assert set(table[f"{guard}+owner"]) == {f"{guard}@team"}
    assert list(zip(table["query"], table["score"], strict=True)) == [hit[1:3] for hit in hits]
    for unit, scale in (("px", 1), ("um", 0.5)):
        boxes = table[[f"{side}_{unit}" for side in ("x", "y", "width", "height")]].to_numpy()
        ends = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        np.testing.assert_allclose(ends, corners(hits) * scale, atol=0.01)
    typed = table.dropna(subset="stromal_nuclei")  # A box may hold too many Unknown nuclei.
    assert len(typed) > 0.8 * len(table) and (typed["nuclei"] >= typed["stromal_nuclei"]).all()


@pytest.mark.parametrize("to", ["csv", "parquet"])
def test_a_row_for_each_slide_counts_only_the_chosen_boxes(run, hits, tmp_path, to):
    lowest = float(np.median([score for _, query, score, _ in hits if query == STROMA]))
    export_run(run, to, tmp_path, queries="Stromal Cells", min_score=lowest, per="slide")
    table = getattr(pd, f"read_{to}")(tmp_path / f"slides.{to}")
    kept = [hit for hit in hits if hit[1] == STROMA and hit[2] >= lowest]
    assert list(table["status"]) == ["done"] * 3 + ["failed"]
    assert list(table["hits"][:3]) == [sum(hit[0] == name for hit in kept) for name in NAMES]
    assert pd.isna(table["hits"][3])
    np.testing.assert_allclose(table["box_area_mm2"], table["box_area_px"] * 0.25e-6)
    sides = corners(kept)[:, 2:] - corners(kept)[:, :2]
    assert sides.prod(axis=1).max() <= table["box_area_px"].sum() <= sides.prod(axis=1).sum() + 1


def test_words_that_were_not_used_are_named_in_every_export(client, slides, tmp_path):
    run, partly = tmp_path / "run", "viable epithelial cells"
    client.scan(slides / "x", run, find=[partly, NESTS])
    warning = f'The boxes for "{partly}" take no account of: viable.'

    for to in ("csv", "coco", "asap", "refpath"):
        assert warning in export_run(run, to, tmp_path / to)

    table = pd.read_csv(tmp_path / "csv")
    assert list(table["notes"].str.contains("viable")) == list(table["query"] == partly)
    categories = COCO(tmp_path / "coco").cats.values()
    assert [category["unused"] for category in categories] == ["viable", ""]
    lines = (tmp_path / "refpath/refpath.jsonl").read_text().splitlines()
    assert {json.loads(line)["expression"] for line in lines} == {NESTS}


def test_no_boxes_give_a_table_without_rows(run, tmp_path):
    export_run(run, "parquet", tmp_path / "none.parquet", min_score=1)
    table = pd.read_parquet(tmp_path / "none.parquet")
    assert (len(table), "x_um" in table) == (0, True)


def test_coco(run, hits, tmp_path):
    export_run(run, "coco", tmp_path / "coco.json")
    coco = COCO(tmp_path / "coco.json")
    assert [(i["file_name"], i["width"]) for i in coco.imgs.values()] == [(n, 512) for n in NAMES]
    found = coco.loadAnns(coco.getAnnIds())
    assert [
        (coco.imgs[a["image_id"]]["file_name"], coco.cats[a["category_id"]]["name"], a["score"])
        for a in found
    ] == [hit[:3] for hit in hits]
    boxes = [(x, y, x + width, y + height) for x, y, width, height in (a["bbox"] for a in found)]
    np.testing.assert_allclose(boxes, corners(hits), atol=0.01)
    assert coco.annToMask(found[0]).sum() == pytest.approx(found[0]["area"], rel=0.1)


def test_a_search_that_proves_no_absence_is_not_exported_as_one(client, tmp_path):
    crop = next(crops(512, seed=5))
    write_slide(tmp_path / "slides" / "sharp.tiff", crop)
    write_slide(tmp_path / "slides" / "soft.tiff", gaussian_filter(crop, (3, 3, 0)))
    assert client.scan(tmp_path / "slides", tmp_path / "run", find=STROMA).done == 2

    notes = export_run(tmp_path / "run", "coco", tmp_path / "coco.json")

    images = json.loads((tmp_path / "coco.json").read_text())["images"]
    assert [image["file_name"] for image in images] == ["sharp.tiff"]
    assert any("soft.tiff" in note for note in notes)
    (note,) = export_run(tmp_path / "run", "csv", tmp_path / "hits.csv")
    assert "1 of 2 slides" in note


def asap_corners(file):
    root = ElementTree.parse(file).getroot()
    groups = {group.get("Name") for group in root.findall("AnnotationGroups/Group")}
    for annotation in root.findall("Annotations/Annotation"):
        assert annotation.get("PartOfGroup") in groups  # or ASAP refuses the file
        xy = [(float(c.get("X")), float(c.get("Y"))) for c in annotation.iter("Coordinate")]
        yield (*xy[0], *xy[2])


def test_asap(run, hits, tmp_path):
    export_run(run, "asap", tmp_path)
    boxes = [box for file in sorted(tmp_path.glob("*.xml")) for box in asap_corners(file)]
    np.testing.assert_allclose(boxes, corners(hits))


def test_asap_is_in_the_files_frame_not_qupaths(client, shared, tmp_path):
    slide = shared / "data" / "slides" / "bounds.scn"
    client.scan(slide, tmp_path / "run", find=STROMA, top=1)
    export_run(tmp_path / "run", "asap", tmp_path / "one.xml")
    (hit,) = client.find(slide, STROMA, top=1).features
    expected = np.add(shape(hit["geometry"]).bounds, (1000, 500, 1000, 500))
    np.testing.assert_allclose(list(asap_corners(tmp_path / "one.xml")), [expected])


def test_refpath_crops_show_the_boxed_pixels(run, slides, hits, tmp_path):
    export_run(run, "refpath", tmp_path)
    records = pd.read_json(tmp_path / "refpath.jsonl", lines=True)
    assert list(records["expression"]) == [query for _, query, *_ in hits]
    for record, (name, _, _, box) in zip(records.itertuples(), hits, strict=True):
        with (
            Image.open(tmp_path / "images" / record.image) as crop,
            Image.open(slides / name) as whole,
        ):
            ours, theirs = crop.resize((12, 12), box=record.bbox), whole.resize((12, 12), box=box)
            assert crop.size == {40: (1024, 1024), 20: (2048, 2048)}[record.magnification]
        assert np.abs(np.subtract(ours, theirs, dtype=float))[1:-1, 1:-1].mean() < 2
    assert len(read_refpath(tmp_path / "refpath.jsonl")) == len(hits)


def test_refpath_refuses_what_would_teach_falsehoods(client, slides, tmp_path):
    slide, run, out = shutil.copy(slides / NAMES[1], tmp_path), tmp_path / "run", tmp_path / "out"
    client.scan(slide, run, find=[STROMA, "stromal cells in the upper left"])
    assert "upper left" in export_run(run, "refpath", out)[0]
    before = (out / "refpath.jsonl").read_text()
    assert "upper left" not in before
    shutil.copy(slides / NAMES[2], slide)
    with pytest.raises(RequestError, match="has changed since"):
        export_run(run, "refpath", out)
    assert (out / "refpath.jsonl").read_text() == before


@pytest.mark.slow
def test_a_qupath_project(run, hits, tmp_path):
    try:
        export_run(run, "qupath", tmp_path / "project", queries=[STROMA, NESTS])
    except UnavailableError as error:
        pytest.skip(str(error))
    assert len(project_images(tmp_path / "project")) == 3
    features = [one for its in read_objects(tmp_path / "project").values() for one in its]
    boxes = sorted(shape(feature["geometry"]).bounds for feature in features)
    np.testing.assert_allclose(boxes, sorted(box for *_, box in hits), atol=0.01)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r1", " =1", "\0=1"])
def test_a_formula_stays_text(text):
    assert spreadsheet_safe(text).startswith("'")


@pytest.mark.parametrize("text", ["-3", "+0,5", "-1.5e-3", "a=b", ""])
def test_what_is_no_formula_is_left_alone(text):
    assert spreadsheet_safe(text) == text


@pytest.mark.parametrize(
    ("to", "name", "options", "message"),
    [
        ("pdf", "out", {}, "no format pdf"),
        ("csv", "out", {"queries": "fat"}, 'no query "fat". It has: "stromal cells"'),
        ("csv", "out", {"min_score": 50}, "from 0 to 1"),
        ("coco", "out", {"queries": COUNT}, "Questions have no boxes"),
        ("coco", "out", {"per": "slide"}, "only csv and parquet"),
        ("geojson", "all.geojson", {}, "Give a folder"),
    ],
)
def test_wrong_options(run, tmp_path, to, name, options, message):
    with pytest.raises(RequestError, match=message):
        export_run(run, to, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_run_and_its_input_are_not_overwritten(run, slides):
    for path in (
        run / "summary.csv",
        run / "manifest.json",
        slides / "list.csv",
        slides / NAMES[0],
    ):
        with pytest.raises(RequestError, match="belongs to the run"):
            export_run(run, "csv", path)
    with pytest.raises(NotFoundError, match="no run in"):
        export_run(slides, "csv", run / "boxes.csv")


def test_the_command(run_cli, run, hits, tmp_path):
    done = run_cli(
        "export", run, "--to", "CSV", "-o", "b.csv", "--query", NESTS, "--min-score", 0.4
    )
    assert (done.returncode, done.stdout) == (0, "")
    expected = [score for _, query, score, _ in hits if query == NESTS and score >= 0.4]
    assert list(pd.read_csv(tmp_path / "b.csv")["score"]) == expected
