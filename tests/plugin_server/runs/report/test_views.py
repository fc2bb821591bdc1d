import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from plugin_server.core.geometry import BoxPx
from plugin_server.runs.report.views import coverage

EXTENT = BoxPx(0, 0, 9600, 4800)


def test_the_heat_lies_where_the_boxes_are():
    cover = coverage([BoxPx(8000, 1000, 200, 200)], EXTENT)
    assert cover.shape == (24, 48)
    assert np.unravel_index(cover.argmax(), cover.shape) == (5, 40)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(0, 4000), st.floats(0, 4000), st.floats(1, 800), st.floats(1, 800))
def test_the_heat_adds_up_to_the_boxed_share(x, y, width, height):
    cover = coverage([BoxPx(x, y, width, height)], EXTENT)
    np.testing.assert_allclose(cover.mean(), width * height / (9600 * 4800))
