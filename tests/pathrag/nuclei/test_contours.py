from dataclasses import replace

import numpy as np
import pytest
import shapely

from pathrag.nuclei import RAYS, Nuclei
from pathrag.nuclei.contours import directions, radii_of_polygons, shapes


def table(count, seed=0, outlined=True):
    rng = np.random.default_rng(seed)
    radii = rng.uniform(1, 6, (count, RAYS)).astype(np.float32)
    rows = rng.uniform(0, 1, (count, 10)).astype(np.float32)
    rows[:, 6:9] = np.transpose(shapes(radii))
    return Nuclei.from_rows(rows, radii if outlined else None)


def test_a_contour_is_a_valid_polygon_of_the_stated_area():
    nuclei = table(200)

    polygons = shapely.polygons(nuclei.contours_um())

    assert shapely.is_valid(polygons).all()
    assert shapely.area(polygons) == pytest.approx(nuclei.area_um2, rel=1e-3)


@pytest.mark.parametrize("angle", [-1.2, 0, 0.5])
def test_an_ellipse_keeps_its_shape_even_from_a_point_off_its_centre(angle):
    ring = (directions(90) @ [6, 3j]) * np.exp(1j * angle) + (0.7 - 0.4j)
    corners = np.column_stack([ring.real, ring.imag])[None].astype(np.float32)

    area, elongation, direction = shapes(radii_of_polygons(corners))

    assert area == pytest.approx(np.pi * 18, rel=0.05)
    assert elongation == pytest.approx(2, rel=0.06)
    assert direction == pytest.approx(angle, abs=0.03)


def test_contours_survive_slicing_moving_and_joining():
    first, second = table(5), table(3, seed=1)

    joined = Nuclei.concatenate([Nuclei.concatenate([]), first[1:], second]).shifted(10, 10)

    wanted = np.concatenate([first.contours_um()[1:], second.contours_um()]) + 10
    assert joined.contours_um() == pytest.approx(wanted)
    assert Nuclei.concatenate([first, table(3, outlined=False)]).radii_um is None


def test_a_users_own_class_names_are_kept():
    own = replace(table(2), probabilities=np.eye(2, dtype=np.float32), class_names=("a", "b"))

    assert Nuclei.concatenate([own, own[:1]]).counts() == {"a": 2, "b": 1}
    with pytest.raises(ValueError, match="class names"):
        Nuclei.concatenate([own, table(1)])
