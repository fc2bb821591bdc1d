"""What users taught with 0.2 gives the results that it gave. record_taught.py wrote the files."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import shapely
from shapely.geometry import shape

from pathrag.tissue import CURRENT_FEATURES, load_tissue_model
from plugin_server.api import operations
from plugin_server.api.find import FindRequest
from plugin_server.assets import DEMO_SLIDE
from plugin_server.core.jobs import Job
from plugin_server.errors import RequestError
from tests.release.record_taught import VIEW

RECORDED = Path(__file__).with_name("0.2.0")
MODEL = RECORDED / "taught.safetensors"


def recorded(name):
    return json.loads((RECORDED / name).read_bytes())


def class_of(feature):
    return feature["properties"]["classification"]["name"]


def outline(features, name):
    return shapely.union_all([shape(f["geometry"]) for f in features if class_of(f) == name])


def largest(features, name):
    own = [each for each in features if class_of(each) == name]
    return max(own, key=lambda each: shape(each["geometry"]).area)["properties"]


def find_like(engine, looks):
    region = dict(zip(("x", "y", "width", "height"), VIEW, strict=True))
    stored = json.dumps(looks, separators=(",", ":"))
    request = FindRequest(
        slide=str(DEMO_SLIDE), scope={"region": region}, like_geojson=stored, top=3
    )
    return list(engine.run(operations.FIND, request, Job(trusted=True)).features)


@pytest.mark.parametrize("name", ["Epidermis", "Dermis", "Unknown"])
def test_a_taught_model_gives_the_same_map(upgraded, name):
    was = recorded("taught.geojson")

    now = upgraded.tissue(DEMO_SLIDE, tissue_model=MODEL, region=VIEW).features

    # Processors round the networks' 8-bit sums differently.
    assert (outline(now, name) ^ outline(was, name)).area < 0.02 * outline(was, name).area
    first, second = largest(was, name), largest(now, name)
    assert second["measurements"] == pytest.approx(first["measurements"], rel=0.01)
    assert second["metadata"]["slidequery.model"] == first["metadata"]["slidequery.model"]


@pytest.mark.parametrize("name", ["Epidermis", "Dermis"])
def test_a_model_taught_on_a_retired_detector_gives_nearly_its_map(upgraded, name):
    was, model = recorded("taught-on-breast-1.geojson"), RECORDED / "taught-on-breast-1.safetensors"

    now = upgraded.tissue(DEMO_SLIDE, tissue_model=model, region=VIEW).features

    assert (outline(now, name) ^ outline(was, name)).area < 0.05 * outline(was, name).area


def test_a_taught_model_is_kept_as_it_is(upgraded):
    draft = upgraded.put_tissue_model(MODEL).model

    assert upgraded.get_tissue_model(draft).content == MODEL.read_bytes()


def test_an_early_head_cannot_claim_the_current_features(upgraded, tmp_path):
    model, path = load_tissue_model(MODEL), tmp_path / "mixed.safetensors"
    card = model.card.model_copy(update={"features": CURRENT_FEATURES.version})
    path.write_bytes(replace(model, card=card).to_bytes())

    with pytest.raises(RequestError, match="features of another release"):
        upgraded.tissue(DEMO_SLIDE, tissue_model=path, region=VIEW)


def test_the_examples_of_a_run_find_the_same_regions(upgraded_engine):
    hits = find_like(upgraded_engine, recorded("examples-of-a-run.json"))

    for now, was in zip(hits, recorded("like.geojson"), strict=True):
        assert shape(now["geometry"]).bounds == pytest.approx(shape(was["geometry"]).bounds, abs=1)
        first, second = was["properties"], now["properties"]
        assert second["measurements"] == pytest.approx(first["measurements"], rel=0.02)
        assert second["metadata"]["slidequery.model"] == first["metadata"]["slidequery.model"]


@pytest.mark.parametrize(
    ("features", "words"),
    [("0" * 16, "another release"), (CURRENT_FEATURES.version, "damaged")],
    ids=["unknown", "current"],
)
def test_examples_that_name_other_features_are_refused(upgraded_engine, features, words):
    with pytest.raises(RequestError, match=words):
        find_like(upgraded_engine, recorded("examples-of-a-run.json") | {"features": features})
