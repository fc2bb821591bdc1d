"""The wordings in the manual's tables are read, or refused, as the manual says."""

import re
from pathlib import Path

import pytest

from plugin_server.query import WordingError, read_expression, read_question
from plugin_server.query import nodes as q
from tests.plugin_server.query.vocabularies import DEFAULT


def rows(page, header):
    """The wordings in each row of the table whose first column has that header."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    table = text.split(f"\n| {header} |")[1].split("\n\n")[0]
    return [re.findall("`(.+?)`", line) for line in table.splitlines()[2:]]


@pytest.mark.parametrize("words", [it for row in rows("find.md", "To ask for") for it in row])
def test_an_expression_is_read_whole(words):
    assert not read_expression(words, DEFAULT).unused


@pytest.mark.parametrize("row", rows("find.md", "Refused"), ids=str)
def test_a_refusal_makes_its_offer(row):
    with pytest.raises(WordingError) as refusal:
        read_expression(row[0], DEFAULT)
    assert refusal.value.facts["offer"] == "".join(row[1:])


@pytest.mark.parametrize("words", [it for row in rows("ask.md", "To get") for it in row])
def test_a_question_is_measured(words):
    query = read_question(words, DEFAULT).query
    assert isinstance(query, q.Measure) or query.measure
