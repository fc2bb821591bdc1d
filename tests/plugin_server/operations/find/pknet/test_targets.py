from dataclasses import replace

import pytest

from pknet.card import read_card
from plugin_server.core.classes import Role
from plugin_server.errors import RequestError
from plugin_server.operations.find.pknet.choice import read_query
from plugin_server.operations.find.pknet.targets import (
    VOCABULARY,
    read_target,
    restatement,
    subject_roles,
)
from plugin_server.query import read_expression, to_json

USERS = replace(read_card("compact").config, restricted=False)


@pytest.mark.parametrize(
    ("weights", "expression", "meaning"),
    [
        (
            "compact",
            "crowded lymphocytes beside the carcinoma, top left",
            "dense lymphocytes near epithelial cells, upper left",
        ),
        ("compact", "lymphocytes in stroma", "lymphocytes among stromal cells"),
        ("compact", "tumour nests without inflammation", "epithelial cells without lymphocytes"),
        ("compact", "dense cell cluster on the left", "dense nuclei, left part"),
        ("regions", "adipose", "fat"),
        ("regions", "large area of stroma", "large regions of stroma"),
        ("regions", "necrosis within the tumour", "necrosis in epithelium"),
        ("regions", "dense lymphocytes near tumour", "dense lymphocytes near epithelium"),
        ("regions", "dense tumour cells", "dense epithelial cells"),
    ],
)
def test_the_restatement_is_worded_as_in_training(weights, expression, meaning):
    (sentence,) = restatement(read_card(weights).config, expression)

    assert str(sentence) == f"Look for - {meaning}"


@pytest.mark.parametrize(
    ("weights", "expression", "named"),
    [
        ("compact", "fat", "fat"),
        ("compact", "large area of stroma", "mm²"),
        ("regions", "mitoses", "mitoses"),
        ("regions", "comedo", "comedo"),
        ("regions", "desmoplasia", "desmoplasia"),
        ("regions", "muscle", "muscle"),
        ("regions", "fat or necrosis", "fat"),
        ("regions", "scattered lymphocytes", "sparse"),
        ("regions", "enlarged tumour nuclei", "large"),
        ("regions", "nuclei", "nuclei"),
        ("regions", "TILs", "bulk"),
        ("regions", "lymphoid aggregates", "50 cells"),
        ("regions", "the largest tumour nest", "largest"),
        ("regions", "top 3 tumour nests", "top 3"),
        ("regions", "lymphocyte hotspot", "densest"),
        ("regions", "stroma within 50 µm of tumour", "50 µm"),
        ("regions", "lymphocytes far from tumour", "100 µm"),
        ("regions", "tumour near dense lymphocytes", "dense lymphocytes"),
        ("regions", "stroma near tumour and near fat", "fat"),
        ("regions", "stroma in the invasive margin", "margin"),
    ],
)
def test_what_the_weights_never_learned_is_refused_by_name(weights, expression, named):
    with pytest.raises(RequestError) as caught:
        read_target(read_card(weights).config, expression)

    assert named in " ".join(caught.value.facts["words"])


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("small dark lymphocytes in the upper left", "small dark lymphocytes"),
        ("viable tumour", "epithelium"),
        ("a small area of necrosis", "necrosis"),
        (to_json(read_expression("fat near tumour", VOCABULARY).query), "fat near epithelium"),
    ],
)
def test_the_network_reads_no_place_size_or_unused_word(expression, text):
    assert read_query(read_card("regions"), expression).text == text


@pytest.mark.parametrize(
    ("expression", "meanings", "roles"),
    [
        ("epidermis", ["epithelial cells"], {Role.EPITHELIUM}),
        ("TILs", ["lymphocytes"], {Role.IMMUNE}),
        ("stroma near tumour", ["stromal cells near epithelial cells"], {Role.STROMA}),
        ("glands near stroma", ["epithelial cells near stromal cells"], {Role.EPITHELIUM}),
        ("mitoses near tumour", [], set()),
    ],
)
def test_a_users_weights_get_a_restatement_where_the_text_can_be_read(expression, meanings, roles):
    assert [each.looks for each in restatement(USERS, expression)] == meanings
    assert subject_roles(USERS, expression) == roles
