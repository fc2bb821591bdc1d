"""Examples that correct a built-in map, and leave the rest of it as it is."""

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from pathrag.tissue import FIRST_CLASS_LABEL, load_tissue_model
from pathrag.tissue.teaching.correction import DrawnOver, correction_of
from plugin_server.errors import RequestError
from tests.plugin_server.operations.teach.drawing import DERMIS, EPIDERMIS, VIEW, classes_at, square


@pytest.fixture(scope="module")
def corrected(client, demo_slide):
    """The report of a correction, and the map that it gives."""

    def run(*examples, corrects="default", **options):
        taught = client.teach(demo_slide, examples, corrects=corrects, region=VIEW, **options)
        model = options.get("output", taught.summary.model)
        return taught.summary, client.tissue(demo_slide, tissue_model=model, region=VIEW)

    return run


@pytest.fixture(scope="module")
def built_in(client, demo_slide):
    return client.tissue(demo_slide, region=VIEW)


def area_of(result, name):
    own = [it for it in result.features if it["properties"]["classification"]["name"] == name]
    return shapely.union_all([shape(it["geometry"]) for it in own])


def test_one_stroke_changes_only_the_class_under_it(corrected, built_in, tmp_path):
    file = tmp_path / "mine.safetensors"

    summary, after = corrected(square(EPIDERMIS[0], "Spinosum"), output=file)

    assert classes_at(after.features, EPIDERMIS[0]) == ["Spinosum"]
    assert "Spinosum replaces Epithelium " in summary.report[1]
    before, now = built_in.summary.areas_mm2, after.summary.areas_mm2
    assert now["Epithelium"] > 0
    assert now["Epithelium"] + now["Spinosum"] == pytest.approx(before["Epithelium"], rel=0.01)
    others = {name: area for name, area in before.items() if name != "Epithelium"}
    assert {name: now[name] for name in others} == pytest.approx(others, abs=2e-4)


def test_a_stroke_that_agrees_with_the_map_changes_nothing(corrected, built_in):
    _, after = corrected(square(EPIDERMIS[0], "epithelium"))

    assert after.summary.areas_mm2 == built_in.summary.areas_mm2


def test_a_spot_in_the_middle_of_a_stroke_counts_and_a_slip_at_its_rim_does_not():
    base, cells = load_tissue_model("default"), np.arange(100)
    right, wrong = (FIRST_CLASS_LABEL + base.classes.index(it) for it in ("Epithelium", "Stroma"))
    labels = np.where(cells < 10, wrong, right).astype(np.uint8)
    strokes = [(0, DrawnOver(labels, cells < 40)), (1, DrawnOver(labels, cells >= 60))]

    replaces = correction_of(base, strokes, on_glass=[False, False]).replaces

    assert list(replaces[:, wrong]) == [1, 0]


def test_a_stroke_of_the_maps_own_class_takes_tissue_back(corrected):
    first = square(EPIDERMIS[0], "Spinosum")
    far = shapely.Point(EPIDERMIS[0]).buffer(150)
    taken = area_of(corrected(first)[1], "Spinosum").difference(far).buffer(-20)
    place = taken.representative_point().coords[0]

    _, after = corrected(first, square(place, "Epithelium", side=40))

    assert classes_at(after.features, place) == ["Epithelium"]
    assert classes_at(after.features, EPIDERMIS[0]) == ["Spinosum"]


def test_words_know_the_maps_classes_and_the_new_one(client, demo_slide, corrected):
    summary, after = corrected(square(EPIDERMIS[0], "Tumor"))

    [row] = client.measure(demo_slide, tissue_model=summary.model, region=VIEW).summary.rows
    found = client.find(demo_slide, "tumour", tissue_model=summary.model, region=VIEW)

    for name in ("Tumor", "Stroma"):
        expected = after.summary.areas_mm2[name]
        assert row[f"{name.lower()}_mm2"] == pytest.approx(expected, abs=1e-3) and expected > 0
    assert classes_at(found.features, EPIDERMIS[0]) == ["Tumor"]


def test_the_colon_map_keeps_its_caveat(client, demo_slide, corrected):
    own = client.tissue(demo_slide, tissue_model="colon", region=VIEW).summary

    _, after = corrected(square(DERMIS[0], "Scar"), corrects="colon")

    assert own.areas_mm2.keys() <= after.summary.areas_mm2.keys()
    assert any("learned on colon" in note for note in after.summary.notes)


@pytest.mark.parametrize(
    "options", [{"corrects": "breast"}, {"cells": True}, {"marker": "Ki-67"}], ids=str
)
def test_what_cannot_be_corrected_is_refused(corrected, options):
    with pytest.raises(RequestError, match="corrected"):
        corrected(square(DERMIS[0], "Scar"), **options)
