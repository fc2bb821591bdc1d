"""Drawn cells of known densities: 640 negative, 192 of 1+, 64 of 2+ and 128 of 3+."""

import json

import numpy as np
import pytest
import shapely
from PIL import Image

from plugin_server.core.notes import Code
from tests.plugin_server.immunostain.painted import (
    DAB,
    DENSITIES,
    HAEMATOXYLIN,
    MM2,
    centre_px,
    drawn,
    grades,
    painted,
)

EXACT = {
    "nuclei": 1024,
    "unknown_nuclei": 0,
    "positive_nuclei": 384,
    "negative_nuclei": 640,
    "weak_nuclei": 192,
    "moderate_nuclei": 64,
    "strong_nuclei": 128,
    "positive_share": 0.375,
    "h_score": 68.75,
    "allred_score": 4 + 2,
}
TOP_RIGHT, LEFT = shapely.box(512, 0, 1024, 512), shapely.box(0, 0, 512, 1024)


def row_of(client, slide, marker="Ki-67", **options):
    [row] = client.measure(slide, marker=marker, **options).summary.rows
    return row


@pytest.mark.parametrize(("slide", "marker"), [("nuclear", "ER"), ("cytoplasmic", "CD8")])
def test_every_score_is_exact(client, request, slide, marker):
    row = row_of(client, request.getfixturevalue(slide), marker)
    assert {name: row[name] for name in EXACT} == EXACT
    assert row["positive_per_mm2"] == pytest.approx(384 / MM2)
    assert row["tumor_h_score"] is None
    assert not any("lymphocyte" in name or "stroma" in name for name in row)


def test_the_stained_area_is_exact(client, write_slide):
    pixels = painted()
    pixels[128:384, 256:768] = pixels[128:384, 256:768] * 10 ** (-0.5 * DAB)
    row = row_of(client, write_slide(pixels), "CK")
    assert (row["stained_mm2"], row["inked_share"]) == (pytest.approx(0.128 * 0.256), 0)
    assert row["stained_share"] == pytest.approx(row["stained_mm2"] / MM2)


@pytest.mark.parametrize("vectors", [None, [*HAEMATOXYLIN, *DAB, 243, 243, 243]])
def test_each_nucleus_has_its_density_and_its_grade(remote, nuclear, vectors):
    result = remote.nuclei(nuclear, marker="ki67", stain_vectors=vectors)
    names = "Negative", "1+", "2+", "3+"
    for each in result.table():
        grade = grades()[int(each["y_px"] // 32), int(each["x_px"] // 32)]
        assert each["class"] == names[grade]
        assert each["dab_od"] == pytest.approx(DENSITIES[grade], abs=0.03)
    [note] = [it for it in result.summary.coded_notes if it.code == Code.GRADING]
    assert (note.facts["marker"], note.facts["estimated"]) == ("Ki-67", vectors is None)
    assert note.facts["thresholds"] == [0.2, 0.4, 0.6]


def test_new_thresholds_regrade_without_indexing_again(client, nuclear):
    client.index(nuclear, marker="Ki-67")
    again = client.index(nuclear, marker="Ki-67", dab_thresholds=[0.4, 0.7, 1.2])
    assert again.new_tiles == 0
    assert again.counts == {"Negative": 832, "1+": 64, "2+": 128, "3+": 0, "Unknown": 0}
    rows = [row_of(client, nuclear, dab_thresholds=[low, 0.7, 1]) for low in (0.2, 0.4)]
    assert rows[1]["stained_mm2"] == pytest.approx(rows[0]["stained_mm2"] / 2, rel=0.01)


@pytest.mark.parametrize(
    ("question", "value"),
    [
        ("What is the Ki-67 index?", 37.5),
        ("What percentage of cells are positive?", 37.5),
        ("What is the H-score?", 68.75),
        ("What is the Allred score?", 6),
        ("How many 3+ cells are there?", 128),
        ("What is the Ki-67 index in a hotspot of 100 cells?", 100),
        ("What is the Ki-67 index in a hotspot of 2000 cells?", None),
        ("What is the ER H-score?", None),
        ("How many lymphocytes are there?", None),
    ],
)
def test_a_question_gets_the_figure_of_the_table(client, nuclear, question, value):
    assert client.ask(nuclear, question, marker="Ki-67", vlm="none").summary.value == value


def test_the_hotspot_that_is_found_is_the_one_that_is_measured(client, nuclear):
    [hit] = client.find(nuclear, "the Ki-67 hotspot", marker="Ki-67").table()
    centres = np.array([centre_px(*at) for at in np.ndindex(32, 32)])
    apart = np.hypot(*(centres[:, None] - centres).transpose(2, 0, 1))
    best = (grades().ravel() > 0)[np.argsort(apart)[:, :500]].mean(axis=1).max()
    share = row_of(client, nuclear)["hotspot_positive_share"]
    assert hit["matching_share"] == pytest.approx(share)
    assert share == pytest.approx(best, abs=0.01)  # Cells on the circle's edge tie.


def test_regions_of_tumour_limit_a_score_to_their_cells(client, nuclear):
    roi = [drawn(TOP_RIGHT, "Tumor"), drawn(LEFT, "Stroma")]
    row = row_of(client, nuclear, roi=roi)
    assert (row["tumor_positive_share"], row["tumor_h_score"]) == (1, 200)
    assert row["positive_share"] == pytest.approx(1 / 3)
    answer = client.ask(nuclear, "What is the H-score?", marker="ER", roi=roi, vlm="none").summary
    assert answer.value == 200
    assert "Tumour is the tissue, stroma included, in the regions" in " ".join(answer.notes)
    each = client.measure(nuclear, marker="ER", roi=roi, each=True).summary.rows
    assert [it["allred_score"] for it in each] == [7, 0]


def test_positive_cells_are_found_near_a_tumour(client, cytoplasmic):
    roi = [drawn(LEFT, "Tumor"), drawn(shapely.box(0, 0, 1024, 1024), "Region")]
    words = "CD8-positive cells within 50 µm of tumour"
    assert client.find(cytoplasmic, words, marker="CD8", roi=roi).summary.count == 3 * 24


def test_one_stained_neighbour_makes_no_cell_positive(client, write_slide):
    amounts = np.zeros((32, 32))
    amounts[::4, ::4] = 0.9
    slide = write_slide(painted(in_cytoplasm=amounts))
    assert row_of(client, slide, "CD8")["positive_nuclei"] == 64
    assert client.find(slide, "positive cells", marker="CD8").summary.count == 64


def test_a_slide_without_dab_scores_zero(client, write_slide):
    row = row_of(client, write_slide(painted()), "ER")
    assert [row[it] for it in ("positive_share", "h_score", "allred_score")] == [0, 0, 0]


def own_nuclei(path, names):
    cells = [
        drawn(shapely.Point(centre_px(n // 32, n % 32)).buffer(8), name, "detection")
        for n, name in enumerate(names)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": cells}))
    return path


def test_a_users_own_grades_need_no_marker(client, nuclear, tmp_path):
    names = ["Tumor: 1+", "Tumor: 3+", "Tumor: 3+", "Tumor: Negative", "Stroma: Negative", "Other"]
    file = own_nuclei(tmp_path / "own.geojson", names * 10)
    row = row_of(client, nuclear, None, nuclei=file)
    assert (row["positive_share"], row["h_score"], row["tumor_h_score"]) == (0.6, 140, 175)
    assert (
        client.ask(nuclear, "What is the Ki-67 index?", nuclei=file, vlm="none").summary.value == 75
    )


@pytest.mark.parametrize(
    ("names", "share"),
    [
        (["Positive", "Negative", "Negative", "Negative"], 0.25),
        (["ki67_positive", "ki67_negative"], 0.5),
        (["Positive", "Unclassified"], None),
    ],
)
def test_positive_alone_gives_a_share_but_no_h_score(client, nuclear, tmp_path, names, share):
    row = row_of(client, nuclear, None, nuclei=own_nuclei(tmp_path / "own.geojson", names * 10))
    assert (row["positive_nuclei"], row["positive_share"], row["h_score"]) == (10, share, None)


def test_a_preview_has_the_cells_and_a_histogram(run_cli, nuclear, tmp_path):
    flags = "--marker", "Ki-67", "--dab-thresholds", "0.2,0.4,0.6", "--preview", "cells.png"
    assert run_cli("nuclei", nuclear, *flags).returncode == 0
    picture = np.asarray(Image.open(tmp_path / "cells.png"))
    for part in picture[:1600], picture[1650:]:
        assert (part == (255, 215, 0)).all(axis=2).sum() > 500
