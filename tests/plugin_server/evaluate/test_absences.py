"""Nothing is said to be absent, or far away, where Unknown tissue could overturn that."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from pathrag.nuclei.table import Flag
from pathrag.tissue import UNKNOWN_LABEL
from plugin_server.api.find import FindRequest
from plugin_server.core.notes import Code
from plugin_server.core.settings import Settings
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.intervals import amounts_of, extremes_of
from plugin_server.operations.ask.sentences import measured, presence
from plugin_server.operations.find.cells.grounder import CellsGrounder
from plugin_server.query import read_expression, read_question
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.drawn import disc
from tests.plugin_server.evaluate.test_abstention import figure

PATCH = disc(3300, 3300, 200)
"""Under 1% of the tissue, in stroma that is far from any other class."""


def unknown_in(shape):
    mapped, nuclei = drawn.drawn_map(), drawn.drawn_nuclei()
    mapped.labels[drawn.drawn_map({"Fat": shape}).labels > 0] = UNKNOWN_LABEL
    flags = Flag.UNKNOWN_TISSUE * shapely.contains_xy(shape, nuclei.xy_um)
    return drawn.evaluator_of(mapped, replace(nuclei, flags=flags.astype(np.uint8)))


@pytest.fixture(scope="module")
def named():
    return drawn.drawn_evaluator()


@pytest.fixture(scope="module")
def patched():
    return unknown_in(PATCH)


def target_of(evaluator, words):
    return read_expression(words, evaluator.vocabulary).measured.targets[0]


def is_inconclusive(evaluator, words):
    request = FindRequest(slide="drawn", expression=words, shape="outline")
    found = CellsGrounder(Settings(), request, True).search_with(evaluator)
    return Code.TOO_MUCH_UNKNOWN in {note.code for note in found.notes}


@pytest.mark.parametrize(
    "words",
    ["muscle", "lymphocytes near muscle", "lymphocytes in muscle", "stroma near bone"],
)
def test_no_absence_is_asserted_of_what_may_be_in_or_by_unknown_tissue(named, patched, words):
    target = target_of(named, words)

    assert presence(target, Figures(named), False).value == 0
    assert not is_inconclusive(named, words)
    assert presence(target, Figures(patched), False).value is None
    assert is_inconclusive(patched, words)


def test_unknown_tissue_counts_only_where_the_thing_is_sought(patched):
    upper_right = unknown_in(disc(3450, 800, 200))
    target = target_of(patched, "muscle in the upper right")

    assert presence(target, Figures(patched), False).value == 0
    assert presence(target, Figures(upper_right), False).value is None


@pytest.mark.parametrize(
    "question",
    [
        "How many lymphocytes are within 50 µm of muscle?",
        "How many lymphocytes are in the muscle?",
        "How much muscle is there?",
        "What percentage of the tissue is muscle?",
    ],
)
def test_nor_is_it_given_as_the_number_0(named, patched, question):
    query = read_question(question, named.vocabulary).measured

    assert measured(query, Figures(named), False).value == 0
    assert measured(query, Figures(patched), False).value is None
    assert figure(patched, question).code == Code.TOO_MUCH_UNKNOWN


def test_a_withheld_share_of_0_still_counts_in_a_pool(patched):
    question = "What percentage of the tissue is muscle?"
    (quantity,) = read_question(question, patched.vocabulary).measured.quantities
    figures = Figures(patched)

    amounts = amounts_of(figures, quantity, figures.of(quantity), with_unknown=False)

    assert (amounts.over, amounts.under) == (0, pytest.approx(figures.mm2(quantity.whole)))


def test_unknown_tissue_may_hold_the_only_aggregate():
    hidden = unknown_in(drawn.CLUSTER.buffer(50))
    question = "How many lymphoid aggregates are there?"

    assert figure(drawn.drawn_evaluator(), question).value == 1
    assert figure(hidden, question).code == Code.TOO_MUCH_UNKNOWN


@pytest.mark.parametrize(
    ("words", "um"),
    [
        ("stroma far from fat", 100),
        ("stroma without muscle", 50),
        ("stroma not near fat", 50),
        ("stroma far from the tumour bulk", 100),
    ],
)
def test_what_is_far_from_a_class_is_far_from_unknown_tissue_too(named, patched, words, um):
    lost = Figures(named).mm2(target_of(named, words)) - Figures(patched).mm2(
        target_of(named, words)
    )

    assert lost == pytest.approx(drawn.mm2(PATCH.buffer(um)), rel=0.05)


def test_no_total_is_given_of_what_is_far_if_unknown_tissue_could_double_it(patched):
    question = "How many nuclei are more than 200 µm from fat?"

    assert figure(patched, question).value > 0
    assert figure(patched, question, PATCH.buffer(250)).code == Code.TOO_MUCH_UNKNOWN


def test_a_verdict_allows_for_unknown_tissue_that_may_be_what_is_near(named, patched):
    question = "How many nuclei are within 50 µm of fat?"
    (quantity,) = read_question(question, named.vocabulary).measured.quantities
    count, more = figure(named, question).value, 3500 * drawn.mm2(PATCH.buffer(50))

    assert extremes_of(Figures(named), quantity) == (count, count)
    assert extremes_of(Figures(patched), quantity) == pytest.approx((count, count + more), rel=0.02)
