"""The knowledge step: words to visible features."""

from pknet.errors import ExpressionError, UnmeasurableError
from pknet.knowledge.language_model import LanguageModel, explain
from pknet.knowledge.naming import describe, short_name
from pknet.knowledge.reader import look_up, read_expression, read_topic
from pknet.knowledge.reading import (
    Arrangement,
    CellType,
    Degree,
    Knowledge,
    Link,
    Population,
    Position,
    Reading,
    Relation,
    Target,
)

__all__ = [
    "Arrangement",
    "CellType",
    "Degree",
    "ExpressionError",
    "Knowledge",
    "LanguageModel",
    "Link",
    "Population",
    "Position",
    "Reading",
    "Relation",
    "Target",
    "UnmeasurableError",
    "describe",
    "explain",
    "look_up",
    "read_expression",
    "read_topic",
    "short_name",
]
