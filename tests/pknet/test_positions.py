import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pknet.positions import Position, safe_flips, split_position


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("central tumour nest", (True, True)),
        ("bright cleft with an upset pattern", (True, True)),
        ("Leftmost gland", (False, True)),
        ("nest beneath the epidermis", (True, False)),
        ("cluster, top-right", (False, False)),
        ("upperleft cluster", (False, False)),
        ("at 3 o'clock", (False, False)),
        ("northwest corner", (False, False)),
    ],
)
def test_flips_that_would_contradict_a_word_are_forbidden(text, safe):
    assert safe_flips(text) == safe


@pytest.mark.parametrize(
    ("text", "rest", "position"),
    [
        ("tumour in the upper left corner of the image", "tumour", Position(-1, -1)),
        ("Upper-right: dense cluster.", "dense cluster.", Position(1, -1)),
        ("Detached cells, bottom-centre.", "Detached cells.", Position(0, 1)),
        ("necrosis on the left side", "necrosis", Position(x=-1)),
        ("Central cell cluster", "cell cluster", Position(0, 0)),
        ("glands at the top with mucin", "glands with mucin", Position(y=-1)),
    ],
)
def test_a_place_is_taken_out(text, rest, position):
    assert split_position(text) == (rest, position)


@pytest.mark.parametrize(
    "text",
    [
        "nest with central necrosis",
        "cells in the centre of the nest",
        "lymphocytes right next to tumour",
        "inflammation in the upper dermis",
        "area of lower density",
        "tumour, but not in the upper left",
        "from top left to bottom right",
        "upper left",
    ],
)
def test_other_uses_of_position_words_stay(text):
    assert split_position(text) == (text, None)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*"-,.( ", "in", "the", "top", "left", "mid", "nest", "of"])))
def test_no_word_but_those_of_a_place_is_lost(words):
    text = " ".join(words)
    rest, position = split_position(text)

    assert rest.count("nest") == text.count("nest")
    assert position or rest == text
