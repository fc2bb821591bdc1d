"""The columns of `measure`, as named quantities. `dictionary` defines each of them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from plugin_server.api.measure import ENDS
from plugin_server.core.classes import UNKNOWN, Role
from plugin_server.errors import RequestError
from plugin_server.operations.measure.immunostain import score_columns, stain_columns
from plugin_server.query import Reading, Vocabulary, WordingError, read_question
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.binding import bound
from plugin_server.query.definitions import (
    BULK,
    HPF_MM2,
    LYMPHOCYTES,
    MARGIN,
    NUCLEI,
    TISSUE,
    TUMOUR,
)
from plugin_server.query.refusals import quoted
from plugin_server.query.tumour import about_epithelium
from plugin_server.query.vocabulary import TumourSource

Columns = dict[str, q.Quantity | None]
"""None is a figure that these models cannot give."""
CELL_TYPES = {"epithelial": Role.EPITHELIUM, "lymphocyte": Role.IMMUNE, "stromal": Role.STROMA}
_Named = Iterator[tuple[str, q.Quantity]]
_NEAR_BORDER = q.Margin(100, 100)
_BANDS: dict[str, q.Zone] = {
    "margin": MARGIN,
    "inside_100_500um": q.And((MARGIN, q.Not(_NEAR_BORDER), BULK)),
    "inside_0_100um": q.And((MARGIN, _NEAR_BORDER, BULK)),
    "outside_0_100um": q.And((MARGIN, _NEAR_BORDER, q.Not(BULK))),
    "outside_100_500um": q.And((MARGIN, q.Not(_NEAR_BORDER), q.Not(BULK))),
}
_TAKEN = ("region", "tissue", "unknown", "hotspot", "blurred", "faded", "inked", "unreliable")
FAULTS = "blurred", "faded", "unreliable", "inked"
_OTHER_COLUMNS = (
    *("tissue_mm2", "debris_nuclei", "hotspot_mm2", "hotspot_x_px", "hotspot_y_px"),
    *(f"{fault}_share" for fault in FAULTS),
    *("slide", "status", "error", "notes", "revision", "path", "slides", "failed_slides", "rows"),
    *("tissue_model", "tissue_model_version", "nuclei_model", "tumour_source"),
)


def count_columns(vocabulary: Vocabulary) -> Columns:
    """The counts, which need no tissue map."""
    columns = {"nuclei": NUCLEI} | {
        f"{it}_nuclei": q.Nuclei(role) for it, role in CELL_TYPES.items()
    }
    if vocabulary.marker and vocabulary.has_only_grades:
        columns = {"nuclei": NUCLEI}
    columns["unknown_nuclei"] = q.Nuclei(name=UNKNOWN)
    names = [card.name for card in vocabulary.cells if vocabulary.has_own_cells]
    names = [] if vocabulary.has_only_grades and not vocabulary.given else names
    for word, name in zip(column_words(names), names, strict=True):
        columns[f"own_{word}_nuclei"] = q.Nuclei(name=name, exactly=True)
    counts = ((name, q.Count(it)) for name, it in columns.items())
    return _bound([*counts, *score_columns(vocabulary)], vocabulary)


def map_columns(vocabulary: Vocabulary, hotspot: q.Hotspot) -> Columns:
    """The figures that rest on the tissue map."""
    if vocabulary.marker:
        classes = _of_classes(vocabulary, ["stained", "positive"]) if vocabulary.taught else ()
        return _bound([*classes, *stain_columns()], vocabulary)
    derived: dict[str, q.Quantity] = {}
    if vocabulary.has(q.Tissue(Role.EPITHELIUM)):
        if vocabulary.tumour_source is not TumourSource.TISSUE_MODEL:
            named = _of_nests("epithelium", "intraepithelial")
            derived |= {name: about_epithelium(quantity) for name, quantity in named}
        derived |= _of_nests("tumor", "intratumoral")
    taken = [name.rpartition("_")[0] for name in derived if name.endswith(("_mm2", "_share"))]
    peak = (
        ("hotspot_lymphocytes", q.Count(hotspot)),
        ("hotspot_lymphocytes_per_mm2", q.Density(hotspot)),
    )
    return _bound([*_of_classes(vocabulary, taken), *derived.items(), *peak], vocabulary)


def read_columns(
    words: Mapping[str, str], vocabulary: Vocabulary, each: bool
) -> dict[str, Reading]:
    """The reading of each column that a user adds. Raises unless it is one figure.

    They are in the order of their names, since a map loses its own order on the way to a server.
    """
    readings = {name: read_question(text, vocabulary) for name, text in sorted(words.items())}
    usual = count_columns(vocabulary) | map_columns(vocabulary, q.Hotspot(LYMPHOCYTES, HPF_MM2))
    for name, reading in readings.items():
        query = reading.measured
        if not isinstance(query, q.Measure) or query.quantities[1:] or query.verdict:
            raise RequestError(
                f"The column {quoted(name)} does not ask for one figure. Write it like "
                '"number of lymphocytes near epithelium" or "area of fat near stroma".'
            )
        stems = {name.removesuffix(end) for end in ENDS} - {name}
        is_taken = name in usual or name in _OTHER_COLUMNS or stems & {*usual, *readings}
        if is_taken or name.startswith("region"):
            raise RequestError(f"There is a column {quoted(name)} already. Choose another name.")
        if each and any(
            isinstance(it, q.Half) or getattr(it, "largest", 0) for it in q.walk(query)
        ):
            raise RequestError(
                f"The column {quoted(name)} speaks of a half or the largest of the whole area.",
                remedy="Leave that out, or {each}.",
            )
    return readings


def column_words(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Class names as they stand in columns, no two alike: "Immune cells" is `immune_cells`."""
    words = list(taken)
    start = len(words)
    for name in names:
        plain = name.casefold().replace("+", " pos ")
        word = stem = "_".join(re.findall(r"[^\W_]+", plain)) or "class"
        while word in words:
            word = f"{stem}_{int(word.removeprefix(stem).lstrip('_') or 1) + 1}"
        words.append(word)
    return words[start:]


def _of_classes(vocabulary: Vocabulary, taken: list[str]) -> _Named:
    names = [card.name for card in vocabulary.tissue]
    words = [*column_words(names, [*_TAKEN, *taken]), "unknown"]
    zones = {
        w: q.Tissue(name=n, exactly=True) for w, n in zip(words, [*names, UNKNOWN], strict=True)
    }
    tissues = {w: it for w, it in zones.items() if vocabulary.role_of(it) is not Role.IGNORE}
    yield from ((f"{word}_mm2", q.Area(zone)) for word, zone in zones.items())
    yield from ((f"{word}_share", q.Share(zone, TISSUE)) for word, zone in tissues.items())
    yield "nuclei_per_mm2", q.Density(NUCLEI)
    kinds = {kind: q.Nuclei(role) for kind, role in CELL_TYPES.items()}
    kinds = {"positive": defined.POSITIVE} if vocabulary.marker else kinds
    yield from ((f"{kind}_per_mm2", q.Density(cells)) for kind, cells in kinds.items())
    for kind, cells in kinds.items():
        for word, zone in list(tissues.items())[:-1]:
            yield f"{kind}_in_{word}_per_mm2", q.Density(replace(cells, inside=zone))


def _of_nests(word: str, intra: str) -> _Named:
    yield f"{word}_cellularity", defined.QUANTITIES["cellularity"]
    yield f"{word}_bulk_mm2", q.Area(BULK)
    yield f"{word}_bulk_stroma_mm2", q.Area(defined.BULK_STROMA)
    yield f"{word}_stroma_ratio", defined.QUANTITIES["tumour over stroma"]
    yield f"{word}_stroma_share", defined.QUANTITIES["tumour-stroma ratio"]
    yield f"{word}_field_stroma_share", defined.QUANTITIES["field's tumour-stroma ratio"]
    yield f"{word}_necrotic_share", defined.QUANTITIES["necrotic share"]
    in_nests = q.Nuclei(Role.IMMUNE, inside=TUMOUR)
    for name, tils in (f"{word}_stromal_til", defined.STROMAL_TILS), (f"{intra}_til", in_nests):
        yield f"{name}_nuclei", q.Count(tils)
        yield f"{name}_per_mm2", q.Density(tils)
        yield f"{name}_share", q.Cover(tils)
    for name, band in _BANDS.items():
        lymphocytes = q.Nuclei(LYMPHOCYTES.role, inside=band)
        yield f"{word}_{name}_mm2", q.Area(band)
        yield f"{word}_{name}_lymphocytes", q.Count(lymphocytes)
        yield f"{word}_{name}_lymphocytes_per_mm2", q.Density(lymphocytes)


def _bound(named: Iterable[tuple[str, q.Quantity]], vocabulary: Vocabulary) -> Columns:
    return {name: _if_measurable(quantity, vocabulary) for name, quantity in named}


@lru_cache(512)
def _if_measurable(quantity: q.Quantity, vocabulary: Vocabulary) -> q.Quantity | None:
    with suppress(WordingError):
        return bound(quantity, vocabulary)
    return None
