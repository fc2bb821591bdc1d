import numpy as np
import pytest
import shapely
from scipy import ndimage

from pathrag.tissue.outlines import trace, trace_mask, without_specks


def random_map(seed, grain, shape=(70, 90), classes=5):
    noise = np.random.default_rng(seed).normal(size=(classes, *shape))
    return ndimage.gaussian_filter(noise, (0, grain, grain)).argmax(axis=0).astype(np.uint8)


def disc(radius, side=60):
    y, x = np.mgrid[:side, :side] + 0.5 - side / 2
    return np.hypot(x, y) < radius


@pytest.mark.parametrize("min_cells", [1, 6])
@pytest.mark.parametrize("grain", [0, 0.7, 1.5, 4])
@pytest.mark.parametrize("seed", range(3))
def test_polygons_are_valid_apart_and_one_for_each_part(seed, grain, min_cells):
    labels = random_map(seed, grain, (36, 44), classes=3 + seed)
    cleaned = without_specks(labels, min_cells)

    traced = trace(labels, min_cells)

    everything = [polygon for polygons in traced.values() for polygon in polygons]
    assert shapely.is_valid(everything).all()
    assert shapely.union_all(everything).area == pytest.approx(shapely.area(everything).sum())
    assert shapely.box(0, 0, 44, 36).covers(shapely.MultiPolygon(everything).envelope)
    for label, polygons in traced.items():
        assert len(polygons) == ndimage.label(cleaned == label)[1]


@pytest.mark.parametrize("grain", [1.5, 2.5, 6])
def test_each_label_keeps_its_area_and_its_place(grain):
    labels = without_specks(random_map(7, grain))
    y, x = np.mgrid[:70, :90] + 0.5

    for label, polygons in trace(labels).items():
        whole = shapely.MultiPolygon(polygons)
        assert whole.area == pytest.approx((labels == label).sum(), rel=0.015)
        assert (shapely.contains_xy(whole, x, y) == (labels == label)).mean() > 0.99


def test_labels_that_fill_a_map_leave_no_gap():
    traced = trace(random_map(1, 3) + 1)

    assert sum(shapely.area(part).sum() for part in traced.values()) == pytest.approx(6300, abs=2)


def test_a_ring_is_round_with_one_hole_and_few_vertices():
    (ring,) = trace_mask(disc(25) & ~disc(10))

    assert len(ring.interiors) == 1
    assert len(ring.exterior.coords) < 45
    assert ring.exterior.length == pytest.approx(2 * np.pi * 25, rel=0.015)


def test_a_full_map_is_its_rectangle():
    (whole,) = trace_mask(np.ones((30, 50), bool))

    assert whole.equals(shapely.box(0, 0, 50, 30))


def test_specks_and_pinholes_join_what_surrounds_them():
    labels = disc(20).astype(np.uint8) * 2
    labels[30, 30], labels[25:27, 25:27], labels[1, 1] = 0, 3, 4

    assert np.array_equal(without_specks(labels), disc(20) * 2)


def test_a_mask_keeps_its_single_cells_and_thin_lines():
    mask = np.zeros((9, 30), bool)
    mask[2, 2] = mask[6, 3:27] = True

    assert sorted(shapely.area(trace_mask(mask))) == pytest.approx([1, 24], abs=0.3)


@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (1, 1), (5, 5)])
def test_an_empty_map_has_no_polygons(shape):
    assert trace(np.zeros(shape, np.uint8)) == {}
