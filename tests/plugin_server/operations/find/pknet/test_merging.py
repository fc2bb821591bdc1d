import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pknet.result import Located
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.operations.find.pknet.merging import Sighting, agreements, merge
from plugin_server.operations.find.pknet.stitching import regions_of, stitch
from plugin_server.operations.find.pknet.windows import Windows
from plugin_server.slides.tiles import Tile

EXTENT = BoxPx(0, 0, 3000, 2000)


def every_tile(windows):
    return [Tile(*place) for place in np.ndindex(windows.shape)]


def sightings_of(thing, side):
    """What a perfect network would say in each window."""
    windows = Windows(EXTENT, side, side, 0.5, 64)
    views = map(windows.box, every_tile(windows))
    return [Sighting(part, view, 0.9) for view in views if (part := thing.intersection(view))]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2999), st.integers(0, 1999), st.sampled_from([0.5, 0.75]))
def test_the_windows_that_show_a_point_are_those_that_hold_it(x, y, stride):
    windows, point = Windows(EXTENT, 512, 256, stride, 64), np.array([[x, y]], float)

    holding = [tile for tile in every_tile(windows) if windows.box(tile).holds(point)[0]]

    assert windows.showing(point) == holding
    assert len(holding) == 4 if stride == 0.5 else holding


@settings(derandomize=True, max_examples=40, deadline=None)
@given(*[st.integers(0, 700)] * 2, *[st.integers(40, 1200)] * 2)
def test_a_thing_of_any_size_becomes_one_box_over_two_magnifications(x, y, width, height):
    thing = BoxPx(x, y, width, height)

    (merged,) = merge(sightings_of(thing, 400) + sightings_of(thing, 800))

    assert merged.box.corners == pytest.approx(thing.corners)


def test_neighbours_stay_apart():
    things = BoxPx(300, 300, 100, 100), BoxPx(395, 320, 120, 100)

    merged = merge([each for thing in things for each in sightings_of(thing, 800)])

    assert sorted(each.box.x for each in merged) == pytest.approx([300, 395])


def test_only_boxes_that_follow_the_tissue_agree():
    following = sightings_of(BoxPx(450, 450, 100, 100), 400)
    fixed = [
        Sighting(BoxPx(s.window.x + 120, s.window.y + 130, 230, 130), s.window) for s in following
    ]

    assert agreements(following) == [1] * 4
    assert max(agreements(fixed)) < 0.1


def test_an_l_shaped_region_over_many_windows_gives_two_tight_boxes():
    arms = BoxPx(160, 160, 1600, 320), BoxPx(160, 480, 320, 1120)
    windows, found = Windows(EXTENT, 384, 384, 0.75, 384), {}
    for tile in every_tile(windows):
        view = windows.box(tile)
        cells = (np.argwhere(np.ones((24, 24)))[:, ::-1] + 0.5) * 16 + (view.x, view.y)
        inside = arms[0].holds(cells) | arms[1].holds(cells)
        found[tile] = Located((0, 0, 1, 1), 0.8, inside.reshape(24, 24).astype(np.float32))

    boxes = regions_of(stitch(windows, found), Area.of(EXTENT), PixelSize(0.5, 0.5), EXTENT.holds)

    assert len(boxes) == 2
    area = sum(each.box.width * each.box.height for each in boxes)
    assert area == pytest.approx(sum(arm.width * arm.height for arm in arms), rel=0.08)
    assert [each.score for each in boxes] == pytest.approx([0.8, 0.8], abs=0.08)
