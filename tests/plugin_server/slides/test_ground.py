import numpy as np
import pytest
from PIL import Image, ImageDraw

GLASS = 243


@pytest.fixture
def index(client, write_slide):
    return lambda pixels: client.index(write_slide(np.asarray(pixels), compression="jpeg"))


def test_tissue_from_edge_to_edge_is_all_tissue(index, tissue):
    assert index(tissue[192:448, 64:320]).area_mm2 == pytest.approx(0.128**2, rel=0.03)


def test_faint_tissue_is_kept(index, tissue):
    faint = (GLASS - (GLASS - tissue.astype(float)) * 0.2).astype(np.uint8)

    assert index(faint).area_mm2 == pytest.approx(index(tissue).area_mm2, rel=0.2)


def test_fat_is_kept(index, tissue):
    fat = Image.new("RGB", (512, 512), (GLASS,) * 3)
    for x, y in np.ndindex(5, 5):
        corners = x * 100, y * 100, x * 100 + 110, y * 100 + 110
        ImageDraw.Draw(fat).ellipse(corners, outline=(215, 140, 185), width=3)

    assert index(fat).area_mm2 > 0.02


@pytest.mark.parametrize(
    "colour",
    [(40, 140, 90), (40, 80, 180), (50, 50, 170), (25, 25, 30), (0, 0, 0), (130, 130, 135)],
    ids=["green", "blue", "violet", "black", "border", "coverslip"],
)
def test_pens_borders_and_edges_are_not_tissue(index, tissue, colour):
    clean = np.pad(tissue, [(0, 0), (0, 400), (0, 0)], constant_values=GLASS)
    marked = Image.fromarray(clean)
    ImageDraw.Draw(marked).line((700, 0, 760, 512), colour, 12 if colour[0] > 100 else 140)

    before, after = index(clean), index(marked)

    assert after.area_mm2 == pytest.approx(before.area_mm2, rel=0.03)
    assert sum(after.counts.values()) == pytest.approx(sum(before.counts.values()), abs=1)
    # The mark keeps glass in the network's view, which can tip a doubtful nucleus's class.
    assert after.counts == pytest.approx(before.counts, abs=3)


def test_a_blank_slide_has_no_tissue_and_no_hits(client, blank_slide):
    assert client.index(blank_slide).area_mm2 == 0
    assert client.find(blank_slide, "nuclei").geojson()["features"] == []


def test_nothing_found_says_when_there_was_nothing_to_look_at(client, write_slide, tissue):
    pixels = np.pad(tissue, [(0, 0), (0, 400), (0, 0)], constant_values=GLASS)
    pixels[:200] = 40, 140, 90
    slide = write_slide(pixels)

    inked, bare, seen = (
        " ".join(client.find(slide, "nuclei", region=region).summary.notes)
        for region in ((0, 0, 500, 180), (700, 300, 200, 200), (0, 300, 500, 200))
    )

    assert "0.022 mm² is under ink" in inked
    assert (bare, seen) == ("There is no tissue in the searched area.", "")


@pytest.mark.parametrize("colour", [(40, 140, 90), (45, 45, 45)])
def test_a_pen_mark_is_not_judged_in_place_of_a_small_biopsy(client, write_slide, tissue, colour):
    pixels = np.full((256, 16 * 1024, 3), GLASS, np.uint8)
    pixels[:, 200:712], pixels[:, 1200:1900] = tissue[256:], colour  # only odd tiles are sampled

    assert sum(client.index(write_slide(pixels)).counts.values()) > 50
