"""Searches on a drawn tissue map with drawn nuclei, in which the right regions are known."""

import json
import math

import numpy as np
import pytest
import shapely

from pathrag.nuclei import CLASSES, Nuclei
from plugin_server.api.find import FindRequest
from plugin_server.api.requests import Scope
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.core.settings import Settings
from plugin_server.errors import RequestError
from plugin_server.evaluate.masks import disc_sums
from plugin_server.models.cards import card_of
from plugin_server.operations.find.boxes import boxes_of_mask, boxes_of_outline
from plugin_server.operations.find.cells.grounder import CellsGrounder
from plugin_server.study.tissue_map import TissueMap
from tests.plugin_server.evaluate.drawn import evaluator_of

NAMES = (
    *("Epithelium", "Stroma", "Muscle", "Immune cells", "Necrosis", "Fat", "Blood", "Mucus"),
    *("Keratin", "Neural", "Bone", "Artefact"),
)
SIDE = 4000
CENTRE = shapely.Point(2000, 2000)
TUMOUR, NECROSIS = CENTRE.buffer(800, 64), CENTRE.buffer(200, 64)
FAT = shapely.box(2800, 1600, 3600, 2400)
ISLAND, NEST = shapely.box(400, 400, 440, 440), shapely.box(400, 3400, 480, 3480)
WHOLE = Area.of(BoxPx(0, 0, 2 * SIDE, 2 * SIDE))


def nuclei_at(xy, kind, area=40):
    rows = np.full((len(xy), 10), 0.03, np.float32)
    rows[:, :2], rows[:, 2 + CLASSES.index(kind)], rows[:, 6], rows[:, 7] = xy, 0.94, area, 1.2
    return Nuclei.from_rows(rows)


def lattice(outline, spacing):
    left, top, right, bottom = outline.bounds
    xy = np.mgrid[left + 5 : right : spacing, top + 5 : bottom : spacing].reshape(2, -1).T
    return xy[shapely.contains_xy(outline, xy)]


EPITHELIUM = shapely.union_all([TUMOUR - NECROSIS, ISLAND, NEST])
AGGREGATE = lattice(shapely.Point(3200, 600).buffer(150), 10)
SCATTERED = np.random.default_rng(0).uniform(1000, 3000, (1500, 2))


@pytest.fixture(scope="module")
def search():
    """Gives the outlines of the hits, in µm, and all that was found."""
    y, x = (np.mgrid[: SIDE // 8, : SIDE // 8] + 0.5) * 8
    labels = np.full(x.shape, 2 + NAMES.index("Stroma"), np.uint8)
    for name, outline in (("Fat", FAT), ("Epithelium", EPITHELIUM), ("Necrosis", NECROSIS)):
        labels[shapely.contains_xy(outline, x, y)] = 2 + NAMES.index(name)
    size = PixelSize(0.5, 0.5)
    card = card_of("drawn", "", NAMES)
    tissue = TissueMap(labels, (0, 0), (8, 8), size, np.full_like(labels, 230), card)
    cells = lattice(EPITHELIUM, 14)
    parts = [
        nuclei_at(cells, "Epithelial", np.where(cells[:, 1] < 1500, 80, 35)),
        nuclei_at(np.vstack([AGGREGATE, SCATTERED]), "Lymphocyte"),
    ]
    nuclei = Nuclei.concatenate(parts)

    def run(expression, shape="outline", area=WHOLE, bands=((-math.inf, math.inf),)):
        request = FindRequest(
            slide="drawn", expression=expression, shape=shape, scope=Scope(assume_tumour=True)
        )
        found = CellsGrounder(Settings(), request, True).search_with(
            evaluator_of(tissue, nuclei, area, bands)
        )
        outlines = [hit.outline_px for hit in found.hits]
        outlines = [shapely.box(*o.corners) if isinstance(o, BoxPx) else o for o in outlines]
        return [shapely.transform(outline, lambda xy: xy / 2) for outline in outlines], found

    return run


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("necrosis", NECROSIS),
        ("necrosis in the tumour", NECROSIS),
        ("tumour excluding necrosis", EPITHELIUM),
        ("tumour larger than 0.1 mm²", TUMOUR - NECROSIS),
        ("tumour within 100 µm of necrosis", CENTRE.buffer(300, 64) - NECROSIS),
        ("tumour 100 to 300 µm from necrosis", CENTRE.buffer(500, 64) - CENTRE.buffer(300, 64)),
        ("fat more than 400 µm from tumour", FAT - TUMOUR.buffer(400)),
        ("fat within 400 µm of tumour", FAT & TUMOUR.buffer(400)),
        ("the invasive margin", CENTRE.buffer(1300, 64) - CENTRE.buffer(300, 64)),
        ("stroma in the invasive margin", CENTRE.buffer(1300, 64) - TUMOUR - FAT),
        ("fat in the upper right", FAT & shapely.box(0, 0, SIDE, 2000)),
    ],
)
def test_outlines_have_the_drawn_area_and_place(search, expression, expected):
    outlines, found = search(expression)

    drawn = shapely.union_all(outlines)
    assert drawn.area == pytest.approx(expected.area, rel=0.02)
    assert (drawn ^ expected).area < 0.05 * expected.area
    assert len(outlines) == len(shapely.get_parts(expected))
    stated = sum(hit.measurements["Area µm^2"] for hit in found.hits)
    assert stated == pytest.approx(drawn.area, rel=1e-4)


@pytest.mark.parametrize("shape", ["box", "outline"])
@pytest.mark.parametrize(
    ("wording", "least", "most"),
    [("within 50 µm of", 0, 50), ("more than 200 µm from", 200, SIDE), ("20-90 um from", 20, 90)],
)
def test_every_nucleus_at_a_stated_distance_is_found_and_no_other(
    search, wording, least, most, shape
):
    drawn = shapely.union_all(search(f"lymphocytes {wording} tumour", shape)[0])

    distances = shapely.distance(EPITHELIUM, shapely.points(SCATTERED))
    held = shapely.intersects_xy(drawn, SCATTERED)
    assert held[(distances >= (least and least + 4)) & (distances <= most - 4)].all()
    assert not held[(distances < least - 16) | (distances > most + 16)].any()


def test_a_distance_to_nuclei_is_to_the_nearest_one(search):
    drawn = shapely.union_all(search("fat within 60 µm of a lymphocyte")[0])

    expected = FAT & shapely.multipoints(SCATTERED).buffer(60)
    assert (drawn ^ expected).area < 0.04 * expected.area


def test_islands_are_chosen_by_their_cells(search):
    [small], found = search("tumour islands of fewer than 15 cells")
    [middling], _ = search("tumour nests of 15 to 100 cells")

    assert (small.intersects(ISLAND), middling.intersects(NEST)) == (True, True)
    assert found.hits[0].measurements["Epithelial nuclei"] == len(lattice(ISLAND, 14))
    assert found.count == 1


def test_the_hottest_field_has_its_area_even_as_a_box(search):
    [field], found = search("the hottest 0.1 mm²", "box")

    assert field.area == pytest.approx(1e5, rel=0.01)
    assert found.hits[0].measurements["Matching nuclei"] == len(AGGREGATE)


def test_an_aggregate_is_one_polygon_across_the_bands_of_the_graph(search):
    [outline], _ = search("lymphoid aggregates over 200 µm across", bands=[(-1, 600), (600, SIDE)])

    assert outline.area == pytest.approx(math.pi * 150**2, rel=0.15)
    assert shapely.intersects_xy(outline, AGGREGATE).all()


@pytest.mark.parametrize("shape", ["box", "outline"])
def test_an_adjective_that_filters_counts_what_it_kept(search, shape):
    hits = (found := search("large tumour cells", shape)[1]).hits

    assert found.count == (lattice(EPITHELIUM, 14)[:, 1] < 1500).sum()
    assert sum(hit.measurements["Matching nuclei"] for hit in hits) == pytest.approx(
        found.count, rel=0.05
    )


@pytest.mark.parametrize("shape", ["box", "outline"])
def test_a_rank_is_of_whole_structures(search, shape):
    [largest], _ = search("the largest tumour nest", shape)
    first, second = search("top 2 tumour nests", shape)[0]
    by_area, _ = search("largest tumour nests", shape)

    assert largest.bounds == first.bounds == pytest.approx(TUMOUR.bounds, abs=8)
    assert second.intersects(NEST)
    assert [
        each.intersects(it) for each, it in zip(by_area, (TUMOUR, NEST, ISLAND), strict=True)
    ] == [True] * 3


def test_boxes_of_stroma_need_no_nuclei_and_keep_off_other_tissue(search):
    boxes, found = search("stroma", "box")

    drawn, other = shapely.union_all(boxes), TUMOUR | FAT
    assert drawn.area > 0.85 * (SIDE**2 - other.area)
    assert (drawn & other).area < 0.1 * drawn.area
    assert {hit.classification for hit in found.hits} == {"Stromal"}


def test_a_compact_structure_is_one_box_and_stays_in_the_region(search):
    region = Area.of(WHOLE.box, BoxPx(0, 0, 4000, 8000))

    for shape in ("box", "outline"):
        [half], found = search("necrosis", shape, region)
        assert half.bounds == pytest.approx((1800, 1800, 2000, 2200), abs=8)
        assert found.hits[0].classification == "Necrosis"


def test_a_share_is_of_the_tissue_around(search):
    drawn = shapely.union_all(search("areas with more than 90% fat")[0])

    assert FAT.buffer(-100).covers(drawn)
    assert drawn.covers(FAT.buffer(-280))


@pytest.mark.parametrize("seed", range(10))
def test_boxes_cover_a_mask_once_and_are_mostly_filled(seed):
    rng = np.random.default_rng(seed)
    mask = disc_sums((rng.random((60, 80)) < 0.004).astype(np.int16), 5, (1, 1)) > 0
    painted = np.zeros(mask.shape, int)

    for left, top, right, bottom in boxes_of_mask(mask):
        painted[top:bottom, left:right] += 1
        assert mask[top:bottom, left:right].mean() >= 0.5 or max(right - left, bottom - top) <= 6

    assert painted.max() == painted[mask].min() == 1


def test_a_ring_is_cut_into_boxes_and_a_disc_is_not():
    ring = CENTRE.buffer(800) - CENTRE.buffer(700)
    boxes = shapely.union_all([shapely.box(*box.corners) for box in boxes_of_outline(ring)])

    assert len(boxes_of_outline(TUMOUR)) == 1
    assert (ring - boxes).area < 0.02 * ring.area < boxes.area < 2 * ring.area


def test_sums_over_a_disc_are_those_of_comparing_every_pair():
    counts = np.random.default_rng(0).integers(0, 900, (20, 300)).astype(np.int16)
    at = np.indices(counts.shape).reshape(2, -1).T * (7, 9)

    near = np.hypot(*(at[::97, None] - at).transpose(2, 0, 1)) <= 20
    assert (disc_sums(counts, 20, (9, 7)).ravel()[::97] == near @ counts.ravel().astype(int)).all()


def test_outlines_are_the_same_over_grpc_and_min_score_says_what_it_drops(
    client, remote, demo_slide
):
    everything = client.find(demo_slide, "stroma", shape="outline")
    scores = [each["properties"]["measurements"]["Score"] for each in everything.features]
    best = remote.find(demo_slide, "stroma", shape="outline", min_score=scores[0])

    assert [each["geometry"] for each in best.features] == [everything.features[0]["geometry"]]
    assert f"{len(scores) - 1} of {len(scores)} regions scored under" in " ".join(
        best.summary.notes
    )
    outline = shapely.geometry.shape(best.features[0]["geometry"])
    assert outline.is_valid
    assert outline.area < 0.9 * outline.envelope.area


def test_only_a_model_with_that_class_says_tumor(client, demo_slide):
    def found(expression, **options):
        result = client.find(demo_slide, expression, shape="outline", **options)
        classes = {each["properties"]["classification"]["name"] for each in result.features}
        return classes, "tumour_assumed" in [note.code for note in result.summary.coded_notes]

    assert found("tumour", assume_tumour=True) == ({"Epithelial"}, True)
    assert found("tumour; benign glands", tissue_model="colon")[0] & {"Tumor", "Benign"}
    assert not found("tumour", tissue_model="colon")[1]


def test_a_users_nuclei_are_searched_under_their_own_names(client, demo_slide, tmp_path):
    def detections(name, left):
        properties = {"objectType": "detection", "classification": {"name": name}}
        points = shapely.points(lattice(shapely.box(left, 1000, left + 200, 1200), 24))
        geometries = (shapely.geometry.mapping(point) for point in points)
        return [{"type": "Feature", "geometry": g, "properties": properties} for g in geometries]

    path = tmp_path / "nuclei.geojson"
    path.write_text(json.dumps(detections("Plasma cell", 800) + detections("Tumor", 1100)))

    for expression, kind, left in (
        ("plasma cells", "Plasma cell", 800),
        ("tumour", "Tumor", 1100),
    ):
        [box] = client.find(demo_slide, expression, nuclei=path).features
        assert box["properties"]["classification"]["name"] == kind
        assert shapely.geometry.shape(box["geometry"]).bounds[0] == pytest.approx(left, abs=10)
    with pytest.raises(RequestError, match=r"no class for lymphocytes.*Plasma cell"):
        client.find(demo_slide, "lymphocytes", nuclei=path)
    with pytest.raises(RequestError, match="Only the places"):
        client.find(demo_slide, "dark plasma cells", nuclei=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grounder": "other"}, 'no grounder "other".*cells'),
        ({"grounder": "cells", "weights": "w.safetensors"}, "takes no weights"),
        ({"shape": "oval"}, "shape"),
        ({"min_score": 2}, "min_score"),
    ],
)
def test_wrong_options_are_named(client, demo_slide, options, message):
    with pytest.raises(RequestError, match=message):
        client.find(demo_slide, "tumour", **options)
