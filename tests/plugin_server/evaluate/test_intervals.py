"""Intervals, against their textbook values and against a truth of which part is made Unknown."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from pathrag.nuclei.table import Flag
from pathrag.tissue import UNKNOWN_LABEL
from plugin_server.core.notes import Code
from plugin_server.evaluate.amounts import Amounts, Rule
from plugin_server.evaluate.figures import Figure, Figures
from plugin_server.evaluate.intervals import amounts_of, interval_of
from plugin_server.operations.ask.sentences import measured
from plugin_server.query import read_question
from plugin_server.query.nodes import Verdict
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.drawn import INNER_STROMA, NESTS, disc

HIDDEN = disc(2400, 2100, 90), disc(1900, 1500, 120)
"""One lies in the bulk's stroma, and one in its nests."""


def figure(evaluator, words):
    (quantity,) = read_question(words, evaluator.vocabulary).measured.quantities
    figures = Figures(evaluator)
    found = figures.of(quantity)
    return found.value, interval_of(figures, quantity, found)


@pytest.fixture(scope="module")
def seen():
    return drawn.drawn_evaluator()


@pytest.fixture(scope="module")
def partly_seen():
    tissue, nuclei, hidden = drawn.drawn_map(), drawn.drawn_nuclei(), shapely.union_all(HIDDEN)
    tissue.labels[drawn.drawn_map({"Fat": hidden}).labels > 0] = UNKNOWN_LABEL
    flags = np.where(np.arange(len(nuclei)) % 10 == 0, Flag.UNCERTAIN, 0).astype(np.uint8)
    flags[shapely.contains_xy(hidden, nuclei.xy_um)] = Flag.UNKNOWN_TISSUE
    return drawn.evaluator_of(tissue, replace(nuclei, flags=flags))


@pytest.mark.parametrize(
    ("amounts", "rule", "expected"),
    [
        (Amounts(10), Rule.COUNT, (4.795, 18.39)),
        (Amounts(0), Rule.COUNT, (0, 3.689)),
        (Amounts(100, 2), Rule.DENSITY, (40.68, 60.81)),
        (Amounts(10, 100), Rule.PROPORTION, (0.0490, 0.1762)),
        (Amounts(50, 50), Rule.PROPORTION, (0.9289, 1)),
        (Amounts(100, 90), Rule.COVER, (0.9040, 1)),
    ],
)
def test_counting_error_is_that_of_the_tables(amounts, rule, expected):
    assert amounts.interval(rule) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "words",
    [
        "How many lymphocytes?",
        "How many stromal TILs?",
        "Lymphocytes per mm2?",
        "Density of stromal TILs per HPF",
        "What is the sTIL score?",
        "What is the tumour cellularity?",
        "What share of the cells in the stroma are lymphocytes?",
        "TSR?",
        "How much of the tumour is necrotic?",
        "What is the area of tumour in um2?",
        "Density of lymphocytes at the invasive margin",
    ],
)
def test_the_interval_holds_what_would_have_been_measured(seen, partly_seen, words):
    truth, (sure_low, sure_high) = figure(seen, words)
    value, (low, high) = figure(partly_seen, words)
    assert sure_low <= truth <= sure_high
    assert low <= min(value, truth) and max(value, truth) <= high
    assert high - low > sure_high - sure_low


@pytest.mark.parametrize(
    "words",
    [
        "How many lymphocytes?",
        "Lymphocytes per mm2?",
        "What is the sTIL score?",
        "What is the tumour cellularity?",
        "What percentage of the tissue is stroma?",
        "What is the area of tumour?",
    ],
)
def test_there_is_no_yes_or_no_where_the_unknown_would_overturn_it(seen, partly_seen, words):
    def opening(evaluator, number):
        query = read_question(words, evaluator.vocabulary).measured
        query = replace(query, verdict=Verdict("more than", number))
        return measured(query, Figures(evaluator), False).text.partition(".")[0]

    truth, (value, (low, high)) = figure(seen, words)[0], figure(partly_seen, words)
    between = (truth + value) / 2

    assert opening(seen, between) == ("Yes" if truth > value else "No")
    assert opening(partly_seen, between) == "What is Unknown leaves that open"
    assert (opening(partly_seen, 0.99 * low), opening(partly_seen, 1.01 * high)) == ("Yes", "No")


def test_unknown_tissue_is_taken_as_all_stroma_or_none(partly_seen):
    stroma, whole = (INNER_STROMA - HIDDEN[0]).area, (INNER_STROMA | NESTS).area
    expected = stroma / whole, (stroma + sum(each.area for each in HIDDEN)) / whole
    assert figure(partly_seen, "TSR?")[1] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    "words", ["How many lymphocytes near fat?", "How many tumour islands?", "Median nuclear area"]
)
def test_what_unknown_could_move_either_way_has_no_interval(partly_seen, words):
    value, interval = figure(partly_seen, words)
    assert value and interval is None


def test_a_withheld_figure_is_pooled_only_if_it_was_merely_too_small(seen):
    (quantity,) = read_question("Lymphocytes per mm2?", seen.vocabulary).measured.quantities
    figures = Figures(seen)
    pooled = [
        code
        for code in Code
        if amounts_of(figures, quantity, Figure(None, code=code), with_unknown=False)
    ]
    assert pooled == [Code.TOO_FEW_NUCLEI]


@pytest.mark.parametrize(
    "words",
    [
        "Is there more stroma than necrosis?",
        "Are there more lymphocytes than stromal cells?",
        "Are there more lymphocytes in the stroma than in the tumour?",
        "Are lymphocytes denser in the stroma than in the tumour?",
        "Are there more than 100 lymphocytes within 50 um of fat?",
    ],
)
def test_nor_is_there_one_on_a_comparison_that_it_could_overturn(seen, partly_seen, words):
    query = read_question(words, seen.vocabulary).measured

    def opening(evaluator, factor):
        number = factor * Figures(evaluator).of(query.quantities[0]).value
        asked = replace(query, verdict=Verdict("more than", number))
        return measured(asked, Figures(evaluator), False).text.partition(".")[0]

    assert (opening(seen, 0.999), opening(seen, 1.001)) == ("Yes", "No")
    assert opening(partly_seen, 1.001) == "What is Unknown leaves that open"
    assert (opening(partly_seen, 0.5), opening(partly_seen, 2)) == ("Yes", "No")
