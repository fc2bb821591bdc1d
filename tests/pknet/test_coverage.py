import pytest

from pknet import ExpressionError
from pknet.card import read_card
from pknet.coverage import (
    Coverage,
    Record,
    check_subject,
    is_vouched_for,
    least_confidence_for,
    words_of,
)
from pknet.knowledge.glossary import terms
from pknet.positions import split_position

COVERAGE = Coverage(
    subjects={
        "nerve": Record(["nerve"], 40, 32),
        "gland": Record(["gland", "lobule"], 40, 40),
        "stroma": Record(["stroma"], 40, 40, is_tissue=True),
        "duct": Record(["duct"], 40, 31),
        "vein": Record(["vein"], 30, 27, least_confidence=0.8),
        "islet": Record(["islet of Langerhans"], 5, 5),
        "sweat gland": Record(["sweat gland"], 0, 0),
    },
    words=words_of("wavy pink bodies, dirty and invaded; the largest"),
)


@pytest.mark.parametrize(
    "expression",
    [
        "a nerve",
        "find all the nerves",
        "wavy nerve fibres",
        "cribriform glands with dirty necrosis",
    ],
)
def test_a_reliable_subject_and_its_looks_are_vouched_for(expression):
    assert is_vouched_for(expression, COVERAGE)
    assert not check_subject(expression, COVERAGE)


@pytest.mark.parametrize(
    "expression",
    [
        *("ducts", "islets", "cartilage", "wavy pink bodies", "nerves and glands"),
        *("lobules", "myxoid stroma"),
        *("nerves near glands", "no nerves", "glands without necrosis", "peritumoral nerves"),
        *("the largest nerve", "3 nerves", "nerves of Auerbach", "S100-positive nerves"),
        *("normal glands", "malignant glands", "invaded nerves", "glands with dysplasia"),
    ],
)
def test_nothing_else_is(expression):
    assert not is_vouched_for(expression, COVERAGE)


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("a pink bicycle", "bicycle"),
        ("Schaumann bodies", "Schaumann"),
        ("nests of Brunn", "Brunn"),
        ("bicycles near a nerve", "bicycles"),
        ("Ki-67 positive glands", "Ki-67"),
        ("?", "?"),
    ],
)
def test_a_subject_that_nothing_covers_is_refused_by_name(expression, named):
    with pytest.raises(ExpressionError) as caught:
        check_subject(expression, COVERAGE)

    assert f'"{named}"' in caught.value.cause


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("cartilage", "glossary alone"),
        ("sweat glands", "never found"),
        ("ducts", "31 of PKNet's 40"),
        ("veins", "only from a confidence of 0.8"),
        ("malignant glands", "no diagnosis"),
        ("nerves near glands", "does not measure"),
    ],
)
def test_what_is_accepted_untested_says_so(expression, said):
    assert any(said in note for note in check_subject(expression, COVERAGE))


def test_a_position_is_no_relation():
    assert not check_subject("the gland at the upper left", COVERAGE)


def test_a_subject_may_be_reliable_from_a_higher_confidence():
    assert is_vouched_for("wavy veins", COVERAGE)
    assert [least_confidence_for(it, COVERAGE) for it in ("wavy veins", "a nerve")] == [0.8, 0.7]
    assert least_confidence_for("wavy veins", COVERAGE, weak_too=True) == 0


def test_a_diagnosis_gets_no_weak_hit_even_without_a_record():
    assert least_confidence_for("nests of carcinoma", COVERAGE, weak_too=True) == 0.7


def test_the_shipped_subjects_are_terms_of_the_glossary():
    records = read_card().coverage.subjects.values()

    assert {term for record in records for term in record.terms} <= terms().keys()
    assert any(record.is_reliable for record in records)


def test_few_of_refpaths_expressions_are_refused(shared):
    expressions = (shared / "reference/refpath-expressions.txt").read_text("utf-8").splitlines()
    refused = 0
    for expression in expressions:
        try:
            check_subject(split_position(expression)[0], read_card().coverage)
        except ExpressionError:
            refused += 1

    assert refused < 0.05 * len(expressions)
