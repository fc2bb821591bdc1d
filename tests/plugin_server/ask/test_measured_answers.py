"""Questions on drawn shapes, whose answers are known. The questions are model-written."""

import re

import pytest
import shapely

from pathrag import Method, answer
from pathrag.answering import Earlier
from pathrag.parts import HPF_MM2
from pathrag.prompts import Turn
from plugin_server.ask.annotations import measured_features
from plugin_server.ask.focus import focus_of
from plugin_server.ask.gauge import MapGauge
from plugin_server.ask.lexicon import lexicon_for
from tests.pathrag.scenes import Scripted, scene_of
from tests.plugin_server.study import drawn
from tests.plugin_server.study.drawn import (
    BULK,
    FAT,
    INNER_STROMA,
    NECROSIS,
    NESTS,
    STROMA,
    TISSUE,
    mm2,
)

DENSITY = drawn.LYMPHOCYTES_PER_MM2
EPITHELIAL, STROMAL = 4000 * mm2(NESTS), 1000 * mm2(STROMA)
LYMPHOCYTES = DENSITY * mm2(TISSUE) + drawn.CLUSTER_COUNT
IN_STROMA = DENSITY * mm2(STROMA) + drawn.CLUSTER_COUNT
ALL = EPITHELIAL + STROMAL + LYMPHOCYTES
MARGIN = BULK.buffer(500) - BULK.buffer(-500)
ANSWERS = {
    (100 * EPITHELIAL / ALL, "%"): [
        "What is the tumour cellularity?",
        "What is the tumour content?",
        "What's the tumor purity?",
        "What is the percent tumor nuclei?",
        "What percentage of cells are tumour?",
    ],
    (NESTS.area / INNER_STROMA.area, "epithelium to stroma, by area"): [
        "What's the tumour-stroma ratio?",
        "TSR?",
        "tumor:stroma ratio",
    ],
    (DENSITY * 78.54e-4, "%"): [
        "What is the sTIL score?",
        "What is the percentage of stromal TILs?",
    ],
    (100 * NECROSIS.area / BULK.area, "%"): [
        "What percentage of the tumour is necrotic?",
        "What is the percentage of tumour necrosis?",
        "How much of the tumour is necrotic?",
    ],
    (DENSITY, "lymphocytes per mm²"): [
        "What is the TIL density in the stroma?",
        "What is the lymphocyte density at the invasive margin?",
        "How many lymphocytes per mm2 of tumour?",
    ],
    (DENSITY * mm2(NESTS.buffer(50)), "lymphocytes"): [
        "How many lymphocytes are within 50 um of tumour?",
        "Number of lymphocytes within 0.05 mm of the tumor",
    ],
    (DENSITY * mm2(NESTS.buffer(200) - NESTS.buffer(20)), "lymphocytes"): [
        "How many lymphocytes lie 20-200 µm from the tumour?"
    ],
    (LYMPHOCYTES - DENSITY * mm2(NESTS.buffer(200)), "lymphocytes"): [
        "How many lymphocytes are more than 200 µm from tumour?",
        "How many lymphocytes are not within 200um of the tumour?",
    ],
    (DENSITY * mm2(BULK.buffer(100) - BULK.buffer(-100)), "lymphocytes"): [
        "How many lymphocytes are within 100 µm of the invasive front?"
    ],
    (DENSITY * mm2(BULK), "lymphocytes"): ["How many TILs?"],
    (mm2(NESTS), "mm²"): ["What is the tumour area in mm2?", "How much viable tumour is there?"],
    (mm2(STROMA), "mm²"): ["How much stroma is there?"],
    (mm2(FAT), "mm²"): ["How much adipose tissue?", "Is there any fat in this region?"],
    (mm2(MARGIN), "mm²"): ["What is the area of the invasive margin?"],
    (100 * NESTS.area / TISSUE.area, "%"): ["What percentage of the core is involved by tumour?"],
    (100 * FAT.buffer(300).intersection(TISSUE).area / TISSUE.area, "%"): [
        "What share of the tissue is within 300 um of fat?"
    ],
    (LYMPHOCYTES / mm2(TISSUE) * HPF_MM2, "lymphocytes per HPF of 0.237 mm²"): [
        "How many lymphocytes per HPF?"
    ],
    (100 * LYMPHOCYTES / (ALL - EPITHELIAL), "%"): [
        "What proportion of the non-epithelial cells are lymphocytes?"
    ],
    (100 * IN_STROMA / LYMPHOCYTES, "%"): ["What percentage of lymphocytes are in the stroma?"],
    (100 * IN_STROMA / (IN_STROMA + STROMAL), "%"): [
        "What percentage of cells in the stroma are lymphocytes?"
    ],
    (100 * DENSITY / 4000, "lymphocytes per 100 epithelial nuclei"): [
        "How many IELs per 100 enterocytes?"
    ],
    (DENSITY + drawn.CLUSTER_COUNT / HPF_MM2, "lymphocytes per mm²"): [
        "What is the peak lymphocyte density?"
    ],
    (DENSITY + drawn.CLUSTER_COUNT, "lymphocytes"): ["How many lymphocytes in the hottest 1 mm²?"],
    (7.98, "µm"): ["What is the mean nuclear diameter of the tumour cells?"],
    (1, "islands"): ["How many tumour nests are there?"],
    (0, "islands"): ["How many tumour islands of fewer than 15 cells are there?"],
}
REFUSED = {
    "How many mitoses per 10 HPF?": "Mitotic figures",
    "What is the Nottingham grade?": "A grade is not measured",
    "Is this tumour hot or cold?": "no agreed threshold",
    "Are the margins clear?": "Resection margins",
    "How many tumour buds are in the hotspot?": "Tumour buds",
    "What is the neutrophil to lymphocyte ratio?": "no other kind of cell",
    "Is this adeno or squamous?": "type of a tumour",
    "What is the N:C ratio?": "cytoplasm",
    "How thick is the epidermis?": "depth or thickness",
    "How big is the tumour?": "diameter",
    "What percentage of the epithelium is tumour?": "not told apart",
    "What percentage of epithelial cells are tumour cells?": "not told apart",
    "How many lymphocytes in the hottest 50 mm2?": "do not fill a field",
    "What is the density of lymphocytes in immune infiltrate?": "too little",
    "Is there tumour?": "Whether there is tumour is not measured",
    "Are there tumour cells?": "Whether there is tumour is not measured",
    "How many CAFs are there?": "What follows is for all stromal nuclei",
    "How many mononuclear cells?": "What follows is for lymphocytes",
    "How many tumour-infiltrating immune cells?": "What follows is for lymphocytes",
    **dict.fromkeys(
        [
            "How much muscle is there?",
            "How much invasive carcinoma is there?",
            "How much benign epithelium is there?",
            "How many glands are there?",
            "How many adipocytes are there?",
            "How many necrotic tumour cells?",
            "How many lymphocytes are near the tumour?",
            "How many lymphocytes are within 50 px of tumour?",
            "How many lymphocytes are within 0,5 mm of fat?",
            "How many lymphocytes are within 50 um of the tumour stroma?",
            "How many lymphocytes per 0 epithelial cells?",
            "What is the area of the largest tumour nest?",
            "What is the tumour area in cm2?",
            "Is the TSR over 50%?",
        ],
        "is not measured",
    ),
}


def scene_on(study):
    gauge = MapGauge(study)
    return scene_of(
        study.nuclei, 8192, 8192, gauge=gauge, tissue_mm2=sum(gauge.composition().values())
    )


@pytest.fixture(scope="module")
def scene():
    return scene_on(drawn.drawn_study())


def asked(scene, *questions, patches=0, **options):
    *before, question = questions
    return answer(
        scene,
        question,
        method=Method(patches=patches),
        focus=focus_of(question, scene) if patches else None,
        lexicon=lexicon_for(scene.gauge.classes),
        earlier=Earlier([], [Turn(each, "") for each in before]) if before else None,
        **options,
    )


@pytest.mark.parametrize(("question", "right"), [(q, r) for r, qs in ANSWERS.items() for q in qs])
def test_value_and_unit(scene, question, right):
    found = asked(scene, question)
    assert (found.value, found.unit) == (pytest.approx(right[0], rel=0.02), right[1])
    assert found.basis == "measurement"
    if re.search("tumou?r|TIL|TSR|invasive", question):
        assert '"Tumour" here is all epithelium' in found.conclusion


@pytest.mark.parametrize("question", REFUSED)
def test_no_value_but_a_reason(scene, question):
    found = asked(scene, question)
    assert (found.value, found.unit, found.basis) == (None, None, "none")
    assert REFUSED[question] in found.text.split("\n\n")[0]
    assert "Yes" not in found.text


@pytest.mark.parametrize(
    ("question", "opening"),
    [
        (
            "Are there at least 100 tumour cells for PD-L1 testing?",
            "If all the epithelium here is tumour, yes",
        ),
        ("Are there more lymphocytes than stromal cells?", "Yes."),
        ("Are there fewer lymphocytes than stromal cells?", "No."),
        ("Is there more than 10% necrosis?", "No."),
        ("Are there more than 25 IELs per 100 enterocytes?", "Yes."),
        ("Is the lymphocyte density below 1,000 per mm2?", "No."),
        ("Is there necrosis?", "Yes, by the tissue map"),
        ("Is there lymphoid tissue?", "No dense immune infiltrate"),
        (
            "What is in this region?",
            "By the tissue map, its 15.2 mm² of tissue are 76% stroma, 18% epi",
        ),
    ],
)
def test_yes_and_no(scene, question, opening):
    assert asked(scene, question).conclusion.startswith(opening)


@pytest.mark.parametrize(
    ("questions", "same_as"),
    [
        (("How many stromal cells?", "And lymphocytes?"), "How many lymphocytes?"),
        (("How many mitoses per 10 HPF?", "And lymphocytes?"), "How many lymphocytes per 10 HPF?"),
        (("What is the tumour area?", "What about fat?", "And as a percentage?"), "What % is fat?"),
        (
            ("How many cells are within 50 um of fat?", "And lymphocytes?", "And within 100 um?"),
            "How many lymphocytes are within 100 um of fat?",
        ),
        (
            ("How many lymphocytes?", "How many of them are in the stroma?", "And per mm2?"),
            "What is the density of lymphocytes in the stroma?",
        ),
    ],
)
def test_a_follow_up_to_a_number_is_a_number(scene, questions, same_as):
    model = Scripted("Seven.")
    found = asked(scene, *questions, vlm=model)
    assert found.value == asked(scene, same_as).value > 0
    assert asked(scene, *questions, "And mitoses?", vlm=model).basis == "none"
    assert model.prompts == []
    assert asked(scene, *questions, "And is it malignant?", vlm=model).basis == "model"


@pytest.mark.parametrize(
    ("question", "shape"),
    [("Is there necrosis?", NECROSIS), ("Describe the fat.", FAT), ("How much fat is there?", FAT)],
)
def test_patches_go_to_the_tissue_that_is_asked_about(scene, question, shape):
    best = asked(scene, question, patches=3).patches[0]
    assert shape.contains(shapely.box(*(edge / 2 for edge in best.box)))


def test_each_class_gets_a_patch_and_the_reasoner_gets_their_tissue(scene):
    model = Scripted("Pink.")
    found = asked(scene, "What is in this region?", patches=4, vlm=model)
    leaders = [max(patch.tissue_mm2, key=patch.tissue_mm2.get) for patch in found.patches]
    assert leaders[:3] == ["Stroma", "Epithelium", "Fat"]
    assert "by area 100% fat) Pink." in model.prompts[-1].text
    assert (found.basis, found.model) == ("measurement", "scripted")


@pytest.mark.parametrize(
    ("question", "said", "flag"),
    [
        ("Describe it.", "There are no lymphocytes.", "denies lymphocytes, and they are 63%"),
        ("Is there inflammation?", "No.", "denies lymphocytes"),
        ("Describe it.", "Glands without stroma.", "denies stroma, and the map has 76%"),
        ("Describe it.", "Extensive necrosis.", "speaks of plenty of necrosis"),
        ("Describe it.", "No acute inflammation, and no atypical lymphocytes.", None),
        ("Is there acute inflammation?", "No.", None),
        ("Describe it.", "Many lymphocytes, and no mitoses.", None),
    ],
)
def test_a_claim_that_the_measurements_contradict(scene, question, said, flag):
    lines = asked(scene, question, vlm=Scripted(said)).disagreements
    assert [flag in line for line in lines] == ([True] if flag else [])


def test_what_was_measured_is_outlined(scene):
    finding = asked(scene, "What is the peak lymphocyte density within 200 um of fat?").finding
    field, zone = measured_features(finding, scene.gauge, drawn.SIZE, "Question", "id")
    areas = [shapely.geometry.shape(each["geometry"]).area / 4e6 for each in (field, zone)]
    assert areas == pytest.approx([HPF_MM2, mm2(FAT.buffer(200) & TISSUE)], rel=0.02)


def test_taught_classes_are_words_and_a_tumour_class_is_the_tumour():
    benign = NESTS & drawn.disc(1000, 2000, 500)
    shapes = {"Tumor stroma": TISSUE, "Tumor": NESTS, "Benign": benign, "Goblet cells": FAT}
    scene = scene_on(drawn.drawn_study(shapes, tuple(shapes)))
    for question, value in (
        ("How many tumour cells?", 4000 * mm2(NESTS - benign)),
        ("What percentage of the epithelium is tumour?", 100 - 100 * benign.area / NESTS.area),
        ("What is the area of goblet cells?", mm2(FAT)),
        ("How much tumour stroma is there?", mm2(TISSUE - NESTS - FAT)),
        ("Is there tumour?", mm2(NESTS - benign)),
    ):
        found = asked(scene, question)
        assert found.value == pytest.approx(value, rel=0.02), question
        assert "all epithelium" not in found.conclusion
    assert "classes are Tumor stroma, Tumor," in asked(scene, "How much necrosis is there?").text
