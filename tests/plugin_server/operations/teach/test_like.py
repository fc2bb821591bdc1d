import numpy as np
import openslide
import pytest
import shapely
from shapely.geometry import shape

from plugin_server.api import operations
from plugin_server.api.find import FindRequest
from plugin_server.api.requests import SlideRequest
from plugin_server.client.base import geojson_text
from plugin_server.core.jobs import Job
from plugin_server.errors import RequestError
from plugin_server.operations.find.similarity.like import portable_examples
from tests.plugin_server.operations.teach.drawing import DERMIS, EPIDERMIS, GLASS, VIEW, square


def is_epidermis(slide, hit):
    """On this slide the epidermis is purple and the dermis is pink."""
    x, y = shape(hit["geometry"]).representative_point().coords[0]
    with openslide.OpenSlide(slide) as pixels:
        return (
            np.asarray(pixels.read_region((int(x) - 24, int(y) - 24), 0, (48, 48)))[..., 0].mean()
            < 160
        )


@pytest.mark.parametrize(("place", "epidermis"), [(EPIDERMIS[3], True), (DERMIS[0], False)])
def test_the_best_hits_are_of_the_examples_kind(remote, demo_slide, place, epidermis):
    hits = remote.find(demo_slide, like=[square(place, side=120)], shape="outline", top=2).features

    scores = [hit["properties"]["measurements"]["Score"] for hit in hits]
    assert scores == sorted(scores, reverse=True)
    assert [is_epidermis(demo_slide, hit) for hit in hits] == [epidermis] * 2


def test_a_small_example_still_gives_the_nearest_few(client, demo_slide):
    assert client.find(demo_slide, like=[square((1190, 800), side=80)]).summary.hits >= 3


def test_an_example_may_lie_outside_the_searched_region(client, demo_slide):
    below = 600, 2100, 900, 800

    hits = client.find(demo_slide, like=[square(DERMIS[0], side=120)], region=below).features

    assert hits
    assert all(shape(hit["geometry"]).bounds[1] >= 2100 for hit in hits)


def test_a_rejected_hit_does_not_come_back(client, demo_slide):
    wanted = square(DERMIS[0], side=120)
    hit = client.find(demo_slide, like=[wanted], shape="outline").features[1]
    hit["properties"]["metadata"]["slidequery.review"] = "rejected"

    hits = client.find(demo_slide, like=[wanted, hit], shape="outline").features

    found, rejected = (
        shapely.union_all([shape(h["geometry"]) for h in hits]),
        shape(hit["geometry"]),
    )
    assert hits
    assert found.intersection(rejected).area < rejected.area / 4


def test_examples_carry_over_to_another_slide(engine, demo_slide, write_slide):
    with openslide.OpenSlide(demo_slide) as slide:
        patches = [
            slide.read_region((x - 80, y - 80), 0, (160, 160)) for x, y in (EPIDERMIS[3], DERMIS[0])
        ]
    halves = [
        np.pad(np.asarray(p)[..., :3], ((176, 176), (176, 176), (0, 0)), "reflect") for p in patches
    ]
    other, job = write_slide(np.hstack(halves)), Job(trusted=True)
    with engine.study(SlideRequest(slide=str(demo_slide)), job) as study:
        portable = portable_examples(study, geojson_text([square(DERMIS[0], side=120)]))

    request = FindRequest(slide=str(other), like_geojson=portable)
    hits = engine.run(operations.FIND, request, job).features

    assert hits
    assert all(shape(hit["geometry"]).bounds[0] >= 448 for hit in hits)
    without = FindRequest(slide=str(write_slide(halves[0])), like_geojson=portable)
    assert not engine.run(operations.FIND, without, job).features


@pytest.mark.parametrize(
    ("examples", "words"),
    [
        ([], "There are no examples"),
        ({"type": "Point", "coordinates": [1200, 1150]}, "only a point or a line"),
        ([square((-500, 100))], "lies off"),
        ([square(GLASS)], "on glass or ink"),
    ],
)
def test_unusable_examples_give_a_clear_error(client, demo_slide, examples, words):
    with pytest.raises(RequestError, match=words):
        client.find(demo_slide, like=examples, region=VIEW)
