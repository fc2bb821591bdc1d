from pknet.knowledge import look_up
from pknet.knowledge.glossary import terms
from pknet.knowledge.spelling import keys_of


def test_there_are_400_terms_and_no_phrase_has_two_meanings():
    phrases = [keys for term in terms().values() for keys in set(map(keys_of, term.phrases))]
    assert len(terms()) >= 400
    assert len(set(phrases)) == len(phrases)


def test_each_term_is_described():
    for term in terms().values():
        assert [known.looks for known in look_up(term.name)] == [term.looks]


def test_look_up_gives_each_term_once_as_it_was_typed():
    known = look_up("Haemorrhage and mitoses near hemorrhage, zzz")
    assert [entry.term for entry in known] == ["Haemorrhage", "mitoses"]
    assert "chromosomes" in known[1].looks
