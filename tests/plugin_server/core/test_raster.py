import numpy as np
import pytest
import shapely

from plugin_server.core import raster
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import PixelSize
from plugin_server.core.raster import CellMap, coverage


def random_outline(rng):
    """Concave, with holes and several parts, and reaching past a map of 12 by 9 cells."""
    corners = rng.uniform(-3, 15, (9, 2))
    corners[:3] = corners[:3].round()
    return polygons_of(shapely.make_valid(shapely.Polygon(corners))) - shapely.Point(6, 5).buffer(2)


@pytest.mark.parametrize("seed", range(25))
def test_each_cells_share_is_that_of_an_exact_intersection(seed):
    outline = random_outline(np.random.default_rng(seed))
    y, x = np.mgrid[2:9, 1:12]

    shares = coverage(outline, np.s_[2:9, 1:12])

    exact = shapely.area(shapely.intersection(shapely.box(x, y, x + 1, y + 1), outline))
    np.testing.assert_allclose(shares, exact, atol=2e-4)


@pytest.mark.parametrize("seed", range(5))
def test_areas_of_labels_add_up_in_any_bands(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    cells = CellMap(rng.integers(0, 3, (9, 12), np.uint8), (40, 80), (8, 6), PixelSize(0.5, 0.25))
    outline = random_outline(rng)
    area = Area(cells.to_px(outline))
    whole = cells.label_areas_mm2(area, 3)
    monkeypatch.setattr(raster, "_BAND_CELLS", 20)

    assert cells.label_areas_mm2(area, 3) == pytest.approx(whole, rel=1e-4)
    inside = outline.intersection(shapely.box(0, 0, 12, 9))
    assert whole.sum() == pytest.approx(inside.area * 48e-6, rel=1e-4)


def test_an_area_off_the_map_has_nothing():
    cells = CellMap(np.ones((4, 4), np.uint8), (0, 0), (8, 8), PixelSize(1, 1))

    assert not cells.label_areas_mm2(Area(shapely.box(100, 0, 120, 9)), 2).any()
