"""A run as rows: one for each slide and query, or one for each hit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

import shapely

from pathrag.nuclei import CLASSES
from pathrag.reasoning import credit
from plugin_server.annotations.geojson import class_name
from plugin_server.api.find import FindSummary, caveats
from plugin_server.api.tables import GEOMETRY, TableRow, column_name
from plugin_server.core.classes import UNKNOWN
from plugin_server.core.text import encodable
from plugin_server.operations.measure.columns import column_words
from plugin_server.runs.export.selection import RunPart, Scanned, StoredMark
from plugin_server.runs.export.writing import OutputTable
from plugin_server.runs.records import CELL_VERSION, Outcome, QueryOutcome, ScanQuery, SlideEntry
from plugin_server.runs.shapes import count_hits

_SIDES = ("x", "y", "width", "height")
_NUCLEI = {name: f"{name.lower()}_nuclei" for name in (*CLASSES, UNKNOWN)}
_SLIDE_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("slide", "query", "status"), str),
    "hits": int,
    "kind": str,
    **dict.fromkeys(("best_score", "box_area_px", "box_area_mm2", "box_share"), float),
    **dict.fromkeys(("hits_per_mm2", "tissue_mm2"), float),
    **dict.fromkeys(_NUCLEI.values(), int),
    **dict.fromkeys(("answer", "error", "notes", "grounder", "model"), str),
    **dict.fromkeys(("width_px", "height_px"), int),
    **dict.fromkeys(("mpp_x", "mpp_y"), float),
    **dict.fromkeys(("path", "fingerprint", "geojson"), str),
    **dict.fromkeys(("outline_area_px", "outline_area_mm2", "outline_share", "value"), float),
    "unit": str,
    "unreliable_share": float,
    "revision": int,
}
_OF_ALL_HITS = [name for name in _SLIDE_COLUMNS if name.startswith(("box_", "outline_", "hits_"))]
_BOX_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("slide", "query", "id", "class"), str),
    "score": float,
    **{f"{side}_{unit}": float for unit in ("px", "um") for side in _SIDES},
    **dict.fromkeys(("offset_x_px", "offset_y_px"), int),
    **dict.fromkeys(("notes", "grounder", "model", "path"), str),
}
_OUTLINE_COLUMNS: dict[str, type] = {
    "area_px": float,
    "area_um2": float,
    GEOMETRY: shapely.Geometry,
}


def slide_table(part: RunPart) -> OutputTable:
    """Slides and queries that have been neither finished nor failed have no row."""
    own: dict[str, int] = {}
    if part.manifest.setting(CELL_VERSION):
        outcomes = part.folder.outcomes(part.manifest)
        own = next(filter(None, (outcome.own_counts for _, outcome in outcomes)), {})
    ours = _SLIDE_COLUMNS | dict.fromkeys(_own_nuclei(own), int)
    extra = ListColumns(part.manifest.slides, part.queries, ours)
    rows = (
        _slide_row(part, entry, outcome, query) | extra.cells(entry, query)
        for entry, outcome in part.folder.outcomes(part.manifest)
        for query in part.queries
        if query.id in outcome.queries
    )
    return OutputTable(ours | extra.columns, rows)


def box_table(part: RunPart) -> OutputTable:
    """A row for each hit, with the measurements behind it and the columns of the user's lists.

    x and y are the top left corner of its bounds, in QuPath's pixels and in µm. Adding the offset
    gives OpenSlide's level 0. Outlines have their area and their geometry too.
    """
    ours, measured = dict(_BOX_COLUMNS), dict[str, type]()
    for hit in (hit for slide in part.slides() for hit in slide.hits):
        ours |= _OUTLINE_COLUMNS if hit.is_outline else {}
        measured |= dict.fromkeys(
            map(column_name, hit.feature["properties"]["measurements"]), float
        )
    ours |= {name: kind for name, kind in measured.items() if name not in ours} | {"revision": int}
    extra = ListColumns(part.manifest.slides, part.queries, ours)

    def rows() -> Iterator[TableRow]:
        for slide in part.slides():
            for query, hits in groupby(slide.hits, lambda hit: hit.query):
                result = slide.outcome.queries[query.id]
                shared = {"notes": " ".join(caveats_of(result)), "revision": result.revision}
                shared |= extra.cells(slide.entry, query)
                yield from (_box_row(slide, hit) | shared for hit in hits)

    return OutputTable(ours | extra.columns, rows())


def share_of_tissue(area_px: float | None, result: QueryOutcome, outcome: Outcome) -> float | None:
    """One of a result's areas over the tissue's. Boxes may hold glass, so theirs can pass 1."""
    area, tissue = _mm2(area_px, outcome), (result.figures or outcome).tissue_mm2
    return area / tissue if area is not None and tissue else None


def is_inconclusive(result: QueryOutcome) -> bool:
    """Whether a search may have missed much, so that its hits add up to no figure."""
    summary = result.summary
    return "grounder" in summary and FindSummary(expression="", **summary).is_inconclusive


def has_no_result(result: QueryOutcome) -> bool:
    """Whether a search found nothing, and yet proves no absence."""
    return not result.hits and is_inconclusive(result)


def caveats_of(result: QueryOutcome) -> list[str]:
    """The lines that must stand beside a result wherever it is shown."""
    if "grounder" in result.summary:
        return caveats(FindSummary(expression="", **result.summary))
    notes = list(result.summary.get("notes", ()))
    if result.summary.get("general_purpose"):
        notes.insert(0, f"From {credit(result.summary['model'], medical=False)}.")
    return notes


class ListColumns:
    """The columns of the user's lists. One named like a column of ours gets a prefix."""

    def __init__(
        self, slides: Sequence[SlideEntry], queries: Sequence[ScanQuery], ours: Iterable[str]
    ) -> None:
        taken = {name.casefold() for name in ours}

        def renamed(names: Iterable[str], prefix: str) -> Iterator[tuple[str, str]]:
            for name in dict.fromkeys(names):
                column = name
                while column.casefold() in taken:
                    column = f"{prefix}_{column}"
                taken.add(column.casefold())
                yield name, column

        self._slides = dict(renamed((name for s in slides for name in s.columns), "slide"))
        self._queries = dict(renamed((name for q in queries for name in q.columns), "query"))
        names = [*self._slides.values(), *self._queries.values()]
        self.columns: dict[str, type] = dict.fromkeys(names, str)

    def name_of(self, column: str) -> str:
        """What a column of the list of slides is called in the table."""
        return self._slides.get(column, column)

    def cells(self, entry: SlideEntry, query: ScanQuery) -> TableRow:
        cells = {self._slides[name]: text for name, text in entry.columns.items()}
        return cells | {self._queries[name]: text for name, text in query.columns.items()}


def _own_nuclei(counts: dict[str, int]) -> dict[str, int]:
    """The counts of a cell model's classes, under the columns that `measure` gives them."""
    names = (f"own_{word}_nuclei" for word in column_words(counts))
    return dict(zip(names, counts.values(), strict=True))


def _slide_row(part: RunPart, entry: SlideEntry, outcome: Outcome, query: ScanQuery) -> TableRow:
    result, info = outcome.queries[query.id], outcome.info
    figures = result.figures or outcome
    tissue = figures.tissue_mm2
    row: TableRow = {"slide": entry.name, "query": query.text, "status": result.status}
    row |= {"kind": query.kind, "error": result.error or None, "path": encodable(entry.path)}
    row |= {column: figures.counts.get(name) for name, column in _NUCLEI.items()}
    row |= _own_nuclei(figures.own_counts)
    row["unreliable_share"] = figures.unreliable_share
    if info:
        row |= {"width_px": info.width, "height_px": info.height, "tissue_mm2": tissue}
        row |= {"mpp_x": info.mpp_x, "mpp_y": info.mpp_y, "fingerprint": outcome.fingerprint}
    if result.size_bytes:
        file = part.folder.result_file(entry, query)
        row["geojson"] = file.relative_to(part.folder.path).as_posix()
    if result.status == "failed":
        return row
    if query.kind == "find":
        if part.min_score:
            hits = [hit.feature for hit in part.marks(entry, query, result)]
            count_hits(result, hits, result.has_outlines)
        row["best_score"] = result.best_score
        for shape, area_px in (("box", result.box_area_px), ("outline", result.outline_area_px)):
            row |= {f"{shape}_area_px": area_px, f"{shape}_area_mm2": _mm2(area_px, outcome)}
            row[f"{shape}_share"] = share_of_tissue(area_px, result, outcome)
        row["hits_per_mm2"] = result.hits / tissue if tissue else None
        if is_inconclusive(result):
            row |= dict.fromkeys(_OF_ALL_HITS) | {"hits": result.hits or None}
    row |= {name: result.summary.get(name) for name in ("grounder", "model", "value", "unit")}
    row["model"] = row["model"] or result.summary.get("encoder")
    row["revision"] = result.revision
    row["answer"] = " ".join(result.summary.get("answer", "").split()) or None
    return {"hits": result.hits} | row | {"notes": " ".join(caveats_of(result)) or None}


def _box_row(slide: Scanned, hit: StoredMark) -> TableRow:
    properties, size = hit.feature["properties"], slide.pixel_size
    row: TableRow = {column_name(name): value for name, value in properties["measurements"].items()}
    row |= {"slide": slide.entry.name, "query": hit.query.text, "id": hit.feature["id"]}
    row |= {"class": class_name(hit.feature), "path": encodable(slide.entry.path)}
    row |= {f"{side}_px": round(value, 2) for side, value in asdict(hit.box).items()}
    if size:
        row |= {f"{side}_um": round(at, 3) for side, at in asdict(size.box_um(hit.box)).items()}
    if hit.is_outline:
        area_px = hit.outline_px.area
        row |= {"area_px": round(area_px, 2), GEOMETRY: hit.outline_px}
        row["area_um2"] = round(area_px * size.x_um * size.y_um, 2) if size else None
    row |= {"offset_x_px": slide.info.offset_x, "offset_y_px": slide.info.offset_y}
    return row | {name: hit.says(name) for name in ("grounder", "model")}


def _mm2(area_px: float | None, outcome: Outcome) -> float | None:
    info = outcome.info
    if area_px is None or not info or not info.mpp_x or not info.mpp_y:
        return None
    return area_px * info.mpp_x * info.mpp_y / 1e6
