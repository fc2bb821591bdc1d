"""Outlines in a run, its tables and its exports, read back by readers that are not ours."""

import json
from xml.etree import ElementTree

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from shapely.geometry import shape

from benchmarks.scan_cohort import crops, write_slide
from plugin_server import export_run
from plugin_server.runs.shapes import without_holes


@pytest.fixture(scope="module")
def scanned(client, tmp_path_factory):
    """The run, and the outlines that `find` gives on its one slide."""
    folder = tmp_path_factory.mktemp("outlines")
    slide = write_slide(folder / "s.tiff", next(crops(512, seed=5)))
    client.scan(slide, folder / "run", find="stroma", shape="outline")
    outlines = [
        shape(f["geometry"]) for f in client.find(slide, "stroma", shape="outline").features
    ]
    assert 0 < sum(shapely.area(outlines)) < 0.95 * sum(shapely.area(shapely.envelope(outlines)))
    return folder / "run", outlines


def test_the_summary_has_the_outlines_area_and_no_box_area(scanned):
    run, outlines = scanned
    (row,) = pd.read_csv(run / "summary.csv").itertuples()
    assert row.outline_area_mm2 == pytest.approx(sum(shapely.area(outlines)) * 0.25e-6)
    assert row.outline_share == pytest.approx(row.outline_area_mm2 / row.tissue_mm2)
    assert np.isnan([row.box_area_px, row.box_area_mm2, row.box_share]).all()


def test_a_scan_for_boxes_has_the_outlines_area_too(client, scanned, tmp_path):
    run, _ = scanned
    client.scan(run.with_name("s.tiff"), tmp_path, find="stroma", tissue_model="default")
    boxed, outlined = (pd.read_csv(each / "summary.csv").iloc[0] for each in (tmp_path, run))
    assert boxed.outline_area_mm2 == outlined.outline_area_mm2 != boxed.box_area_mm2 > 0


def test_tables_hold_the_geometry(scanned, tmp_path):
    run, outlines = scanned
    for to in ("csv", "parquet"):
        export_run(run, to, tmp_path / f"hits.{to}")
    table, text = (
        geopandas.read_parquet(tmp_path / "hits.parquet"),
        pd.read_csv(tmp_path / "hits.csv"),
    )
    assert table.crs is None
    assert list(table.geometry) == outlines == list(shapely.from_wkt(text["geometry"]))
    np.testing.assert_allclose(text["area_um2"], shapely.area(outlines) / 4, atol=0.01)


def test_coco_masks_lie_right_on_a_giant_slide(client, tissue, tmp_path):
    side, at = 68 * 1024, 65_536 - 256  # the tissue lies across a corner of the sections
    with tifffile.TiffWriter(tmp_path / "giant.tiff") as tiff:
        for step in (1, 4, 16):
            piece, first = np.asarray(Image.fromarray(tissue).reduce(step)), at // step
            canvas = np.full((1024, 1024, 3), 243, np.uint8)
            top = first % 512
            canvas[top : top + len(piece), top : top + len(piece)] = piece
            places = np.indices((-(-side // step // 512),) * 2).reshape(2, -1).T - first // 512
            tiles = [
                canvas[512 * r :, 512 * c :][:512, :512] if {r, c} <= {0, 1} else None
                for r, c in places
            ]
            tiles[0] = np.full((512, 512, 3), 243, np.uint8)  # the writer needs a first one
            shape_ = side // step, side // step, 3
            layout = {"tile": (512, 512), "compression": "zlib", "subfiletype": int(step > 1)}
            tiff.write(iter(tiles), shape=shape_, dtype="uint8", metadata=None, **layout)
    (tmp_path / "roi.json").write_text(shapely.to_geojson(shapely.box(at, at, at + 512, at + 512)))
    options = {"roi": tmp_path / "roi.json", "mpp": 0.5, "shape": "outline"}
    client.scan(tmp_path / "giant.tiff", tmp_path / "run", find="stroma", **options)
    found = client.find(tmp_path / "giant.tiff", "stroma", **options).features

    notes = export_run(tmp_path / "run", "coco", tmp_path / "coco.json")

    coco = COCO(tmp_path / "coco.json")
    masks = [coco.annToRLE(each) for each in coco.anns.values()]
    expected = shapely.union_all([shape(each["geometry"]) for each in found])
    assert "9 images" in notes[-1]
    assert sum(coco_mask.area(masks)) == pytest.approx(expected.area, rel=0.03)
    for each, (x, y, _, _) in zip(coco.anns.values(), coco_mask.toBbox(masks), strict=True):
        image = coco.imgs[each["image_id"]]
        assert (x, y) == pytest.approx(each["bbox"][:2], abs=8)
        assert expected.envelope.distance(shapely.Point(x + image["x"], y + image["y"])) < 2


def test_coco_and_asap_cover_the_outlines(scanned, tmp_path):
    run, outlines = scanned
    export_run(run, "coco", tmp_path)
    coco = COCO(tmp_path / "coco.json")
    for annotation, outline in zip(coco.anns.values(), outlines, strict=True):
        assert annotation["area"] == pytest.approx(outline.area, abs=0.01)
        assert coco.annToMask(annotation).sum() == pytest.approx(outline.area, rel=0.03)
    export_run(run, "asap", tmp_path)
    pieces = [
        shapely.Polygon([(float(at.get("X")), float(at.get("Y"))) for at in ring])
        for ring in ElementTree.parse(tmp_path / "s.xml").iter("Coordinates")
    ]
    assert sum(shapely.area(pieces)) == pytest.approx(sum(shapely.area(outlines)), rel=1e-3)


def test_the_report_draws_them(scanned):
    run, outlines = scanned
    view = json.loads(next(run.glob("results/*/*.view.json")).read_bytes())
    assert (len(view["outlines"]), view["boxes"]) == (len(outlines), [])
    assert view["crops"][0]["outline"].startswith("M")


@pytest.mark.parametrize("seed", range(10))
def test_pieces_without_holes_make_up_the_outline(seed):
    chance = np.random.default_rng(seed)
    holes = shapely.buffer(shapely.points(chance.integers(0, 20, (40, 2)) * 5), 4, quad_segs=1)
    outline = shapely.box(0, 0, 100, 100).difference(shapely.union_all(holes))
    pieces = without_holes(outline)
    assert not any(piece.interiors for piece in pieces)
    assert sum(shapely.area(pieces)) == pytest.approx(outline.area)
    assert shapely.union_all(pieces).symmetric_difference(outline).area < 1e-6
