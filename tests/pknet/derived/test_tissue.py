import re

import numpy as np
import pytest

from pknet import ExpressionError
from pknet.config import regions
from pknet.derived.tissue_questions import WORDINGS, draw_tissue_question, training_text
from pknet.derived.tissue_truth import NO_CLASS, TissueTruth, bits_of
from pknet.knowledge import describe
from pknet.scope import read_in_scope

CONFIG = regions("any")


def test_no_training_text_holds_a_held_out_term_and_each_is_read_as_meant():
    rng = np.random.default_rng(0)
    fitted = [lists[0] for group in ("nouns", "dense") for lists in WORDINGS[group].values()]
    texts = [str(fitted), str(WORDINGS["looks"])]
    for _ in range(200):
        question = draw_tissue_question("fit", rng)
        texts.append(str(training_text(question, rng, restate=True, disguise=True)))
        assert read_in_scope(CONFIG, question.expression)[1] == question.target

    assert not re.search("adipo|comedo|desmo", " ".join(texts), re.I)


@pytest.mark.parametrize(
    ("expression", "meaning"),
    [
        ("adipose", "fat"),
        ("comedo", "necrosis"),
        ("desmoplasia", "stroma"),
        ("tumour or normal glands", "epithelium"),
        ("necrosis within the tumour", "necrosis in epithelium"),
        ("dense lymphocytes near tumour", "dense lymphocytes near epithelium"),
    ],
)
def test_what_the_region_network_looks_for(expression, meaning):
    assert describe(read_in_scope(CONFIG, expression)[1]) == meaning


@pytest.mark.parametrize("expression", ["mitoses", "fat or necrosis", "scattered lymphocytes"])
def test_what_it_never_learned_is_refused(expression):
    with pytest.raises(ExpressionError):
        read_in_scope(CONFIG, expression)


@pytest.mark.parametrize(
    ("expression", "box"),
    [
        ("tumour", (0, 0, 10, 40)),
        ("tumour at the bottom", (0, 20, 10, 40)),
        ("small area of tumour", (30, 2, 36, 8)),
        ("tumour near fat", None),
        ("fat", (20, 20, 40, 40)),
        ("necrosis", None),
    ],
)
def test_the_box_follows_the_labels(expression, box):
    labels = np.full((40, 40), bits_of("Stroma", "Immune cells") | NO_CLASS)
    labels[:, :10] = labels[2:8, 30:36] = bits_of("Epithelium")
    labels[20:, 20:] = bits_of("Fat")
    truth, window = TissueTruth.of_labels(labels), (0, 0, 40, 40)

    assert truth.answer(read_in_scope(CONFIG, expression)[1], window).box == box
    assert truth.answer(read_in_scope(CONFIG, "stroma")[1], window) is None  # It may be there.
