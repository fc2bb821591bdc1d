"""The built-in maps miss much necrosis, so what they show of it is only the least that there is."""

from dataclasses import replace

import pytest

from plugin_server.models.registry import shipped_tissue_model
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.operations.ask.test_measured_answers import asked
from tests.plugin_server.operations.teach.drawing import DERMIS, VIEW, square


@pytest.fixture(scope="module")
def evaluator():
    card = shipped_tissue_model().card
    tissue = replace(drawn.drawn_map(classes=card.names), card=card)
    return drawn.evaluator_of(tissue, drawn.drawn_nuclei())


@pytest.mark.parametrize(
    ("question", "opening"),
    [
        ("How much necrosis is there?", "The area of necrosis is at least 0."),
        ("Is there necrosis?", "Yes"),
        ("Is there more than 0.1% necrosis?", "Yes. At least"),
        ("Is there more than 10% necrosis?", "The map leaves that open. At least"),
        ("Is there less than 10% necrosis?", "The map leaves that open. At least"),
        ("What percentage of the tumour is necrotic?", "No number is given. This map misses"),
        ("Is there more stroma than necrosis?", "No number is given. This map misses"),
        ("How many nuclei are within 500 µm of necrosis?", "Counted: at least"),
        ("Is there more than 10% fat?", "No."),
        ("What is the area of non-necrotic tissue?", "The area of"),
    ],
)
def test_nothing_is_said_that_more_necrosis_would_overturn(evaluator, question, opening):
    assert asked(evaluator, question).text.startswith(opening)


@pytest.mark.parametrize("model", ["default", "colon"])
def test_none_on_the_map_proves_no_absence(client, demo_slide, model):
    options = {"region": VIEW, "tissue_model": model}

    answer = client.ask(demo_slide, "How much necrosis is there?", **options).summary
    search = client.find(demo_slide, "necrosis", **options).summary

    assert answer.value is None and "proves nothing" in answer.answer
    assert (search.hits, search.is_inconclusive) == (0, True)
    assert client.find(demo_slide, "lymphocytes near necrosis", **options).summary.is_inconclusive
    assert not client.find(demo_slide, "bone", **options).summary.is_inconclusive


@pytest.mark.parametrize(("taught", "is_given"), [("Necrosis", True), ("Scar", False)])
def test_a_map_that_was_taught_necrosis_gives_its_share(client, demo_slide, taught, is_given):
    lesson = client.teach(demo_slide, [square(DERMIS[0], taught)], corrects="default", region=VIEW)
    options = {"tissue_model": lesson.summary.model, "assume_tumour": True}

    [row] = client.measure(demo_slide, **options).summary.rows

    assert (row["tumor_necrotic_share"] is not None) == is_given
