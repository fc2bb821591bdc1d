"""The knowledge step: words to visible features."""

from pknet.errors import ExpressionError, UnmeasurableError
from pknet.knowledge.language_model import LanguageModel, explain
from pknet.knowledge.naming import describe, short_name
from pknet.knowledge.reader import look_up, read_expression, read_topic
from pknet.knowledge.reading import (
    Arrangement,
    Bounds,
    CellType,
    Degree,
    Knowledge,
    Link,
    Population,
    Position,
    Reading,
    Relation,
    Target,
    Zone,
)
from pknet.knowledge.vocabulary import cell_type_of, classes_named

__all__ = [
    "Arrangement",
    "Bounds",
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
    "Zone",
    "cell_type_of",
    "classes_named",
    "describe",
    "explain",
    "look_up",
    "read_expression",
    "read_topic",
    "short_name",
]
