from dataclasses import replace

import pytest

from pknet import ExpressionError
from pknet.card import read_card
from pknet.prompt import make_prompt
from pknet.terms import terms_of


def weights_trained_on(*expressions):
    card = read_card()
    details = {"terms": terms_of(expressions)} if expressions else {}
    return replace(card, config=replace(card.config, restricted=False), details=details)


LAB = "tumour", "keratin pearl", "stroma near tumour"


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("necrosis", "necrosis"),
        ("mitoses", "mitoses"),
        ("mitoses near tumour", "mitoses"),
        ("necrotic tumour", "necrotic tumour"),
        ("tumour or fat", "fat"),
        ("tumour, fat", "fat"),
        ("normal glands", "glands"),
        ("non-tumour", "non"),
        ("a red bicycle", "bicycle"),
        ("cells", "cells"),
    ],
)
def test_a_subject_that_was_never_trained_on_is_refused(expression, named):
    with pytest.raises(ExpressionError, match="never trained on") as caught:
        make_prompt(weights_trained_on(*LAB), expression)

    assert f'"{named}"' in caught.value.cause
    assert "{grounder}" in caught.value.remedy


@pytest.mark.parametrize(
    ("expression", "read", "unused"),
    [
        ("Keratin pearls", "Keratin pearls", ()),
        ("stroma near tumor", "stroma near tumor", ()),
        ("bizarre tumour", "tumour", ("bizarre",)),
        ("tumour with mitoses", "tumour", ("with mitoses",)),
        ("stroma without tumour", "stroma", ("without tumour",)),
        ("stroma near necrosis", "stroma", ("near necrosis",)),
    ],
)
def test_other_unknown_words_are_taken_out_and_named(expression, read, unused):
    prompt = make_prompt(weights_trained_on(*LAB), expression)

    assert (prompt.expression, prompt.unused) == (read, unused)


def test_the_glossary_explains_a_synonym():
    prompt = make_prompt(weights_trained_on("tumour", "fat"), "adipose tissue")

    assert prompt.expression == "fat"
    assert 'read as "fat"' in prompt.notes[0]


def test_weights_with_no_record_say_that_nothing_was_checked():
    prompt = make_prompt(weights_trained_on(), "mitoses")

    assert prompt.expression == "mitoses"
    assert "could not be checked" in prompt.notes[0]
