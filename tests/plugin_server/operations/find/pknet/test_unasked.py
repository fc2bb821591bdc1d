"""What `find` and `ask` give to PKNet when no grounder is named."""

import numpy as np
import pytest
import shapely
from PIL import Image
from shapely.geometry import shape

from plugin_server.api.find import FindRequest
from plugin_server.core.settings import Settings
from plugin_server.errors import WordingError
from plugin_server.operations.find.grounders import choose

NERVE, GLANDS = shapely.box(0, 0, 512, 512), shapely.box(1024, 0, 1536, 512)


def chosen(expression):
    return choose(Settings(), FindRequest(slide="a", expression=expression), False)[0]


@pytest.mark.parametrize(
    ("expression", "grounder"),
    [
        ("fat", "cells"),
        ("lymphocytes near epithelium", "cells"),
        ("glands", "pknet"),
        ("cribriform glands with dirty necrosis", "pknet"),
        ("thin-walled veins in the upper left", "pknet"),
    ],
)
def test_what_can_be_measured_is_and_a_reliable_structure_goes_to_pknet(expression, grounder):
    assert chosen(expression) == grounder


@pytest.mark.parametrize(
    ("expression", "is_offered"),
    [
        ("hepatocytes", False),
        ("veins near fat", True),
        ("glands near fat", True),
        ("granulomas", False),
        ("desmoplastic stroma", False),
        ("perineural invasion", False),
    ],
)
def test_anything_else_is_refused_and_pknet_is_offered_if_mostly_right(expression, is_offered):
    with pytest.raises(WordingError) as caught:
        chosen(expression)

    assert ("pknet" in caught.value.remedy) == is_offered


@pytest.fixture(scope="module")
def slide(shared, write_slide):
    """A field of nerve and one of crypts, from cases that were not trained on."""
    pixels = np.full((512, 1536, 3), 243, np.uint8)
    for left, name in (0, "PDAC-adrenal-invasion_25"), (1024, "crohn-colonoscopic-biopsy_5"):
        pixels[:, left : left + 512] = Image.open(shared / f"data/atlas/fields/{name}.jpg")
    return write_slide(pixels)


def test_the_result_says_that_pknet_answered(client, slide):
    found = client.find(slide, "glands")

    assert found.summary.grounder == "pknet" and found.features
    assert all(GLANDS.covers(shape(each["geometry"]).centroid) for each in found.features)


@pytest.mark.parametrize(("subject", "least"), [("haemorrhage", 0.8), ("glands", 0.7)])
def test_only_sure_hits_are_given_unasked_and_they_prove_no_absence(client, shared, subject, least):
    slide = shared / "data/slides/atlas_mesothelioma_crop.tiff"

    unasked, asked = (client.find(slide, subject, grounder=it) for it in ("", "pknet"))

    sure = [hit["properties"]["measurements"]["Confidence"] >= least for hit in asked.features]
    assert unasked.summary.hits == sum(sure) < len(sure)
    assert unasked.summary.is_inconclusive


@pytest.mark.xfail(strict=True, reason="one cleft has a confidence of 0.73")
def test_the_clefts_of_a_mesothelioma_are_not_drawn_as_glands(client, shared):
    found = client.find(shared / "data/slides/atlas_mesothelioma_crop.tiff", "glands")

    assert found.summary.grounder == "pknet"
    assert not found.features


def test_a_question_about_a_structure_gets_its_patches_there(client, slide):
    summary = client.ask(slide, "Describe the glands.", vlm="none", patches=1).summary

    box = summary.evidence[0].box
    assert GLANDS.covers(shapely.Point(box.x + box.width / 2, box.y + box.height / 2))
    assert "PKNet" in summary.answer
