"""Wordings and their readings, with the default models."""

from pathlib import Path

import pytest

from plugin_server.query import WordingError, describe, read_expression, read_question
from plugin_server.query import nodes as q
from tests.plugin_server.query.vocabularies import DEFAULT

READERS = {"expressions": read_expression, "questions": read_question}
ROWS = [
    (name, *line.split(" | ", 1))
    for name in READERS
    for line in Path(__file__).with_name(f"{name}.txt").read_text("utf-8").splitlines()
    if line and not line.startswith("#")
]


def outcome(read, text):
    try:
        query = read(text, DEFAULT).query
    except WordingError as error:
        facts = error.facts
        assert all(word in error.cause for word in facts["words"][:1])
        refusal = ": ".join(filter(None, [facts["code"], ", ".join(facts["words"])]))
        return " | ".join(filter(None, [refusal, facts["offer"]]))
    if isinstance(query, q.Open):
        kind = " ".join(filter(None, ["open", query.measure]))
        return ": ".join(filter(None, [kind, "; ".join(map(describe, query.focus))]))
    assert read(describe(query), DEFAULT).query == query
    return describe(query)


@pytest.mark.parametrize(("name", "text", "expected"), ROWS)
def test_a_wording_is_read_or_refused_by_name(name, text, expected):
    assert outcome(READERS[name], text) == expected
    if offer := expected.partition(" | ")[2]:
        assert not isinstance(READERS[name](offer, DEFAULT).query, q.Open)


def test_every_wording_that_a_release_got_wrong_is_in_the_tables(shared):
    lines = (shared / "cases/wordings.tsv").read_text("utf-8").splitlines()[1:]
    listed = (shared / "cases/wordings.md").read_text("utf-8").splitlines()
    wordings = {line.split("\t")[1] for line in lines}
    wordings |= {line[2:] for line in listed if line.startswith("- ")}
    assert wordings <= {text for _, text, _ in ROWS}


@pytest.mark.parametrize(
    ("meaning", "synonyms"),
    {
        "lymphocytes": """lymphocytic infiltrate, immune cells, chronic inflammation, leucocytes,
            immune cell infiltrates, show me where the lymphocytes are, lymphs in this slide""",
        "tumour": """tumor, carcinoma, malignant epithelium, TUMOURS,
            \uff54\uff55\uff4d\uff4f\uff52,
            areas of cancer""",
        "tumour cells": "Could you please highlight all of the cancer cells on this slide?",
        "stroma": "fibrous stroma, connective tissue, fibrous connective tissue",
        "the tumour's stroma": "tumour stroma, tumour\u2011associated stroma, stroma in the tumour",
        "islands of fat": "lobules of adipocytes, fat deposits",
    }.items(),
)
def test_synonyms_and_courtesy_change_nothing(meaning, synonyms):
    for text in synonyms.split(","):
        reading = read_expression(text, DEFAULT)
        assert (describe(reading.query), reading.unused) == (meaning, ()), text


@pytest.mark.parametrize(
    ("text", "unused", "codes"),
    [
        ("small round blue lymphocytes", ("small", "round", "blue"), []),
        ("viable tumour", ("viable",), ["tumour_assumed"]),
        ("invasive margin", (), ["tumour_assumed"]),
        ("lymphocytes near epithelium", (), []),
        ("inflammation next to nerves", (), ["stand_in", "stand_in"]),
    ],
)
def test_what_was_passed_over_or_stood_in_for_is_said(text, unused, codes):
    reading = read_expression(text, DEFAULT)
    assert (reading.unused, [note.code for note in reading.notes]) == (unused, codes)


@pytest.mark.parametrize("text", [" \n", "show me", "tumour " * 300, "(" * 50 + "fat" + ")" * 50])
def test_empty_and_absurd_text_is_refused(text):
    with pytest.raises(WordingError) as caught:
        read_expression(text, DEFAULT)
    assert caught.value.facts["code"] == "unclear"


@pytest.mark.parametrize("word", ["sided", "lost", "moss", "forum", "neat", "connection"])
def test_an_ordinary_word_is_not_taken_for_a_slip(word):
    with pytest.raises(WordingError) as caught:
        read_expression(f"{word} tumour", DEFAULT)
    assert caught.value.facts["code"] == "unknown"


@pytest.mark.parametrize(
    ("questions", "same_as"),
    [
        (("How many stromal cells?", "And lymphocytes?"), "How many lymphocytes?"),
        (("How many lymphocytes?", "And tumour?"), "How many tumour cells?"),
        (("How many lymphocytes?", "And fat?"), "How much fat?"),
        (("How many mitoses per 10 HPF?", "And lymphocytes?"), "How many lymphocytes per 10 HPF?"),
        (("What is the tumour area?", "What about fat?", "And as a percentage?"), "What % is fat?"),
        (("How many TILs?", "And in the stroma?"), "How many stromal TILs?"),
        (
            ("How many cells are within 50 um of fat?", "And lymphocytes?", "And within 100 um?"),
            "How many lymphocytes are within 100 um of fat?",
        ),
        (
            ("How many lymphocytes?", "How many of them are in the stroma?", "And per mm2?"),
            "What is the density of lymphocytes in the stroma?",
        ),
        (("How many lymphocytes?", "And what is the tumour area?"), "What is the tumour area?"),
    ],
)
def test_a_follow_up_edits_the_last_query(questions, same_as):
    *earlier, last = questions
    assert read_question(last, DEFAULT, earlier).query == read_question(same_as, DEFAULT).query
    with pytest.raises(WordingError):
        read_question("And mitoses?", DEFAULT, questions)
    assert isinstance(read_question("And is it malignant?", DEFAULT, questions).query, q.Open)


@pytest.mark.parametrize("question", ["Is there inflammation?", "Are there any stromal cells?"])
def test_a_whole_question_is_no_fragment_of_the_last(question):
    followed = read_question(question, DEFAULT, ["How many lymphocytes?"])
    assert followed.query == read_question(question, DEFAULT).query
