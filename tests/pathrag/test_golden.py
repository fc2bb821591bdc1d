"""Every case that the authors' own code produced."""

import json

import numpy as np
import pytest

from pathrag import Method
from pathrag.evaluation.scores import normalise, score
from pathrag.retrieval import grid_patches, rank_grid, retrieve
from tests.pathrag.scenes import nuclei_at, scene_of


@pytest.fixture(scope="module")
def golden(shared):
    return json.loads((shared / "reference" / "pathrag-golden.json").read_text())


def test_the_nine_patches(golden):
    assert len(golden["grid"]) == 12
    for case in golden["grid"]:
        assert list(map(list, grid_patches(case["width"], case["height"]))) == case["boxes_xyxy"]


def test_counts_and_order(golden):
    assert len(golden["ranking"]) == 7
    for case in golden["ranking"]:
        ranked = rank_grid(np.array(case["centres_xy"]), case["width"], case["height"])
        assert (ranked or (None, None)) == (case["counts"], case["order"]), case["name"]


def test_the_paper_preset_takes_the_three_best(golden):
    for case in golden["ranking"]:
        size = case["width"], case["height"]
        scene = scene_of(nuclei_at(np.array(case["centres_xy"]) / 2, 0), *size)
        best = [grid_patches(*size)[index] for index in (case["order"] or [])[:3]]
        assert retrieve(scene, Method.named("paper")) == best, case["name"]


def test_scores(golden):
    recalls = []
    for case in golden["recall"]:
        assert normalise(case["prediction"]) == case["normalised_prediction"]
        assert normalise(case["reference"]) == case["normalised_reference"]
        found = score(case["prediction"], case["reference"])
        assert found == pytest.approx((case["recall"], case["precision"], case["f1"]))
        recalls.append(found.recall)
    assert len(recalls) == 40
    assert np.mean(recalls) == pytest.approx(golden["mean_recall"])
