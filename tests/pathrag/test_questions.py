"""The questions here are model-written."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathrag import answer
from pathrag.questions import read_question
from pathrag.scene import Labels
from tests.pathrag.scenes import Scripted, three_clusters

SCENE = three_clusters()
MEASURED = {
    "Counted: 300 lymphocytes.": [
        "How many lymphocytes are there?",
        "how many lymphocytes",
        "HOW MANY LYMPHOCYTES ARE IN THIS REGION?",
        "Count the lymphocytes.",
        "Lymphocyte count?",
        "What's the total number of lymphocytes on the slide?",
        "Roughly how many lymphocytes can you see here?",
        "Can you tell me how many lymphocytes there are?",
        "How many lymphocytes does this image contain?",
        "How many of the cells are lymphocytes?",
        "How many lymphocyte nuclei were detected?",
        "Give me a count of lymphocytes in this area, please",
    ],
    "Counted: 1,000 nuclei.": [
        "How many cells are there?",
        "What is the total cell count?",
        "Number of nuclei",
    ],
    "600 epithelial nuclei, 300 lymphocytes and 100 stromal nuclei": [
        "How many cells of each type are there?",
        "How many epithelial cells, lymphocytes and stromal cells?",
        "What are the cell counts by class?",
    ],
    "600 epithelial nuclei and 100 stromal": ["How many epithelial and stromal cells are there?"],
    "150 per mm²": [
        "What is the density of lymphocytes?",
        "What is the lymphocyte density?",
        "How many lymphocytes per mm²?",
        "How many lymphocytes are there per square millimetre?",
        "lymphocytes/mm^2",
        "How dense are the lymphocytes?",
        "How dense is the lymphocytic infiltrate?",
        "What is the density of lymphocytes in cells per mm2?",
    ],
    "500 per mm²": ["What is the cell density?", "How cellular is this tissue?"],
    "30% (300 lymphocytes)": [
        "What percentage of the cells are lymphocytes?",
        "What fraction of nuclei is lymphocytic?",
        "What is the share of lymphocytes?",
        "What % of all cells are lymphocytes",
        "What is the proportion of each cell type?",
        "What proportion of cells in this region are lymphocytes?",
    ],
    "a ratio of 0.5": [
        "What is the ratio of lymphocytes to epithelial cells?",
        "Lymphocyte-to-epithelial ratio?",
        "Are there more lymphocytes than epithelial cells?",
    ],
    "600 epithelial nuclei is 50 µm²": [
        "How large are the epithelial nuclei?",
        "What is the mean nuclear area of epithelial cells?",
        "What is the average size of the epithelial nuclei in microns?",
        "How big are the nuclei of the epithelial cells?",
    ],
    "1,000 nuclei is 50 µm²": ["What is the average nuclear size?", "How big are the nuclei?"],
    "Tissue covers 2 mm²": [
        "How large is this region?",
        "What is the tissue area?",
        "How much tissue is there?",
        "What is the area of the tissue in mm2?",
    ],
    "35.5 per HPF of 0.237 mm²": ["How many lymphocytes per high-power field?"],
    "50 lymphocytes per 100 epithelial nuclei": ["How many lymphocytes per 100 epithelial cells?"],
    "Counted: 400 non-epithelial nuclei.": ["How many non-epithelial cells?"],
    "is epithelial, with 60%": [
        "Which cell type is most common?",
        "What is the predominant cell type?",
    ],
}
NOT_MEASURED = [
    "How many mitoses are there?",
    "How many plasma cells are there?",
    "How many glands are there?",
    "How many neutrophils and lymphocytes are there?",
    "How large is the tumour?",
    "What is the size of the tumor?",
    "What is the tumour area?",
    "What's the tumour's size?",
    "How many lymphocytes are inside the tumour?",
    "How many lymphocytes are in the stroma?",
    "How many stromal lymphocytes are there?",
    "How many intraepithelial lymphocytes?",
    "How many lymphocytes are near epithelial cells?",
    "How many lymphocytes are in the upper left?",
    "How many lymphocytes per field?",
    "How many cells are not lymphocytes?",
    "How many large nuclei are there?",
    "How many nuclei are > 50?",
    "How many T cells are there?",
    "How many CD8+ lymphocytes?",
    "How many cells are dividing?",
    "How many cell types are there?",
    "How many type of cells are there?",
    "How many cell type are present?",
    "How many epithelial cells are (-)?",
    "What is the total size of the epithelial nuclei?",
    "What percentage of lymphocytes were detected?",
    "How many nuclei per cell?",
    "How many lymphocyte aggregates are there?",
    "How many nucleoli are there?",
    "What percentage of the tissue is stroma?",
    "What fraction of the area is epithelial?",
    "What percentage of the slide is lymphocytes?",
    "What percentage of epithelial cells are lymphocytes?",
    "What percentage of cells are Ki-67 positive?",
    "What is the tumour-stroma ratio?",
    "What is the nuclear to cytoplasmic ratio?",
    "What is the mitotic count?",
    "What is the Ki-67 index?",
    "What is the total area of the nuclei?",
    "What is the area of epithelial cells?",
    "What is the epithelial area?",
    "What is the stromal area fraction?",
    "What is the stromal percentage?",
    "How big is the largest nucleus?",
    "How deep is the invasion?",
    "What is the vessel density?",
    "Can you count the glands?",
    "In the tumour, how many lymphocytes are there?",
    "What is the epithelial to stromal ratio?",
]
OPEN = [
    "Is there inflammation?",
    "What is the diagnosis?",
    "How are the nuclei?",
    "What is this area?",
    "Are the nuclei enlarged?",
    "Is there an area of necrosis?",
    "Are there many lymphocytes?",
    "Describe the density and arrangement of the cells.",
    "What is seen in the central area of the image?",
    "Which structure shows an increased number of layers?",
    "What causes the increased number of layers?",
    "What cell types are present?",
    "Wie viele Lymphozyten gibt es?",
]


def asked(question, scene=SCENE):
    model = Scripted("Seven.")
    return answer(scene, question, vlm=model), model


@pytest.mark.parametrize(("question", "words"), [(q, w) for w, qs in MEASURED.items() for q in qs])
def test_a_measured_quantity_needs_no_model(question, words):
    found, model = asked(question)
    assert words in found.conclusion
    assert found.text.startswith(found.conclusion)
    assert (found.basis, found.model, model.prompts) == ("measurement", None, [])


@pytest.mark.parametrize("question", NOT_MEASURED)
def test_no_other_number_stands_in_for_one_that_is_not_measured(question):
    found, model = asked(question)
    opening = found.text.split("\n\n")[0]
    assert "is not measured" in opening
    assert not re.search(r"\d", opening)
    assert (found.conclusion, found.basis, model.prompts) == ("", "none", [])


@pytest.mark.parametrize(
    ("question", "limit", "number"),
    [
        ("How many tumour cells are there?", "Tumour cells are not measured", "600 epithelial"),
        ("What is the density of TILs?", "Tumour-infiltrating lymphocytes are not", "150 per"),
        ("How many inflammatory cells?", "Inflammatory cells as a whole are not", "300 lymph"),
        ("How large are the lymphocytes?", "Whole cells are not measured", "20 µm²"),
    ],
)
def test_the_nearest_measurement_comes_only_after_its_limit(question, limit, number):
    found, _ = asked(question)
    assert found.text.startswith(limit)
    assert number in found.text.split("\n\n")[0]
    assert (found.conclusion, found.basis) == ("", "none")


@pytest.mark.parametrize("question", OPEN)
def test_other_questions_go_to_the_model(question):
    assert asked(question)[0].basis == "model"


def test_a_number_from_a_model_is_called_a_guess():
    assert "a model's guess" in asked("Describe the glands, and how many there are")[0].text


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("How many tumour cells are there?", "Counted: 900"),
        ("How many positive cells?", "Counted: 600"),
        ("What share of the cells are unclassified?", "10% (100"),
        ("How many lymphocytes?", "have no class 'lymphocyte'"),
        ("How large is the tumor?", "is not measured"),
        ("How many tumors are there?", "is not measured"),
        ("How many cells are in the tumor?", "is not measured"),
    ],
)
def test_a_users_own_classes(question, words):
    names = ("Tumor: Positive", "Tumor: Negative", "Unclassified")
    scene = three_clusters(own_labels=Labels(names, np.repeat([0, 1, 2], [600, 300, 100])))
    assert words in asked(question, scene)[0].text.split("\n\n")[0]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from([question for questions in MEASURED.values() for question in questions]),
    st.sampled_from(["mitotic", "plasma", "not", "atypical", "outside", "CD3", "10", "stroma"]),
    st.integers(0, 8),
)
def test_any_word_that_changes_the_meaning_stops_the_measured_answer(question, word, place):
    words = question.split()
    words.insert(place, word)
    if not re.search(r"stroma (cell|nucle)", " ".join(words), re.IGNORECASE):
        reading = read_question(" ".join(words))
        assert reading is None or not reading.quantities


@pytest.mark.parametrize(
    ("question", "whole", "opening"),
    [
        ("How many lymphocytes are in the whole slide?", False, "The whole slide was not measured"),
        ("How many cells are in the entire tissue?", False, "The whole slide was not measured"),
        ("How large is the entire biopsy?", False, "The whole slide was not measured"),
        ("How many lymphocytes are in the annotation?", True, "No region was given"),
        ("How many lymphocytes are in the selected area?", False, "Counted"),
        ("How many lymphocytes are on this slide?", True, "Counted"),
        ("How many lymphocytes are in this field?", True, "Counted"),
    ],
)
def test_a_figure_for_another_area_than_was_asked_says_so(question, whole, opening):
    found, _ = asked(question, replace(SCENE, whole=whole))
    assert found.text.startswith(opening)
    assert (found.basis == "measurement") == (opening == "Counted")
