import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from pknet.knowledge import (
    ExpressionError,
    describe,
    explain,
    look_up,
    read_expression,
    read_topic,
    short_name,
)
from pknet.knowledge.glossary import glossary
from pknet.knowledge.spelling import fold
from pknet.knowledge.words import find_words

GLUE = """near, in, with, without, no, not, non, and, or, of, but, is, that, except, far from,
    rich, free, like, suggests, cells, areas, the, surrounding, high, low, very, 50, within"""
CONTENT = {
    "tumour": "epithelial",
    "lymphocytes": "lymphocytes",
    "stroma": "stromal",
    "hyperchromatic": "dark",
    "spindled": "elongated",
    "crowded": "dense",
    "nests": "clustered",
    "left": "left",
    "necrosis": None,
    "irregular": None,
    "lung": None,
    "zzyzx": None,
}
_glue = st.sampled_from([word.strip() for word in GLUE.split(",")] + [",", ":", "-"])
_content = st.sampled_from(sorted(CONTENT))
_any_phrase = st.sampled_from([" ".join(key) for key in glossary().phrases])
quick = settings(derandomize=True, deadline=None, max_examples=400, database=None)


@quick
@given(st.text() | st.lists(_glue | _content | _any_phrase, max_size=9).map(" ".join))
def test_any_text_gives_a_reading_or_one_clear_line(text):
    assert all(entry.looks for entry in look_up(text) + explain(text))
    topic = read_topic(text)
    assert topic is None or topic.targets
    try:
        reading = read_expression(text)
    except ExpressionError as error:
        assert len(str(error).splitlines()) == 1
        return
    assert reading.targets
    for target in reading.targets:
        assert len(short_name(target)) <= 24
        assert "tumo" not in short_name(target).lower() + describe(target)


@quick
@given(st.lists(st.tuples(_content, st.just("") | _glue), min_size=1, max_size=4))
def test_no_content_word_vanishes(pairs):
    text = " ".join(word for pair in pairs for word in pair)
    try:
        reading = read_expression(text)
    except ExpressionError:
        return
    measured = " ".join(map(describe, reading.targets))
    truisms = tuple(note for note in reading.notes if note.startswith("All such cells"))
    negated = any(glue in ("no", "not", "non", "except", "but") for _, glue in pairs)
    compounds = {key for found in find_words(text) if len(found.keys) > 1 for key in found.keys}
    for word in (word for word, _ in pairs if fold(word) not in compounds):
        shown = CONTENT[word] is not None and (CONTENT[word] in measured or negated)
        assert shown or word in " ".join(reading.unused + truisms), (text, measured, reading.unused)


def test_reading_imports_no_array_library():
    code = (
        "import sys, pknet.knowledge as k; k.read_expression('stroma');"
        "sys.exit(bool({'torch', 'numpy', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
