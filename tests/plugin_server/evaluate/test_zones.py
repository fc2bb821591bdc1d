"""Zones against shapely's exact geometry."""

import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree
from shapely.affinity import rotate

from pathrag.tissue import UNKNOWN_LABEL
from plugin_server.core.classes import Role
from plugin_server.evaluate.hotspots import hottest_fields
from plugin_server.query import nodes as q
from tests.pathrag.scenes import nuclei_at
from tests.plugin_server.evaluate.drawn import (
    TISSUE,
    disc,
    drawn_map,
    evaluator_of,
    even_points,
    mm2,
)

SQUARE = shapely.box(1000, 1200, 2200, 2000)
TUMOURS = {
    "square": SQUARE,
    "tilted": rotate(SQUARE, 27),
    "ring": disc(2048, 2048, 900) - disc(2100, 2048, 500),
    "nests": shapely.union_all([disc(1000 + 410 * n, 1024 + 173 * n, 120) for n in range(5)]),
}
POINTS = even_points(TISSUE, 4000)


EPITHELIUM = q.Tissue(Role.EPITHELIUM)


def zones_of(tumour, tissue=TISSUE, **options):
    evaluator = evaluator_of(drawn_map({"Stroma": tissue, "Epithelium": tumour}, **options))
    return evaluator.zone, evaluator.plot


@pytest.mark.parametrize("name", TUMOURS)
def test_what_lies_within_a_distance(name):
    tumour = TUMOURS[name]
    zone, plot = zones_of(tumour)
    assert plot.mm2(zone(EPITHELIUM)) == pytest.approx(mm2(tumour), rel=0.02)
    for distance in (200, 50, 20):
        band, exact = zone(q.Within(EPITHELIUM, 0, distance)), tumour.buffer(distance) - tumour
        assert plot.mm2(band) == pytest.approx(mm2(exact), rel=0.02)
        near = shapely.contains_xy(tumour.buffer(distance), POINTS).sum()
        assert zone(q.Within(EPITHELIUM, to_um=distance)).holds(POINTS).sum() == pytest.approx(
            near, rel=0.02
        )
    far = zone(q.And((q.Tissue(), q.Within(EPITHELIUM, 200))))
    assert plot.mm2(far) == pytest.approx(mm2(TISSUE - tumour.buffer(200)), rel=0.005)


@pytest.mark.parametrize("name", ["square", "tilted", "ring"])
def test_the_margin_follows_the_outer_border_only(name):
    bulk = shapely.Polygon(TUMOURS[name].exterior)
    zone, plot = zones_of(TUMOURS[name])
    assert plot.mm2(zone(q.Bulk())) == pytest.approx(mm2(bulk), rel=0.02)
    for inside, outside in ((500, 500), (100, 0), (0, 100), (250, 50)):
        exact, band = bulk.buffer(outside) - bulk.buffer(-inside), zone(q.Margin(inside, outside))
        assert plot.mm2(band) == pytest.approx(mm2(exact), rel=0.02)
        held = shapely.contains_xy(exact, POINTS).sum()
        assert band.holds(POINTS).sum() == pytest.approx(held, rel=0.02)


def test_nests_make_one_bulk_and_a_stray_speck_makes_none():
    centres = [(1000 + 200 * x, 1000 + 200 * y) for x in range(10) for y in range(10)]
    nests = shapely.union_all([disc(x, y, 70) for x, y in centres])
    zone, plot = zones_of(nests | disc(3600, 3600, 30))
    assert plot.mm2(zone(q.Bulk())) == pytest.approx(mm2(nests.buffer(200).buffer(-200)), rel=0.02)
    middle, speck, rim = np.array([[1900.0, 1900], [3600, 3600], [950, 1900]])[:, None]
    assert zone(q.Bulk()).holds(middle)
    assert not zone(q.Margin()).holds(middle)
    assert not (zone(q.Bulk()) | zone(q.Margin())).holds(speck)
    assert zone(q.Margin()).holds(rim)


def test_necrosis_belongs_to_the_bulk_only_where_it_touches_tumour():
    beside, apart = disc(2200, 1600, 200), disc(1600, 2300, 100)
    zone = evaluator_of(
        drawn_map({"Stroma": TISSUE, "Necrosis": beside | apart, "Epithelium": SQUARE})
    ).zone
    assert zone(q.Bulk()).holds(np.array([[2350.0, 1600], [1600, 2300]])).tolist() == [True, False]


def test_a_border_that_faces_glass_is_no_margin():
    zone, plot = zones_of(shapely.box(96, 96, 2000, 4000))
    assert plot.mm2(zone(q.Margin())) == pytest.approx(1.0 * 3.904, rel=0.02)
    zone, plot = zones_of(TISSUE)
    assert plot.mm2(zone(q.Margin())) == 0


def test_a_map_that_starts_elsewhere_gives_the_same():
    (first, _), (second, plot) = (
        zones_of(SQUARE),
        zones_of(SQUARE, origin_um=(512, 1024), side_um=2048),
    )
    points = even_points(shapely.box(600, 1100, 2500, 2500), 2000)
    near = q.Within(EPITHELIUM, to_um=90)
    assert (first(near).holds(points) == second(near).holds(points)).all()
    outline = plot.outline_px(second(EPITHELIUM))
    assert outline.bounds == pytest.approx(np.multiply(SQUARE.bounds, 2), abs=8)


def test_islands_by_their_number_of_nuclei():
    small, large = disc(1000, 1000, 25), disc(2000, 2000, 200)
    evaluator = evaluator_of(
        drawn_map({"Stroma": TISSUE, "Epithelium": small | large}), nuclei_at(POINTS, 0)
    )
    islands = evaluator.zone(q.Structures(EPITHELIUM, q.Bounds(most=14)))
    assert evaluator.plot.mm2(islands) == pytest.approx(mm2(small), rel=0.1)


def test_a_structure_is_near_by_its_nearest_point_and_in_what_surrounds_it():
    near, far, inside = disc(1250, 1000, 200), disc(1250, 2000, 150), disc(500, 3000, 80)
    shapes = {
        "Stroma": TISSUE,
        "Fat": shapely.box(96, 96, 1024, 4000),
        "Epithelium": near | far | inside,
    }
    evaluator, fat = evaluator_of(drawn_map(shapes)), q.Tissue(Role.FAT)
    for zone, shape in (
        (q.Within(fat, to_um=50), near | inside),
        (q.Within(fat, 50), far),
        (fat, inside),
    ):
        kept = evaluator.zone(q.Structures(EPITHELIUM, inside=zone))
        assert evaluator.plot.mm2(kept) == pytest.approx(mm2(shape), rel=0.03)


def test_unknown_tissue_is_not_known_to_lie_outside_a_class():
    tissue_map = drawn_map({"Stroma": TISSUE, "Epithelium": SQUARE})
    tissue_map.labels[400:][tissue_map.labels[400:] > 0] = UNKNOWN_LABEL
    evaluator = evaluator_of(tissue_map)
    known = TISSUE & shapely.box(0, 0, 4096, 3200)
    assert evaluator.plot.mm2(evaluator.tissue_in(q.Not(EPITHELIUM))) == pytest.approx(
        mm2(known - SQUARE)
    )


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
    assert hottest_fields(np.empty((0, 2)), 1) == []
    assert hottest_fields(np.array([[5.0, 5.0]]), 1, count=3)[0].count == 1
