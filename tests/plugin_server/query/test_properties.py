"""What holds of every wording, and of every query."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pknet.knowledge.glossary import terms
from plugin_server.errors import RequestError
from plugin_server.query import (
    WordingError,
    describe,
    from_json,
    read_expression,
    read_question,
    schema,
    to_json,
)
from plugin_server.query import nodes as q
from plugin_server.query.printer import short_name
from plugin_server.query.vocabulary import Part, listed, phrase_keys, wording
from tests.plugin_server.query.phrases import FRAMES, phrases
from tests.plugin_server.query.test_wordings import ROWS
from tests.plugin_server.query.vocabularies import COLON, DEFAULT

quick = settings(derandomize=True, deadline=None, max_examples=400, database=None)
WORDS = sorted({word for _, text, _ in ROWS for word in text.split()})
READ = [(name, text) for name, text, outcome in ROWS if not outcome.startswith(("un", "mis", "op"))]
READERS = {"expressions": read_expression, "questions": read_question}


@quick
@given(phrases(), st.sampled_from(["{}", *FRAMES]))
def test_a_query_survives_printing_and_reading_back(phrase, frame):
    read = read_expression if frame == "{}" else read_question
    try:
        query = read(frame.format(phrase), COLON).query
    except WordingError:
        assert frame != "{}"
        return
    assert read(describe(query), COLON).query == query
    assert from_json(to_json(query)) == read(to_json(query), COLON).query == query


@settings(quick, max_examples=1500)
@given(st.text() | st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join))
def test_any_text_gives_a_query_or_one_clear_line(text):
    for read in READERS.values():
        try:
            query = read(text, DEFAULT).measured
        except RequestError as error:
            assert len(str(error).splitlines()) == 1
            continue
        assert from_json(to_json(query)) == query
        assert all(len(short_name(target)) <= 24 for target in getattr(query, "targets", ()))


@quick
@given(
    st.sampled_from(READ),
    st.sampled_from(["mitotic", "plasma", "atypical", "CD3", "desmoplastic", "zzyzx", "budding"]),
    st.integers(0, 8),
)
def test_a_word_that_cannot_be_measured_is_never_dropped(row, word, place):
    name, text = row
    words = text.split()
    words.insert(place, word)
    try:
        query = READERS[name](" ".join(words), DEFAULT).query
    except WordingError:
        return
    assert isinstance(query, q.Open) and not query.measure


@quick
@given(st.sampled_from([text for name, text in READ if name == "expressions"]), st.integers(0, 8))
def test_a_negation_is_never_dropped(text, place):
    words = text.split()
    words.insert(place, "not")
    try:
        query = read_expression(" ".join(words), DEFAULT).query
    except WordingError:
        return
    assert query != read_expression(text, DEFAULT).query or "but not" in " ".join(words)


def test_any_stated_distance_is_kept_exactly():
    units = {"µm": 1, "μm": 1, "um": 1, "microns": 1, "micrometres": 1, "mm": 1000}
    for value, (unit, scale) in zip(
        [0.5, 12, 7.25, 900, 33, 1.5] * 3, [*units.items()] * 3, strict=True
    ):
        for bound, end in ("within", "to_um"), ("under", "to_um"), ("over", "from_um"):
            [nuclei] = read_expression(
                f"lymphocytes {bound} {value}{unit} from fat", DEFAULT
            ).query.targets
            assert nuclei.inside == q.Within(q.Tissue("fat"), **{end: value * scale})


def test_no_phrase_of_the_wording_has_two_meanings():
    entries = [
        it for part in Part for table in wording().get(part, {}).values() for it in listed(table)
    ]
    keys = [phrase_keys(entry) for entry in entries if not entry.startswith("@")]
    assert sorted({each for each in keys if each and keys.count(each) > 1}) == []


def test_the_tables_name_only_terms_of_the_glossary():
    entries = [it for table in wording().values() for text in table.values() for it in listed(text)]
    assert {entry[1:] for entry in entries if entry.startswith("@")} <= set(terms())


def test_a_diagnosis_subtype_or_stain_is_refused_by_name():
    kinds = "carcinoma", "lineage", "diagnosis", "stain"
    measured = "carcinoma in situ"  # by a model with such a class, which the default is not
    for term in (each for each in terms().values() if each.kind in kinds and each.name != measured):
        with pytest.raises(WordingError) as caught:
            read_expression(f"{term.name} near fat", DEFAULT)
        assert caught.value.facts["code"] == "unmeasured", term.name


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"kind": "find", "targets": []}, "at least 1 item"),
        ({"kind": "find", "targets": [{"kind": "tissue", "role": "bile"}]}, "role"),
        ({"kind": "find", "targets": [{"kind": "tissue", "colour": 1}]}, "colour"),
        ({"kind": "find", "targets": [{"kind": "tissue", "name": "Bile"}]}, "no class for Bile"),
        ({"kind": "find", "targets": [{"kind": "within", "of": {"kind": "bulk"}}]}, "no distance"),
        ({"kind": "find", "targets": [{"kind": "margin", "inside_um": 1e9}]}, "inside_um"),
        (
            {"kind": "measure", "quantities": [{"kind": "area", "of": {"kind": "bulk"}}]},
            "for `ask`",
        ),
        ({"format_version": 2, "kind": "find"}, "newer slidequery"),
    ],
)
def test_json_is_held_to_the_schema_and_the_models(data, words):
    with pytest.raises(RequestError, match=words):
        read_expression(json.dumps(data), DEFAULT)


def test_the_schema_names_every_node():
    nodes = {kind.__name__ for kind in q.Node.__subclasses__()}
    assert nodes <= set(schema()["$defs"])


def test_reading_imports_no_array_library():
    code = (
        "import sys, plugin_server.query as query;"
        "query.read_question('How many nuclei?', query.Vocabulary((), ()));"
        "sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
