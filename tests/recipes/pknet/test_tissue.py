import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from pknet.config import regions
from plugin_server.errors import RequestError
from plugin_server.operations.find.pknet.targets import read_target
from recipes.pknet.tissue_questions import WORDINGS, draw_tissue_question, training_text
from recipes.pknet.tissue_truth import NO_CLASS, TissueTruth, bits_of

CONFIG = regions("any")


def test_no_training_text_holds_a_held_out_term():
    rng = np.random.default_rng(0)
    fitted = [lists[0] for group in ("nouns", "dense") for lists in WORDINGS[group].values()]
    texts = [str(fitted), str(WORDINGS["looks"])]
    for _ in range(200):
        question = draw_tissue_question("fit", rng)
        texts.append(str(training_text(question, rng, restate=True, disguise=True)))

    assert not re.search("adipo|comedo|desmo", " ".join(texts), re.I)


def test_a_training_wording_is_given_its_own_subject_and_place_or_is_refused():
    rng, read = np.random.default_rng(0), []
    for question in (draw_tissue_question("fit", rng) for _ in range(200)):
        with suppress(RequestError):
            read.append((read_target(CONFIG, question.expression)[1], question.target))

    assert len(read) > 80
    for own, meant in read:
        assert replace(own, relation=None) == replace(meant, relation=None)
        assert own.classes >= meant.classes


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

    assert truth.answer(read_target(CONFIG, expression)[1], window).box == box
    assert truth.answer(read_target(CONFIG, "stroma")[1], window) is None  # It may be there.
