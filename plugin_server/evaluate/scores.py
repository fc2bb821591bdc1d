"""The grades of a query's nuclei, and the field in which most of them are positive."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pathrag.immunostain.scores import GRADES, most_positive_field
from pathrag.nuclei.table import Flag
from plugin_server.evaluate.census import Rows
from plugin_server.evaluate.hotspots import RoundField
from plugin_server.evaluate.masks import Plot
from plugin_server.evaluate.selector import Selector
from plugin_server.evaluate.unknown_tissue import MOST_UNKNOWN
from plugin_server.query import nodes as q
from plugin_server.query.definitions import TISSUE

_NUMBERS = {name.casefold(): number for number, name in enumerate(GRADES)} | {"positive": 1}
_MOST_PIGMENTED = 0.05
"""Of the cells that a score rests on. They could then move a positive share by five points."""
_SPECKS = 0.001
"""So small a share of the tissue under pigment spoils no stained area."""


def grades_of(selector: Selector, rows: Rows) -> NDArray[np.intp]:
    """From 0 to 3 for each of the census's `rows`, and -1 for one without. "Positive" is 1."""
    numbers = [_NUMBERS.get(card.grade, -1) for card in selector.vocabulary.cell_labels]
    return np.array(numbers)[selector.census.labels[rows]]


def graded(selector: Selector, rows: Rows) -> Rows:
    """Those of `rows` that have a grade."""
    return rows[grades_of(selector, rows) >= 0]


def why_pigmented(selector: Selector, rows: Rows) -> str:
    """Why too many of `rows` have a brown that may not be DAB for them to be scored, or ""."""
    count = np.count_nonzero(selector.census.flags[rows] & np.uint8(Flag.PIGMENT))
    if count <= _MOST_PIGMENTED * len(rows):
        return ""
    return (
        f"In {count / len(rows):.0%} of the cells, the marker cannot be told from ink, carbon, "
        "melanin, another dye, or brown in another part of the cell."
    )


def why_area_pigmented(selector: Selector, query: q.Node, plot: Callable[[], Plot]) -> str:
    """Why too much of a region's brown may not be DAB for the query's stained area, or ""."""
    if not any(isinstance(node, q.Stained) for node in q.walk(query)):
        return ""
    zones = selector.pigmented, selector.tissue_in(q.Stained()), selector.zone(TISSUE)
    pigmented, stained, tissue = map(plot().mm2, zones)
    if pigmented <= max(MOST_UNKNOWN * (pigmented + stained), _SPECKS * tissue):
        return ""
    return (
        f"Beside {stained:.2g} mm² of DAB, {pigmented:.2g} mm² of brown cannot be told from ink, "
        "carbon or melanin."
    )


def nuclei_named(query: q.Node) -> Iterator[q.Nuclei]:
    """The nuclei in a query, and for each score the positive ones among those that it is over."""
    for node in q.walk(query):
        match node:
            case q.Nuclei():
                yield node
            case q.Score(q.Nuclei() as cells) | q.Share(
                q.Nuclei(grade="positive"), q.Nuclei() as cells
            ):
                yield replace(cells, grade="positive")


def scored_cells(hotspot: q.Hotspot) -> q.Nuclei:
    """The cells among which a hotspot's positive ones are sought."""
    return replace(hotspot.of, grade="")


def positive_fields(
    selector: Selector, rows: Rows, hotspot: q.Hotspot, count: int = 1
) -> list[tuple[RoundField, Rows]]:
    """Up to `count` fields that share no cell, the most positive first, each with its cells."""
    assert hotspot.cells
    rows, found = graded(selector, rows), list[tuple[RoundField, Rows]]()
    widest_um = 1000 * math.sqrt(hotspot.mm2 / math.pi)
    while len(found) < count:
        xy_um, positive = selector.census.xy_um[rows], selector.chosen(hotspot.of)[rows]
        if not (best := most_positive_field(xy_um, positive, hotspot.cells, widest_um)):
            break
        apart_um = np.hypot(*(xy_um.astype(float) - xy_um[best.centre]).T)
        own = np.argsort(apart_um, kind="stable")[: hotspot.cells]
        x, y = xy_um[best.centre].tolist()
        mm2 = math.pi * max(best.radius_um, 1) ** 2 / 1e6
        found.append((RoundField(x, y, mm2, int(positive[own].sum())), rows[own]))
        rows = rows[apart_um > 2 * best.radius_um]
    return found
