"""A published classifier says which epithelium is tumour, and the default map outlines it."""

import csv

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from plugin_server import errors
from tests.plugin_server.models.published.made import PATCH_PX, dot_reader, dotted
from tests.plugin_server.operations.tissue.test_map_tissue import outlines

GRID = 10, 6
_TOPS, _LEFTS = np.indices(GRID) * PATCH_PX
PATCHES = shapely.box(_LEFTS, _TOPS, _LEFTS + PATCH_PX, _TOPS + PATCH_PX)
UPPER, LOWER = shapely.box(0, 0, 768, 384), shapely.box(0, 384, 768, 1280)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "dots.onnx"
    return dot_reader(path, **{"classes.Other.role": "benign"})


@pytest.fixture(scope="module")
def slide_of(write_slide, skin):
    """The skin, with these probabilities in its patches."""

    def write(probabilities):
        dots = np.atleast_3d(probabilities)
        return write_slide(dotted(skin, np.broadcast_to(dots, (*GRID, dots.shape[2]))))

    return write


@pytest.fixture(scope="module")
def halves(slide_of):
    """Tumour in the upper three rows of patches."""
    return slide_of(np.where(np.arange(10)[:, None] < 3, 0.98, 0.02))


def test_tumour_has_the_outline_of_the_epithelium_in_its_patches(client, halves, model):
    default = outlines(client.tissue(halves).features)

    drawn = outlines(client.tissue(halves, tissue_model=model).features)

    above, below = (default["Epithelium"] & half for half in (UPPER, LOWER))
    assert min(above.area, below.area) > 2 * PATCH_PX**2
    assert (drawn["Tumor"] & above).area > 0.85 * above.area
    assert (drawn["Benign"] & below).area > 0.7 * below.area
    assert (drawn["Tumor"] - above.buffer(16)).area < 0.01 * above.area
    assert (drawn["Benign"] - below.buffer(16)).area < 0.01 * below.area
    assert drawn["Tumor"].distance(drawn["Benign"]) > 16
    assert (drawn["Stroma"] & LOWER).area == pytest.approx((default["Stroma"] & LOWER).area, 0.02)


@pytest.mark.parametrize("probability", [0.35, 0.65])
def test_epithelium_that_the_model_is_unsure_of_is_unknown(client, slide_of, model, probability):
    slide = slide_of(probability)
    default = client.tissue(slide).summary.areas_mm2

    areas = client.tissue(slide, tissue_model=model).summary.areas_mm2

    assert areas["Tumor"] == areas["Benign"] == areas["Tumor: Coarse"] == 0
    assert areas["Unknown"] == pytest.approx(default["Unknown"] + default["Epithelium"], 0.02)


def test_a_model_that_is_unsure_does_not_say_that_there_is_no_tumour(client, slide_of, model):
    unsure, benign = slide_of(0.6), slide_of(0.02)
    for question in "Is there tumour?", "What is the area of tumour?", "How many TILs are there?":
        assert client.ask(unsure, question, tissue_model=model).summary.value is None
        assert client.ask(benign, question, tissue_model=model).summary.value == 0

    empty, zero = (
        client.measure(it, tissue_model=model).summary.regions[0].values for it in (unsure, benign)
    )
    for column in "tumor_mm2", "tumor_share", "tumor_bulk_mm2", "intratumoral_til_nuclei":
        assert (empty.get(column), zero[column]) == (None, 0)
    assert empty["stroma_mm2"] == pytest.approx(zero["stroma_mm2"], 0.02)

    assert client.find(unsure, "tumour cells", tissue_model=model).summary.is_inconclusive
    assert not client.find(benign, "tumour cells", tissue_model=model).summary.is_inconclusive


def test_nothing_is_far_from_tumour_beside_unsure_epithelium(client, slide_of, model):
    slide, words = slide_of(0.6), "stroma more than 50 um from tumour"
    epithelium = outlines(client.tissue(slide).features)["Epithelium"]

    hits = client.find(slide, words, tissue_model=model, shape="outline").features

    assert min(shape(hit["geometry"]).distance(epithelium) for hit in hits) > 70


def test_sure_neighbours_do_not_decide_an_unsure_patch(client, slide_of, model):
    probabilities = np.ones(GRID)
    probabilities[2, 2] = 0.5
    slide, patch = slide_of(probabilities), shapely.box(256, 256, 384, 384).buffer(-16)
    assert (outlines(client.tissue(slide).features)["Epithelium"] & patch).area > patch.area / 2

    drawn = outlines(client.tissue(slide, tissue_model=model).features)

    assert not drawn["Tumor"].intersects(patch)
    assert "Benign" not in drawn


def test_tumour_that_the_default_map_misses_is_shown_and_found(client, slide_of, model):
    stroma = outlines(client.tissue(slide_of(0.0)).features)["Stroma"]
    in_stroma = shapely.area(PATCHES & stroma).argmax()
    slide = slide_of(0.9 * (np.arange(PATCHES.size) == in_stroma).reshape(GRID))
    patch = PATCHES.flat[in_stroma]

    drawn = outlines(client.tissue(slide, tissue_model=model).features)
    [hit] = client.find(slide, "tumour", tissue_model=model, shape="outline").features

    for outline in drawn["Tumor: Coarse"], shape(hit["geometry"]):
        assert (outline & patch).area > 0.7 * (outline | patch).area


def test_a_region_gets_the_classes_of_the_whole_slide(client, write_slide, skin, tmp_path):
    """Patches of 200 px straddle the index's tiles, whose edge the region ends at."""
    model = dot_reader(tmp_path / "wide.onnx", patch_px=200)
    pixels, region = np.roll(skin, 640, axis=0), (0, 0, 768, 1024)
    pixels[::200, ::200, 0] = 255 * (np.indices((7, 4)).sum(axis=0) % 3 > 0)
    slide = write_slide(pixels)

    part = client.tissue(slide, tissue_model=model, region=region).summary.areas_mm2
    whole = outlines(client.tissue(slide, tissue_model=model).features)

    for name in "Tumor", "Tumor: Coarse", "Epithelium":
        mm2 = (whole[name] & shapely.box(*region)).area / 4e6
        assert part[name] == pytest.approx(mm2, 0.03)


@pytest.mark.parametrize(
    ("dots", "expected"),
    [
        ((0.9, 0.1, 0), "Tumor: Solid"),
        ((0.4, 0.4, 0.2), "Tumor"),
        ((0, 0.2, 0.8), "Epithelium"),
    ],
)
def test_a_class_is_only_as_specific_as_the_model_is_sure(
    client, slide_of, tmp_path, dots, expected
):
    roles = {f"classes.{name}.role": "tumour" for name in ("Solid", "Acinar")}
    model = dot_reader(tmp_path / "m.onnx", 3, class_names=["Solid", "Acinar", "Rest"], **roles)
    slide = slide_of([[dots]])

    areas = client.tissue(slide, tissue_model=model).summary.areas_mm2

    assert areas[expected] == pytest.approx(
        client.tissue(slide).summary.areas_mm2["Epithelium"], 0.03
    )
    assert "Benign" not in areas


def test_a_classifier_without_tumour_draws_its_own_squares(client, halves, tmp_path):
    model = dot_reader(tmp_path / "m.onnx", class_names=["Inflamed"])

    result = client.tissue(halves, tissue_model=model)

    drawn = outlines(result.features)
    assert result.summary.areas_mm2.keys() == {"Inflamed", "Other", "Unknown"}
    assert UPPER.buffer(8).covers(drawn["Inflamed"])
    assert LOWER.buffer(8).covers(drawn["Other"])
    assert result.summary.tissue_mm2 == pytest.approx(
        client.tissue(halves).summary.tissue_mm2, 0.01
    )


def test_words_and_figures_rest_on_the_published_tumour(client, halves, model):
    areas = client.tissue(halves, tissue_model=model).summary.areas_mm2
    tumour = areas["Tumor"] + areas["Tumor: Coarse"]

    answer = client.ask(halves, "What is the area of the tumour?", tissue_model=model).summary
    cells = client.find(halves, "tumour cells", tissue_model=model, shape="outline").features
    [row] = client.measure(halves, tissue_model=model).summary.rows

    assert answer.value == pytest.approx(tumour, 0.01)
    assert row["tumor_mm2"] + row["tumor_coarse_mm2"] == pytest.approx(tumour, 0.01)
    assert cells
    assert all(UPPER.contains(shape(each["geometry"]).centroid) for each in cells)


def test_no_ratio_rests_on_tumour_that_took_in_its_stroma(client, slide_of, model):
    everywhere = slide_of(1.0)
    epithelium = outlines(client.tissue(everywhere).features)["Epithelium"]
    in_epithelium = slide_of(1.0 * (shapely.area(PATCHES & epithelium) > 0.1 * PATCH_PX**2))

    coarse, outlined = (
        client.ask(slide, "What is the tumour-stroma ratio?", tissue_model=model).summary
        for slide in (everywhere, in_epithelium)
    )

    assert coarse.value is None
    assert outlined.value > 0


def test_tile_probabilities_are_exported_in_wsinfers_columns(run_cli, halves, model, tmp_path):
    done = run_cli(
        *("tissue", halves, "--tissue-model", model, "--tiles", "-o", "tiles.csv"),
        *("--region", "128,256,256,256"),
    )

    assert done.returncode == 0, done.stderr
    with (tmp_path / "tiles.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["minx", "miny", "width", "height", "prob_Tumor"]
    expected = [(x, y, 128, 128, p) for y, p in ((256, 0.98), (384, 0.02)) for x in (128, 256)]
    assert np.array(rows, float) == pytest.approx(np.array(expected), abs=0.002)


def test_only_a_published_classifier_has_tiles(client, small_slide):
    with pytest.raises(errors.RequestError) as raised:
        client.tissue(small_slide, tiles=True)

    assert "{tiles}" in raised.value.remedy


def test_a_run_never_mixes_two_sets_of_weights(client, halves, tmp_path):
    model, run = dot_reader(tmp_path / "m.onnx"), tmp_path / "run"
    first = client.scan(halves.parent, run, find="tumour", tissue_model=model)
    resumed = client.scan(halves.parent, run, measure=True)

    dot_reader(model, 2, class_names=["Tumor", "Other"])
    with pytest.raises(errors.RequestError, match=r"tissue.model"):
        client.scan(halves.parent, run, find="stroma")

    assert first.failed == resumed.failed == 0
    with (run / "measurements.csv").open() as file:
        [row] = csv.DictReader(file)
    assert float(row["tumor_mm2"]) > 0
