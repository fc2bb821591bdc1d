"""Has a language model turn a refused wording into a query. It never supplies a figure.

A scan never does this.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from pknet.knowledge import LanguageModel
from plugin_server.core.notes import Code, Note
from plugin_server.errors import RequestError
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.json_form import schema, to_json
from plugin_server.query.measures import find_measures
from plugin_server.query.printer import describe
from plugin_server.query.reader import Reading, read_expression, read_question
from plugin_server.query.vocabulary import Vocabulary

_PROMPT = """Turn a pathologist's words into one query, as JSON that fits this schema:
{schema}

Classes of tissue, with their roles: {tissue}
Classes of nuclei, with their roles: {cells}

Examples:
{examples}

Keep every condition of the words, and use only the numbers that they state. If the schema cannot
say all of it, reply null. Reply with the JSON alone.

Words: {text}"""
_EXPRESSIONS = "lymphocytes near tumour", "small islands of epithelium without lymphocytes"
_QUESTIONS = "How many lymphocytes per mm2 of stroma?", "What share of the tissue is stroma?"


def reworded(
    text: str, read: Callable[[str], Reading], vocabulary: Vocabulary, model: LanguageModel
) -> Reading | None:
    """The model's query, if `read` takes it and it has no number that is not the user's or ours."""
    reply = re.search(r"(?s)\{.*\}", model.complete(_prompt(text, vocabulary)))
    try:
        reading = read(reply[0]) if reply else None
    except RequestError:
        return None
    if not reading or isinstance(reading.query, q.Open):
        return None
    if not _numbers(reading.query) <= _stated_numbers(text) | _defined_numbers():
        return None
    words = describe(reading.measured)
    said = f'A language model ({model.name}) read this as "{words}". Check that.'
    note = Note(said, Code.REWORDED, {"model": model.name, "words": words})
    return replace(reading, notes=(note, *reading.notes))


def _prompt(text: str, vocabulary: Vocabulary) -> str:
    examples = []
    for reader, wordings in (read_expression, _EXPRESSIONS), (read_question, _QUESTIONS):
        for words in wordings:
            try:
                examples.append(f"{words}\n{to_json(reader(words, vocabulary).query)}")
            except RequestError:  # These models have no class for it.
                continue
    tissue, cells = (
        json.dumps({card.name: card.role for card in cards})
        for cards in (vocabulary.tissue, vocabulary.cells)
    )
    return _PROMPT.format(
        schema=json.dumps(schema()),
        tissue=tissue,
        cells=cells,
        examples="\n".join(examples),
        text=text,
    )


def _numbers(value: object) -> set[float]:
    values = (each for node in q.walk(value) for each in vars(node).values())
    return {round(each, 6) for each in values if isinstance(each, int | float)}


def _stated_numbers(text: str) -> set[float]:
    """As they are written, and in the units of a query."""
    ends = {end for it in find_measures(text) for end in vars(it.bounds).values() if end}
    written = {float(each) for each in re.findall(r"\d+(?:\.\d+)?", text)}
    return {round(each / unit, 6) for each in ends | written for unit in (1, 100, 1e6)}


def _defined_numbers() -> set[float]:
    nodes = *defined.NOUNS.values(), *defined.AREAS_UM2.values(), *defined.GROUP_SIZES.values()
    plain = defined.FAR_UM, defined.HPF_MM2, defined.NEIGHBOURS_TO_BE_NEAR, -1
    return _numbers((*nodes, defined.RICH, defined.POOR)) | set(plain)
