import numpy as np
import pytest
from scipy import ndimage

from pathrag.quality.extremes import highest, lowest


@pytest.mark.parametrize("side", [3, 5, 11])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, bool])
def test_extremes_are_those_of_scipy(side, dtype):
    rng = np.random.default_rng(side)
    for shape in [(1, 1), (2, 9), *rng.integers(1, 40, (10, 2))]:
        plane = (rng.integers(0, 255, shape) * (rng.random(shape) < 0.8)).astype(dtype)

        assert np.array_equal(highest(plane, side), ndimage.maximum_filter(plane, side))
        assert np.array_equal(lowest(plane, side), ndimage.minimum_filter(plane, side))
