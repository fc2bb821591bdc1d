import html
import json
import re
import uuid

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely.geometry import shape

from plugin_server import errors
from plugin_server.annotations.features import Annotation, features_of, stable_id
from plugin_server.api.features import to_json
from plugin_server.api.results import NucleiSummary, Result
from plugin_server.core.geometry import BoxPx

coordinates = st.floats(0, 0.05) | st.floats(0, 1e5)


def check_qupath_accepts(feature):
    properties, geometry = feature["properties"], shape(feature["geometry"])
    assert uuid.UUID(feature["id"])
    assert geometry.geom_type in ("Polygon", "MultiPolygon")
    assert geometry.is_valid
    assert geometry.area > 0
    assert all(round(n, 2) == n for n in shapely.get_coordinates(geometry).ravel().tolist())
    assert properties["objectType"] in ("annotation", "detection")
    assert len(properties["classification"]["color"]) == 3
    assert all(type(value) in (int, float) for value in properties["measurements"].values())
    assert all(isinstance(value, str) for value in properties["metadata"].values())
    assert json.loads(to_json(feature).encode()) == feature


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    ring=st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=8),
    text=st.text(st.characters(exclude_categories=())),
    value=st.floats(),
)
def test_any_outline_text_and_number_make_a_feature_that_qupath_accepts(ring, text, value):
    annotation = Annotation(shapely.Polygon(ring), text, "Match", text, {"n": value}, {"raw": text})

    check_qupath_accepts(annotation.feature("slide", text))


def test_real_results_are_accepted_too(client, demo_slide):
    region = 900, 700, 400, 400
    found, nuclei = (
        client.find(demo_slide, "nuclei", region=region),
        client.nuclei(demo_slide, region=region),
    )

    for feature in [*found.features, *nuclei.features]:
        check_qupath_accepts(feature)
    for feature in nuclei.features:
        area = feature["properties"]["measurements"]["Nucleus area µm^2"]
        assert shape(feature["geometry"]).area * 0.499**2 == pytest.approx(area, abs=0.2)
    assert len({feature["id"] for feature in nuclei.features}) == len(nuclei.features) > 50


def test_a_description_shows_literally():
    text = "https://a.example <script>x</script> ![](b.png) 2*3*4 &lt;\nnext"

    feature = Annotation(shapely.box(0, 0, 1, 1), "", "Answer", text).feature()

    page = feature["properties"]["metadata"]["ANNOTATION_DESCRIPTION"]
    body = re.fullmatch(
        r'<html><div style="white-space:pre-wrap">((?:[^<>]|<br>)*)</div></html>', page
    )
    assert html.unescape(body[1].replace("<br>", "\n")) == text


def test_no_value_holds_a_newline_or_a_tab():
    text = "one\ntwo\tthree\r\nfour"

    feature = Annotation(shapely.box(0, 0, 1, 1), text, text, text, {}, {"note": text}).feature()

    assert not re.search(r"\\[nrt]", json.dumps(feature))
    assert feature["properties"]["metadata"]["slidequery.note"] == "one two three four"


def test_a_failed_save_leaves_the_old_file(tmp_path):
    class Failing(list):
        def __iter__(self):
            raise OSError(28, "No space left on device")

    path, summary = tmp_path / "a.geojson", NucleiSummary(model="é")
    Result(summary, [{"id": 1}, {"id": 2}]).save(path)

    with pytest.raises(errors.StorageError, match="No space left"):
        Result(summary, Failing()).save(path)

    assert json.loads(path.read_bytes()) == Result(summary, [{"id": 1}, {"id": 2}]).geojson()
    assert list(tmp_path.iterdir()) == [path]


def test_a_number_that_json_lacks_is_refused_but_its_name_is_only_text():
    assert json.loads(to_json({"name": "NaN to Infinity"})) == {"name": "NaN to Infinity"}
    for number in (float("nan"), float("-inf")):
        with pytest.raises(ValueError, match="JSON"):
            to_json({"coordinates": [number]})


@settings(derandomize=True)
@given(st.lists(st.text(st.characters()), max_size=4))
def test_an_id_is_the_standard_uuid_of_its_parts(parts):
    ours = uuid.UUID("5f1d7c0e-6b0b-4a53-9a55-0c6f3c1de7a4")
    assert stable_id(*parts) == str(uuid.uuid5(ours, json.dumps(parts)))


@settings(derandomize=True, max_examples=40)
@given(st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=6))
def test_an_outlines_id_is_the_released_digest_of_its_coordinates(corners):
    outline = shapely.MultiPoint(corners).convex_hull.buffer(1)

    feature = Annotation(outline, "", "Match").feature("slide")

    assert feature["id"] == stable_id("slide", repr(feature["geometry"]["coordinates"]))


@settings(derandomize=True, max_examples=40)
@given(st.lists(st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=6), max_size=5))
def test_features_made_together_are_those_made_alone(rings):
    outlines = [BoxPx(1, 2, 3, 4), *map(shapely.Polygon, rings), shapely.box(0, 0, 5, 5)]
    annotations = [Annotation(outline, "", "Match") for outline in outlines]

    assert features_of(annotations, "slide") == [each.feature("slide") for each in annotations]


def test_a_file_locks_our_annotations_and_nothing_else(tmp_path):
    hit = Annotation(BoxPx(0, 0, 9, 9), "", "Match", metadata={"kind": "hit"}).feature("slide")
    users = hit | {"properties": {"objectType": "annotation"}}
    nucleus = hit | {"properties": hit["properties"] | {"objectType": "detection"}}
    result = Result(NucleiSummary(model="any"), [hit, users, nucleus])

    result.save(tmp_path / "out.geojson")

    saved = json.loads((tmp_path / "out.geojson").read_bytes())
    first, *others = saved["features"]
    assert saved == result.geojson() and others == [users, nucleus]
    assert first["properties"]["isLocked"] is True
    assert first["properties"]["metadata"]["_slidequery.locked"] == "true"
