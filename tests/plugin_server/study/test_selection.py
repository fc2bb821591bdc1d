"""Zones against shapely's exact geometry."""

import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree
from shapely.affinity import rotate

from plugin_server.study.hotspots import hottest_fields
from plugin_server.study.selection import Compartments, Plot
from tests.plugin_server.study.drawn import TISSUE, area_of, disc, drawn_map, even_points, mm2

SQUARE = shapely.box(1000, 1200, 2200, 2000)
TUMOURS = {
    "square": SQUARE,
    "tilted": rotate(SQUARE, 27),
    "ring": disc(2048, 2048, 900) - disc(2100, 2048, 500),
    "nests": shapely.union_all([disc(1000 + 410 * n, 1024 + 173 * n, 120) for n in range(5)]),
}
POINTS = even_points(TISSUE, 4000)


def parts_of(tumour, tissue=TISSUE, **options):
    parts = Compartments(drawn_map({"Stroma": tissue, "Epithelium": tumour}, **options))
    return parts, Plot(parts.map, area_of(shapely.box(0, 0, 4096, 4096)))


@pytest.mark.parametrize("name", TUMOURS)
def test_what_lies_within_a_distance(name):
    tumour = TUMOURS[name]
    parts, plot = parts_of(tumour)
    assert plot.mm2(parts.tumour) == pytest.approx(mm2(tumour), rel=0.02)
    for distance in (200, 50, 20):
        band, exact = parts.tumour.within(distance) - parts.tumour, tumour.buffer(distance) - tumour
        assert plot.mm2(band) == pytest.approx(mm2(exact), rel=0.02)
        near = shapely.contains_xy(tumour.buffer(distance), POINTS).sum()
        assert parts.tumour.within(distance).holds(POINTS).sum() == pytest.approx(near, rel=0.02)
    far = parts.tissue & parts.tumour.beyond(200)
    assert plot.mm2(far) == pytest.approx(mm2(TISSUE - tumour.buffer(200)), rel=0.005)


@pytest.mark.parametrize("name", ["square", "tilted", "ring"])
def test_the_margin_follows_the_outer_border_only(name):
    bulk = shapely.Polygon(TUMOURS[name].exterior)
    parts, plot = parts_of(TUMOURS[name])
    assert plot.mm2(parts.bulk) == pytest.approx(mm2(bulk), rel=0.02)
    for inside, outside in ((500, 500), (100, 0), (0, 100), (250, 50)):
        exact, band = bulk.buffer(outside) - bulk.buffer(-inside), parts.margin(inside, outside)
        assert plot.mm2(band) == pytest.approx(mm2(exact), rel=0.02)
        held = shapely.contains_xy(exact, POINTS).sum()
        assert band.holds(POINTS).sum() == pytest.approx(held, rel=0.02)


def test_nests_make_one_bulk_and_a_stray_speck_makes_none():
    centres = [(1000 + 200 * x, 1000 + 200 * y) for x in range(10) for y in range(10)]
    nests = shapely.union_all([disc(x, y, 70) for x, y in centres])
    parts, plot = parts_of(nests | disc(3600, 3600, 30))
    assert plot.mm2(parts.bulk) == pytest.approx(mm2(nests.buffer(200).buffer(-200)), rel=0.02)
    middle, speck, rim = np.array([[1900.0, 1900], [3600, 3600], [950, 1900]])[:, None]
    assert parts.bulk.holds(middle)
    assert not parts.margin().holds(middle)
    assert not (parts.bulk | parts.margin()).holds(speck)
    assert parts.margin().holds(rim)


def test_necrosis_belongs_to_the_bulk_only_where_it_touches_tumour():
    beside, apart = disc(2200, 1600, 200), disc(1600, 2300, 100)
    parts = Compartments(
        drawn_map({"Stroma": TISSUE, "Necrosis": beside | apart, "Epithelium": SQUARE})
    )
    assert parts.bulk.holds(np.array([[2350.0, 1600], [1600, 2300]])).tolist() == [True, False]


def test_a_border_that_faces_glass_is_no_margin():
    parts, plot = parts_of(shapely.box(96, 96, 2000, 4000))
    assert plot.mm2(parts.margin()) == pytest.approx(1.0 * 3.904, rel=0.02)
    parts, plot = parts_of(TISSUE)
    assert plot.mm2(parts.margin()) == 0


def test_a_map_that_starts_elsewhere_gives_the_same():
    (first, _), (second, plot) = (
        parts_of(SQUARE),
        parts_of(SQUARE, origin_um=(512, 1024), side_um=2048),
    )
    points = even_points(shapely.box(600, 1100, 2500, 2500), 2000)
    assert (first.tumour.within(90).holds(points) == second.tumour.within(90).holds(points)).all()
    outline = plot.outline_px(second.tumour)
    assert outline.bounds == pytest.approx(np.multiply(SQUARE.bounds, 2), abs=8)


def test_islands_by_their_number_of_points():
    small, large = disc(1000, 1000, 25), disc(2000, 2000, 200)
    parts, plot = parts_of(small | large)
    assert plot.mm2(parts.tumour.islands(POINTS, most=14)) == pytest.approx(mm2(small), rel=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_the_hottest_field_against_trying_every_place(seed):
    random = np.random.default_rng(seed)
    clusters = [random.normal(random.uniform(0, 3000, 2), 150, (400, 2)) for _ in range(5)]
    points, area = np.vstack([random.uniform(0, 3000, (3000, 2)), *clusters]), (0.237, 1)[seed % 2]
    first, second = hottest_fields(points, area, 2)
    places = np.stack(np.meshgrid(*[np.arange(0, 3000, 15)] * 2), axis=-1).reshape(-1, 2)
    best = KDTree(points).query_ball_point(places, first.radius_um, return_length=True).max()
    assert first.count == first.holds(points).sum() >= 0.98 * best
    assert second.count <= first.count
    assert not (first.holds(points) & second.holds(points)).any()


def test_no_points_have_no_hottest_field():
    assert hottest_fields(np.empty((0, 2))) == []
    assert hottest_fields(np.array([[5.0, 5.0]]), count=3)[0].count == 1
