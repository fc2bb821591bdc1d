"""The query language: the typed query, its English reader and printer, and its JSON form."""

from plugin_server.query.json_form import from_json, schema, to_json
from plugin_server.query.printer import describe
from plugin_server.query.reader import Reading, read_expression, read_question
from plugin_server.query.refusals import WordingError
from plugin_server.query.vocabulary import Vocabulary

__all__ = [
    "Reading",
    "Vocabulary",
    "WordingError",
    "describe",
    "from_json",
    "read_expression",
    "read_question",
    "schema",
    "to_json",
]
