"""Unknown nuclei and debris, from the rules to each command."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

from pathrag.nuclei.table import Flag
from plugin_server.errors import ContradictedPixelSizeError
from plugin_server.models.registry import open_nuclei_model
from plugin_server.study.cell_types import backed_by, typed
from tests.pathrag.scenes import nuclei_at
from tests.plugin_server.evaluate.drawn import drawn_map

BANDS = {
    name: shapely.box(200 * n, 0, 200 * n + 200, 400)
    for n, name in enumerate(["Stroma", "Necrosis", "Artefact", "Fat"])
}


def flags_by(tissue, blurred=False, probabilities=(0.1, 0.8, 0.1)):
    """Of a nucleus in the middle of each band."""
    nuclei = nuclei_at(np.array([[x, 200] for x in (100, 300, 500, 700)]), 1, 20)
    nuclei = replace(nuclei, probabilities=np.tile(np.float32(probabilities), (4, 1)))
    faults = replace(tissue, labels=np.full_like(tissue.labels, blurred))
    return typed(nuclei, open_nuclei_model().card, tissue, faults).flags.tolist()


@pytest.fixture
def default_map():
    """Its last band is Unknown."""
    mapped = drawn_map(BANDS, side_um=800)
    mapped.labels[mapped.mask("Fat")] = 1
    return mapped


def test_each_reason_has_its_flag(default_map):
    assert flags_by(default_map) == [0, Flag.DEBRIS, Flag.DEBRIS, Flag.UNKNOWN_TISSUE]
    assert flags_by(default_map, blurred=True)[:2] == [Flag.POOR_IMAGE, Flag.DEBRIS]
    assert flags_by(default_map, probabilities=(0.3, 0.4, 0.3))[0] == Flag.UNCERTAIN


def test_a_taught_map_brings_debris_back_and_leaves_the_rest_to_the_default(default_map):
    taught = drawn_map({"Tumor": BANDS["Necrosis"]}, ("Tumor",), side_um=800)
    taught.labels[taught.labels == 0] = 1
    assert flags_by(backed_by(taught, default_map)) == [0, 0, Flag.DEBRIS, Flag.UNKNOWN_TISSUE]


def lymphocytes_by_command(client, slide, run):
    """Each command's count of lymphocytes, or None where it gives none."""
    asked = client.ask(slide, "How many lymphocytes are there?").summary
    client.scan(slide, run, find=["lymphocytes"])
    with (run / "summary.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    return {
        "nuclei": client.nuclei(slide).summary.counts.get("Lymphocyte"),
        "index": client.index(slide).counts.get("Lymphocyte"),
        "ask": asked.value,
        "ask's measurements": asked.measured.counts.get("Lymphocyte"),
        "find": client.find(slide, "lymphocytes").summary.count,
        "measure": client.measure(slide).summary.rows[0]["lymphocyte_nuclei"],
        "scan": int(row["lymphocyte_nuclei"]) if row["lymphocyte_nuclei"] else None,
    }, row


@pytest.mark.parametrize(
    ("case", "clean", "spoilt"), [("faded", "fresh", "faded"), ("out_of_focus", "sharp", "soft")]
)
def test_a_spoilt_slide_gives_the_clean_ones_lymphocytes_or_none(
    client, shared, tmp_path, case, clean, spoilt
):
    clean, spoilt = (shared / "cases" / case / f"{name}.tif" for name in (clean, spoilt))
    for slide in clean, spoilt:
        (tmp_path / slide.name).write_bytes(slide.read_bytes())
    clean, spoilt = tmp_path / clean.name, tmp_path / spoilt.name
    wanted, _ = lymphocytes_by_command(client, clean, tmp_path / "clean")
    found, row = lymphocytes_by_command(client, spoilt, tmp_path / "spoilt")

    (count,) = set(wanted.values())
    assert count > 50
    assert all(it is None or it == pytest.approx(count, rel=0.25) for it in found.values()), found
    for grounder in "cells", "pknet":
        summary = client.find(spoilt, "lymphocytes", grounder=grounder).summary
        assert summary.hits or summary.is_inconclusive
    assert row["hits"] != "0" != row["hits_per_mm2"]
    assert client.ask(spoilt, "Are there lymphocytes?", vlm="none").summary.value != 0


@pytest.fixture(scope="module")
def dense(tissue):
    return np.pad(tissue[192:448, 64:320], [(0, 768), (0, 768), (0, 0)], "symmetric")


@pytest.fixture(scope="module")
def half_blurred(write_slide, dense):
    sharp = dense[:512, :512]
    return write_slide(np.hstack([sharp, ndimage.gaussian_filter(sharp, (2, 2, 0))]))


def test_each_region_is_judged_by_its_own_nuclei(client, half_blurred):
    boxes = [shapely.box(x, 0, x + 400, 512) for x in (0, 600)]
    roi = [{"type": "Feature", "geometry": it.__geo_interface__, "properties": {}} for it in boxes]
    summary = client.measure(half_blurred, roi=roi, each=True).summary
    sharp, soft = summary.rows

    types = "epithelial", "lymphocyte", "stromal", "unknown"
    assert sum(sharp[f"{it}_nuclei"] for it in types) == sharp["nuclei"] > 100
    assert soft["unknown_nuclei"] == soft["nuclei"] > 50
    assert soft["lymphocyte_nuclei"] is soft["epithelial_per_mm2"] is None
    facts = next(it.facts for it in summary.coded_notes if it.code == "too_many_unknown")
    assert "lymphocyte_nuclei" in facts["columns"]


def test_unknown_nuclei_are_found_and_sent_as_such(client, remote, half_blurred):
    found = client.find(half_blurred, "unknown nuclei")
    boxes = [shapely.geometry.shape(it["geometry"]) for it in found.features]
    assert shapely.union_all(boxes).centroid.x > 700

    here, there = (list(each.nuclei(half_blurred).features) for each in (client, remote))
    assert here == there
    unknown = [it for it in here if it["properties"]["classification"]["name"] == "Unknown"]
    assert len(unknown) == found.summary.count
    assert all(it["properties"]["metadata"]["slidequery.flags"] for it in unknown)


def test_debris_follows_the_tissue_model_and_is_shown_but_not_counted(
    client, write_slide, tissue, tmp_path
):
    import pyarrow.parquet as pq

    slide, model = write_slide(tissue), tmp_path / "model.safetensors"
    examples = [
        {
            "type": "Feature",
            "geometry": it["geometry"],
            "properties": {"classification": {"name": name}},
        }
        for it in client.tissue(slide).features
        if (name := {"Epithelium": "Necrosis", "Stroma": "Stroma"}.get(class_of(it)))
    ]
    client.teach(slide, examples=examples, output=model)
    plain = client.nuclei(slide)
    result = client.export_nuclei(slide, tmp_path / "nuclei.parquet", tissue_model=model)
    debris, cells = result.summary.debris, sum(result.summary.counts.values())

    assert debris > plain.summary.debris + 50
    assert len(result.features) == len(plain.features) == cells + debris
    assert list(map(class_of, result.features)).count("Debris") == debris
    assert sum(pq.read_table(tmp_path / "nuclei.parquet")["debris"].to_pylist()) == debris
    (row,) = client.measure(slide, tissue_model=model).summary.rows
    assert (row["nuclei"], row["debris_nuclei"]) == (cells, debris)
    asked = client.ask(slide, "How many nuclei are there?", tissue_model=model).summary
    assert asked.value == cells
    assert {it.code: it.facts for it in asked.coded_notes}["debris"] == {"count": debris}
    result.save(tmp_path / "own.geojson")
    own = client.ask(slide, "How many nuclei are there?", nuclei=tmp_path / "own.geojson")
    assert own.summary.value == cells


def class_of(feature):
    return feature["properties"]["classification"]["name"]


@pytest.fixture(scope="module")
def enlarged(dense):
    return np.asarray(Image.fromarray(dense[:512, :512]).resize((1024,) * 2, Image.LANCZOS))


def test_a_contradicted_pixel_size_stops_until_it_is_confirmed(
    client, remote, write_slide, enlarged
):
    slide = write_slide(enlarged)
    for command in client.nuclei, client.measure, client.index, remote.nuclei:
        with pytest.raises(ContradictedPixelSizeError) as stopped:
            command(slide)
        assert stopped.value.facts["mpp"] == 0.5
    for command in client.find, client.ask:
        with pytest.raises(ContradictedPixelSizeError):
            command(slide, "lymphocytes")

    def codes(mpp):
        return [it.code for it in client.nuclei(slide, mpp=mpp).summary.coded_notes]

    assert "implausible_scale" in codes(0.5)
    assert "implausible_scale" not in codes(0.25)


def test_the_known_case_of_a_wrong_pixel_size(client, shared):
    folder = shared / "cases" / "wrong_pixel_size"
    with pytest.raises(ContradictedPixelSizeError):
        client.ask(folder / "wrong.tif", "How cellular is the tissue?")
    assert client.ask(folder / "right.tif", "How cellular is the tissue?").summary.value > 4000


def test_a_region_of_odd_cells_does_not_stop_a_slide(client, write_slide, dense, enlarged):
    slide = write_slide(np.hstack([enlarged, dense, dense, dense]))
    summary = client.nuclei(slide, region=(0, 0, 1000, 1000)).summary
    assert "implausible_scale" not in [it.code for it in summary.coded_notes]


def test_in_a_scan_that_slide_fails_until_it_is_confirmed(client, write_slide, enlarged, tmp_path):
    slide, listed = write_slide(enlarged), tmp_path / "list.csv"
    listed.write_text(f"slide,mpp\n{slide},0.5\n")

    def status(source, run, **options):
        client.scan(source, tmp_path / run, find=["fat"], **options)
        with (tmp_path / run / "summary.csv").open(newline="") as file:
            return next(csv.DictReader(file))["status"]

    assert status(slide, "run") == status(slide, "run", mpp=0.25) == "failed"
    assert status(listed, "listed") == status(slide, "run", mpp=0.5) == "done"
