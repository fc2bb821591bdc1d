"""Properties of frames, tiles and areas."""

import json
from dataclasses import astuple, dataclass

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from plugin_server import errors
from plugin_server.annotations.roi import read_roi
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.slides.slide import Slide
from plugin_server.slides.source import Level, Source, Window
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import TileGrid

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
PIXELS = np.random.default_rng(0).integers(0, 200, (40, 50, 3), np.uint8)
EXTENT = BoxPx(0, 0, 100, 100)


@dataclass
class Pixels(Source):
    bounds: Window | None = None
    pixel_size = PixelSize(0.5, 0.5)
    levels: tuple = (Level(50, 40, 1),)

    def read(self, level, window):
        assert 0 <= window.x <= 50 - window.width
        assert 0 <= window.y <= 40 - window.height
        return PIXELS[window.y : window.y + window.height, window.x : window.x + window.width]


places = st.tuples(*[st.integers(-30, 60)] * 2, *[st.integers(1, 70)] * 2)


@quick
@given(bounds=places, place=places, crop=st.booleans())
def test_a_pixel_of_qupath_is_the_files_shifted_by_the_bounds(bounds, place, crop):
    slide = Slide(Pixels(Window(*bounds)), "", "", mpp=None, crop=crop)
    left, top, width, height = bounds if crop else (0, 0, 50, 40)
    y, x = np.indices(place[:1:-1]) + np.reshape(place[1::-1], (2, 1, 1))
    in_frame = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    in_file = (x + left >= 0) & (x + left < 50) & (y + top >= 0) & (y + top < 40)
    from_file = PIXELS[(y + top).clip(0, 39), (x + left).clip(0, 49)]

    read = slide.read(BoxPx(*place), *place[2:])

    assert slide.box == BoxPx(0, 0, width, height)
    assert np.array_equal(read, np.where((in_frame & in_file)[..., None], from_file, 255))


@quick
@given(place=places, x_um=st.floats(0.1, 2), y_um=st.floats(0.1, 2))
def test_microns_convert_back(place, x_um, y_um):
    size = PixelSize(x_um, y_um)

    assert astuple(size.box_px(size.box_um(BoxPx(*place)))) == pytest.approx(place)


@quick
@given(step_x=st.floats(0.4, 3), step_y=st.floats(0.4, 3), place=places)
def test_each_point_of_an_area_is_in_exactly_one_of_its_tiles(step_x, step_y, place):
    grid = TileGrid(EXTENT, step_x, step_y, 16)
    area = Area(shapely.box(*BoxPx(*np.abs(place)).intersection(EXTENT).corners))
    points = np.random.default_rng(0).uniform(0, 100, (500, 2))

    owners = sum(grid.core(tile).holds(points).astype(int) for tile in grid.tiles(area))

    assert (owners[area.holds(points)] == 1).all()
    assert owners.max() <= 1


def test_a_large_read_is_made_of_small_ones(monkeypatch):
    slide = Slide(Pixels(), "", "", mpp=None, crop=True)
    at_once = slide.read(slide.box, 25, 20)
    monkeypatch.setattr("plugin_server.slides.slide._BLOCK_PX", 8)
    windows, read = [], Pixels.read
    monkeypatch.setattr(Pixels, "read", lambda *call: windows.append(call[2]) or read(*call))

    assert np.abs(slide.read(slide.box, 25, 20) - at_once.astype(int)).max() <= 1
    assert max(window.width * window.height for window in windows) == 64


def test_reading_runs_only_a_little_ahead():
    drawn = []
    stream = read_ahead(lambda n: n * n, (drawn.append(n) or n for n in range(1000)), threads=2)

    assert [next(stream) for _ in range(3)] == [0, 1, 4]
    assert len(drawn) <= 7


def polygon(*rings):
    return {"type": "Polygon", "coordinates": [[*ring, ring[0]] for ring in rings]}


SQUARE = [[0, 0], [10, 0], [10, 10], [0, 10]]
FEATURE = {"type": "Feature", "geometry": polygon(SQUARE), "properties": {}}
LINE = {"type": "Feature", "geometry": {"type": "LineString", "coordinates": SQUARE}}


@pytest.mark.parametrize(
    ("geojson", "area"),
    [
        (FEATURE, 100),
        ([FEATURE, LINE, FEATURE], 100),
        ({"type": "FeatureCollection", "features": [FEATURE]}, 100),
        ([{"type": "FeatureCollection", "features": [FEATURE]}], 100),
        (polygon(SQUARE, [[2, 2], [4, 2], [4, 4], [2, 4]]), 96),
        ({"type": "MultiPolygon", "coordinates": [polygon(SQUARE)["coordinates"]] * 2}, 100),
        (polygon([[0, 0], [10, 10], [10, 0], [0, 10]]), 50),
        (polygon(SQUARE) | {"isEllipse": True}, pytest.approx(78.5, abs=0.2)),
    ],
)
def test_roi_shapes(geojson, area):
    outline = read_roi(json.dumps(geojson))

    assert outline.is_valid
    assert outline.area == area


def test_files_written_by_qupath_are_read(shared):
    for path in (shared / "qupath" / "fixtures").glob("*.geojson"):
        if path.stem == "other_plane":
            with pytest.raises(errors.RequestError, match="other planes"):
                read_roi(path.read_text(encoding="utf-8"))
        else:
            assert read_roi(path.read_text(encoding="utf-8")).area > 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not JSON"),
        (json.dumps(LINE), "no area"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [NaN, 1], [1, 1], [0, 0]]]}', "not valid"),
        (json.dumps(polygon([[200, 0], [300, 0], [300, 9]])), "outside the slide"),
    ],
)
def test_a_wrong_roi_is_explained(text, words):
    with pytest.raises(errors.RequestError, match=words):
        Area.of(EXTENT, None, read_roi(text))


def test_an_roi_has_a_limit(monkeypatch):
    monkeypatch.setattr("plugin_server.annotations.outlines.MAX_VERTICES", 400)

    with pytest.raises(errors.LimitError, match="Simplify"):
        read_roi(json.dumps(polygon(SQUARE * 100)))


words = st.sampled_from(["type", "features", "geometry", "geometries", "coordinates", "isEllipse"])
kinds = st.sampled_from(["Feature", "FeatureCollection", "Polygon", "MultiPolygon", "Point"])
numbers = st.floats() | st.integers(-5, 200)
rings = st.lists(st.lists(st.lists(numbers, min_size=1, max_size=3), max_size=6), max_size=2)
documents = st.recursive(
    st.none() | numbers | kinds | st.fixed_dictionaries({"type": kinds, "coordinates": rings}),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner),
    max_leaves=6,
)


@settings(quick, max_examples=300)
@given(documents)
def test_any_json_gives_an_area_or_our_own_error(document):
    try:
        area = Area.of(EXTENT, None, read_roi(json.dumps(document)))
    except errors.RequestError:
        return
    assert area.outline_px.is_valid
    assert area.outline_px.area > 0
