import numpy as np
import pytest
from PIL import Image, ImageDraw

from plugin_server.slides.ground import Ground, classify_ground

GLASS = 243


@pytest.fixture
def index(client, write_slide):
    return lambda pixels, **options: client.index(
        write_slide(np.asarray(pixels), compression="jpeg"), **options
    )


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


@pytest.mark.parametrize("glass", [(217, 205, 227), (225, 195, 205), (215, 205, 170)])
def test_tinted_glass_is_not_tissue(index, tissue, glass):
    clear = np.pad(tissue, [(100, 100), (100, 300), (0, 0)], constant_values=GLASS)
    tinted = (clear * np.divide(glass, GLASS)).clip(0, 255).astype(np.uint8)

    assert index(tinted).area_mm2 == pytest.approx(index(clear).area_mm2, rel=0.05)


@pytest.mark.parametrize("glass", [(243, 235, 205), (235, 220, 160)])
@pytest.mark.parametrize("start", [0, 560])
def test_yellowed_glass_is_not_ink(index, tissue, glass, start):
    clear = np.pad(tissue, [(100, 100), (100, 300), (0, 0)], constant_values=GLASS)
    aged = clear.copy()
    aged[:, start:] = (clear[:, start:] * np.divide(glass, GLASS)).clip(0, 255)

    before, after = index(clear), index(aged)

    assert after.area_mm2 == pytest.approx(before.area_mm2, rel=0.06)
    assert sum(after.counts.values()) == pytest.approx(sum(before.counts.values()), rel=0.1)
    assert "ink" not in " ".join(after.notes)


@pytest.mark.parametrize("colour", [(218, 106, 134), (111, 60, 120), (235, 170, 210)])
def test_bone_cartilage_and_colloid_are_tissue_though_they_are_smooth(colour):
    view = np.full((80, 80, 3), GLASS, np.uint8)
    view[10:70, 10:70] = colour + np.random.default_rng(0).integers(-1, 2, (60, 60, 1))

    assert (classify_ground(view)[10:70, 10:70] == Ground.TISSUE).all()


@pytest.mark.parametrize(
    "colour", [(200, 30, 40), (40, 70, 190), (130, 50, 170), (240, 140, 40), (120, 80, 50)]
)
def test_a_pen_that_lets_the_tissue_show_through_is_followed_across_it(tissue, colour):
    view = np.full((80, 80, 3), GLASS, np.uint8)
    view[24:56, 24:56] = Image.fromarray(tissue).reduce(16)
    clean = classify_ground(view)
    view[36:43] = (view[36:43] * np.divide(colour, GLASS)).clip(0, 255)

    ground = classify_ground(view)

    assert (ground[36:43] == Ground.ARTEFACT).all()
    assert (ground[24:32] == clean[24:32]).mean() > 0.98


def test_a_black_view_is_a_border():
    assert (classify_ground(np.zeros((80, 80, 3), np.uint8)) == Ground.ARTEFACT).all()


MARKS = {
    "green": (40, 140, 90),
    "blue": (40, 80, 180),
    "violet": (50, 50, 170),
    "red": (205, 35, 45),
    "black": (25, 25, 30),
    "border": (0, 0, 0),
    "coverslip": (130, 130, 135),
}


@pytest.mark.parametrize("mark", MARKS)
def test_pens_borders_and_edges_are_not_tissue(index, tissue, mark):
    """A mark changes how much glass the network is shown, and so a few doubtful nuclei."""
    clean = np.pad(tissue, [(0, 0), (0, 400), (0, 0)], constant_values=GLASS)
    marked = Image.fromarray(clean)
    ImageDraw.Draw(marked).line((700, 0, 760, 512), MARKS[mark], 12 if mark == "coverslip" else 140)

    before, after = index(clean), index(marked)

    assert after.area_mm2 == pytest.approx(before.area_mm2, rel=0.03)
    assert sum(after.counts.values()) == pytest.approx(sum(before.counts.values()), abs=3)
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
