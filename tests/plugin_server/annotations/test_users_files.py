"""ROIs and nuclei in the forms that other programs write."""

import gzip
import json
import zipfile

import numpy as np
import pytest
import shapely
from shapely.geometry import mapping

from plugin_server import errors
from plugin_server.annotations.own_nuclei import read_own_nuclei
from plugin_server.annotations.roi import area_of
from plugin_server.api.requests import Scope
from plugin_server.core.geometry import BoxPx
from plugin_server.core.text import encodable, read_text

SQUARE = shapely.box(0, 0, 128, 128)
SLIVER = {"type": "Polygon", "coordinates": [[[5, 5], [9, 9]]]}


def feature(geometry, kind="annotation", **properties):
    geometry = geometry if isinstance(geometry, dict) else mapping(geometry)
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"objectType": kind, **properties},
    }


def discs(count, y):
    return shapely.MultiPolygon([shapely.Point(10 + 12 * n, y).buffer(5, 2) for n in range(count)])


@pytest.fixture(scope="module")
def slide(tissue, write_slide):
    return write_slide(tissue[:256, :256])


@pytest.fixture
def saved(tmp_path):
    def save(features):
        (tmp_path / "a.geojson").write_text(json.dumps(features))
        return tmp_path / "a.geojson"

    return save


def test_packed_rois_and_those_with_extras_select_the_same_nuclei(client, slide, saved, tmp_path):
    text = json.dumps([feature(SQUARE)])
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", text)
        archive.writestr("__MACOSX/._a.geojson", "x")
    extras = saved([feature(discs(20, 200), "detection"), feature(SLIVER), feature(SQUARE)])

    expected = client.index(slide, region=(0, 0, 128, 128)).counts

    assert sum(expected.values()) > 0
    for roi in (tmp_path / "a.geojson.gz", tmp_path / "a.zip", extras):
        assert client.index(slide, roi=roi).counts == expected


def test_detections_alone_are_used_as_areas_with_a_note(client, slide, saved):
    summary = client.index(slide, roi=saved([feature(SQUARE, "tile")]))

    assert "its 1 detections were used as areas" in " ".join(summary.notes)


def test_a_bad_archive_is_named(tmp_path, monkeypatch):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"[]" * 999)[:-9])
    (tmp_path / "large.gz").write_bytes(gzip.compress(b" " * 9999))
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a.geojson", "[]")
        archive.writestr("b.geojson", "[]")
    monkeypatch.setattr("plugin_server.core.text.MAX_UNPACKED_BYTES", 5000)

    for name, cause in {
        "cut.gz": "Cannot unpack",
        "large.gz": "over",
        "two.zip": "2 files",
    }.items():
        with pytest.raises(errors.SlideQueryError, match=cause):
            read_text(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_text_comes_back_in_every_listed_encoding(encoding, tmp_path):
    text = "slide;note\nMüller.svs;5 µm at 20×\n"
    (tmp_path / "a.csv").write_text(text, encoding, newline="\r\n")

    assert read_text(tmp_path / "a.csv") == text
    assert encodable("é\udcff") == "é\\udcff"


@pytest.mark.parametrize("kind", ["annotation", "detection"])
def test_a_class_in_one_multipolygon_is_counted_outline_by_outline(kind, client, slide, saved):
    classes = [feature(discs(20, 30 * n + 20), kind, classification=n) for n in range(3)]

    answer = client.ask(slide, "How many cells are there?", nuclei=saved(classes), vlm="none")

    assert answer.summary.measured.counts == {"0": 20, "1": 20, "2": 20}


def test_a_nucleus_in_pieces_is_one_and_so_is_a_sliver(saved):
    pieces = shapely.MultiPolygon([shapely.box(0, 0, 8, 8), shapely.box(9, 0, 12, 8)])
    named = {"classification": {"name": 2}}

    own = read_own_nuclei(saved([feature(each, "detection", **named) for each in (pieces, SLIVER)]))

    assert (own.area, own.classes) == ([88, 0], ["2"])


def test_many_regions_hold_the_points_of_each():
    random = np.random.default_rng(0)
    centres, points = random.uniform(0, 1000, (60, 2)), random.uniform(0, 1000, (3000, 2))
    cores = shapely.buffer(shapely.points(centres), 40)
    text = json.dumps([feature(core, "tmaCore", name=f"A-{n}") for n, core in enumerate(cores)])

    area = area_of(Scope(roi_geojson=text), BoxPx(0, 0, 1000, 1000))

    expected = np.any([shapely.intersects_xy(core, points) for core in cores], axis=0)
    assert np.array_equal(area.holds(points), expected)
    assert [region.name for region in area.drawn] == [f"A-{n}" for n in range(60)]
