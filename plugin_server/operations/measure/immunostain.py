"""The columns of graded nuclei."""

from collections.abc import Iterator
from dataclasses import replace

from plugin_server.core.classes import Role
from plugin_server.query import Vocabulary
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.definitions import NUCLEI, TISSUE, TUMOUR

Named = Iterator[tuple[str, q.Quantity]]
_GRADES: dict[str, q.Grade] = {"positive": "positive", "negative": "negative"}
_GRADES |= {"weak": "1+", "moderate": "2+", "strong": "3+"}
_CELLS = {"": NUCLEI, "tumor_": q.Nuclei(Role.TUMOUR)}


def score_columns(vocabulary: Vocabulary) -> Named:
    """Over all cells and over the tumour's. They need no tissue map, and none without grades."""
    for prefix, cells in _CELLS.items() if vocabulary.grades else ():
        for word, grade in _GRADES.items():
            yield f"{prefix}{word}_nuclei", q.Count(replace(cells, grade=grade))
        yield f"{prefix}positive_share", q.Share(defined.POSITIVE, cells)
        yield f"{prefix}h_score", q.Score(cells, "H-score")
        yield f"{prefix}allred_score", q.Score(cells, "Allred score")
        hottest = defined.positive_hotspot(cells)
        yield f"{prefix}hotspot_positive_share", q.Score(hottest, "positive share")


def stain_columns() -> Named:
    """The figures of an immunostain that rest on its tissue's area."""
    yield "nuclei_per_mm2", q.Density(NUCLEI)
    yield "positive_per_mm2", q.Density(defined.POSITIVE)
    yield "stained_mm2", q.Area(q.Stained())
    yield "stained_share", q.Share(q.Stained(), TISSUE)
    yield "positive_in_tumor_per_mm2", q.Density(replace(defined.POSITIVE, inside=TUMOUR))
    yield "tumor_stained_share", q.Share(q.Stained(), TUMOUR)
