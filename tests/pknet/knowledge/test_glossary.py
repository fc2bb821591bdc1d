import pytest

from pknet.knowledge import ExpressionError, UnmeasurableError, look_up, read_expression
from pknet.knowledge.glossary import Role, glossary
from pknet.knowledge.phrase import FEATURES

TERMS = glossary().terms


def test_there_are_400_distinct_terms_and_no_phrase_has_two_meanings():
    assert len({entry.term for entry in TERMS}) == len(TERMS) >= 400
    assert glossary().clashes == []


def test_each_term_is_described_and_either_measured_or_explained():
    for entry in TERMS:
        assert [known.looks for known in look_up(entry.term)] == [entry.looks]
        assert bool(entry.types or entry.features or entry.relation) != bool(entry.needs), entry
        assert set(entry.features) <= set(FEATURES)
        assert set(entry.notes) <= {*glossary().notes, "benign"}


def test_each_cell_type_reads_as_itself():
    for entry in (entry for entry in TERMS if entry.role is Role.TYPE):
        (target,) = read_expression(entry.term).targets
        assert target.population.types == entry.types


def test_no_unmeasurable_term_gives_a_target():
    for entry in (entry for entry in TERMS if entry.needs):
        with pytest.raises(UnmeasurableError):
            read_expression(entry.term)
        with pytest.raises(ExpressionError):
            read_expression(f"areas with {entry.term}")


def test_each_suggested_wording_is_fully_understood():
    for wording in {entry.instead for entry in TERMS} - {""}:
        assert read_expression(wording).unused == ()
