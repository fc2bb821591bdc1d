"""The built-in maps miss much necrosis, so what they show of it is only the least that there is."""

from dataclasses import replace

import pytest

from plugin_server.api.find import FindRequest
from plugin_server.api.requests import Scope
from plugin_server.core.notes import Code
from plugin_server.core.settings import Settings
from plugin_server.evaluate.figures import Figures
from plugin_server.models.registry import shipped_tissue_model
from plugin_server.operations.ask.sentences import presence
from plugin_server.operations.find.cells.grounder import CellsGrounder
from plugin_server.query import nodes as q
from plugin_server.query import read_expression
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.test_abstention import figure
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
        ("What is the area of non-necrotic tumour?", "The area of"),
    ],
)
def test_nothing_is_said_that_more_necrosis_would_overturn(evaluator, question, opening):
    assert asked(evaluator, question).text.startswith(opening)


def searched(evaluator, words):
    scope = Scope(assume_tumour=True)
    request = FindRequest(slide="drawn", expression=words, shape="outline", scope=scope)
    found = CellsGrounder(Settings(), request, True).search_with(evaluator)
    return len(found.hits), Code.MISCOUNTED in {note.code for note in found.notes}


@pytest.mark.parametrize(
    "words",
    ["necrosis", "necrosis or fat", "nuclei around necrosis", "tumour with over 10% necrosis"],
)
def test_hits_that_rest_on_necrosis_add_up_to_no_figure(evaluator, words):
    hits, is_marked = searched(evaluator, words)
    assert hits and is_marked


@pytest.mark.parametrize("words", ["tumour", "tumour excluding necrosis", "stroma without fat"])
def test_other_searches_say_nothing_of_necrosis(evaluator, words):
    hits, is_marked = searched(evaluator, words)
    assert hits and not is_marked


@pytest.mark.parametrize(
    "words",
    [
        "tumour without necrosis",
        "tumour nests without necrosis",
        "tumour with less than 10% necrosis",
        "non-necrotic tissue",
        "tumour bulk excluding necrosis",
        "lymphocytes far from necrosis",
        "lymphocytes 50-100 um from necrosis",
    ],
)
def test_no_place_is_said_to_be_free_of_necrosis(evaluator, words):
    (target,) = read_expression(words, evaluator.vocabulary).measured.targets
    amount = q.Count(target) if isinstance(target, q.Nuclei | q.Structures) else q.Area(target)

    assert searched(evaluator, words) == (0, True)
    assert Figures(evaluator).of(amount).code == Code.MISCOUNTED
    assert presence(target, Figures(evaluator), False).value is None
    assert Figures(drawn.drawn_evaluator()).of(amount).code is None


@pytest.mark.parametrize(
    "question",
    [
        "What percentage of the tumour is viable?",
        "How far is the fat from necrosis?",
        "What is the largest extent of necrosis?",
    ],
)
def test_the_least_amount_gives_no_remainder_and_no_length(evaluator, question):
    assert figure(evaluator, question).code == Code.MISCOUNTED
    assert figure(drawn.drawn_evaluator(), question).value > 0


def test_a_column_of_the_users_does_not_hold_a_least_amount(client, demo_slide):
    columns = {"dead": "area of necrosis", "free": "area of stroma without necrosis"}

    summary = client.measure(demo_slide, region=VIEW, columns=columns).summary

    [note] = [it for it in summary.coded_notes if it.code == Code.MISCOUNTED]
    assert [summary.rows[0][name] for name in columns] == [None, None]
    assert set(columns) <= set(note.facts["columns"])


@pytest.mark.parametrize("model", ["default", "colon"])
def test_none_on_the_map_proves_no_absence(client, demo_slide, model):
    options = {"region": VIEW, "tissue_model": model}

    answer = client.ask(demo_slide, "How much necrosis is there?", **options).summary
    search = client.find(demo_slide, "necrosis", **options).summary

    assert answer.value is None and "proves nothing" in answer.answer
    assert (search.hits, search.is_inconclusive) == (0, True)
    assert client.find(demo_slide, "lymphocytes near necrosis", **options).summary.is_inconclusive
    assert not client.find(demo_slide, "stroma", **options).summary.is_inconclusive


@pytest.mark.parametrize(("taught", "is_given"), [("Necrosis", True), ("Scar", False)])
def test_a_map_that_was_taught_necrosis_gives_its_share(client, demo_slide, taught, is_given):
    lesson = client.teach(demo_slide, [square(DERMIS[0], taught)], corrects="default", region=VIEW)
    options = {"tissue_model": lesson.summary.model, "assume_tumour": True}

    [row] = client.measure(demo_slide, **options).summary.rows

    assert (row["tumor_necrotic_share"] is not None) == is_given
