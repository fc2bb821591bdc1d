"""A run as rows: one for each slide and query, or one for each box."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import shapely

from pathrag.nuclei import CLASSES
from pathrag.reasoning import credit
from plugin_server.api.find import FindSummary, caveats
from plugin_server.core.files import replacing
from plugin_server.core.geometry import BoxPx
from plugin_server.runs.export.selection import Mark, Scanned, Selection
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.records import Manifest, Outcome, Query, QueryOutcome, SlideEntry, readable

Row = dict[str, Any]
_SIDES = ("x", "y", "width", "height")
_NUCLEI = {name: f"{name.lower()}_nuclei" for name in CLASSES}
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
}
_BOX_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("slide", "query", "id", "class"), str),
    "score": float,
    **{f"{side}_{unit}": float for unit in ("px", "um") for side in _SIDES},
    **dict.fromkeys(("offset_x_px", "offset_y_px"), int),
    **dict.fromkeys(("notes", "grounder", "model", "path"), str),
}
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, type]
    rows: Iterable[Row]

    def write_csv(self, path: Path) -> None:
        with replacing(path) as file:
            text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
            writer = csv.writer(text)
            writer.writerow(map(spreadsheet_safe, self.columns))
            writer.writerows([_cell(row.get(name)) for name in self.columns] for row in self.rows)
            text.detach()

    def write_parquet(self, path: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = {str: pa.string(), int: pa.int64(), float: pa.float64()}
        schema = pa.schema([(name, types[kind]) for name, kind in self.columns.items()])
        rows = iter(self.rows)
        with replacing(path) as file, pq.ParquetWriter(file, schema) as writer:
            while batch := list(islice(rows, _ROWS_AT_ONCE)):
                writer.write_table(pa.Table.from_pylist(batch, schema))


def spreadsheet_safe(text: str) -> str:
    """Put ' before text that a spreadsheet would run as a formula. A number is left as it is."""
    text = text.replace("\0", "")
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def write_summary(folder: RunFolder, manifest: Manifest, path: Path) -> None:
    slide_table(Selection(folder, manifest, manifest.queries)).write_csv(path)


def slide_table(selection: Selection) -> Table:
    """Slides and queries that have been neither finished nor failed have no row."""
    extra = _Extra(selection, _SLIDE_COLUMNS)
    rows = (
        _slide_row(selection, entry, outcome, query) | extra.cells(entry, query)
        for entry, outcome in selection.folder.outcomes(selection.manifest)
        for query in selection.queries
        if query.id in outcome.queries
    )
    return Table(_SLIDE_COLUMNS | extra.columns, rows)


def box_table(selection: Selection) -> Table:
    measured = {
        name: float
        for slide in selection.slides()
        for hit in slide.hits
        for name in map(_column_name, hit.feature["properties"]["measurements"])
        if name not in _BOX_COLUMNS
    }
    extra = _Extra(selection, _BOX_COLUMNS | measured)

    def rows() -> Iterator[Row]:
        for slide in selection.slides():
            for query, hits in groupby(slide.hits, lambda hit: hit.query):
                notes = " ".join(caveats_of(slide.outcome.queries[query.id]))
                shared = {"notes": notes} | extra.cells(slide.entry, query)
                yield from (_box_row(slide, hit) | shared for hit in hits)

    return Table(_BOX_COLUMNS | measured | extra.columns, rows())


def boxed_px(boxes: Sequence[BoxPx]) -> float:
    """The area that boxes cover, with overlaps counted once."""
    shapes = [shapely.box(*box.corners) for box in boxes]
    return float(shapely.union_all(shapes).area)


def share_boxed(result: QueryOutcome, outcome: Outcome) -> float | None:
    """The boxes' area over the tissue's. Boxes may hold glass, so this can pass 1."""
    area = _mm2(result.box_area_px, outcome)
    return area / outcome.tissue_mm2 if area is not None and outcome.tissue_mm2 else None


def caveats_of(result: QueryOutcome) -> list[str]:
    if "grounder" in result.summary:
        return caveats(FindSummary(expression="", **result.summary))
    notes = list(result.summary.get("notes", ()))
    if result.summary.get("general_purpose"):
        notes.insert(0, f"From {credit(result.summary['model'], medical=False)}.")
    return notes


class _Extra:
    """The columns of the user's lists. One named like a column of ours gets a prefix."""

    def __init__(self, selection: Selection, ours: Iterable[str]) -> None:
        taken = {name.casefold() for name in ours}

        def renamed(names: Iterable[str], prefix: str) -> Iterator[tuple[str, str]]:
            for name in dict.fromkeys(names):
                column = name
                while column.casefold() in taken:
                    column = f"{prefix}_{column}"
                taken.add(column.casefold())
                yield name, column

        slides, queries = selection.manifest.slides, selection.queries
        self._slides = dict(renamed((name for s in slides for name in s.columns), "slide"))
        self._queries = dict(renamed((name for q in queries for name in q.columns), "query"))
        names = [*self._slides.values(), *self._queries.values()]
        self.columns: dict[str, type] = dict.fromkeys(names, str)

    def cells(self, entry: SlideEntry, query: Query) -> Row:
        cells = {self._slides[name]: text for name, text in entry.columns.items()}
        return cells | {self._queries[name]: text for name, text in query.columns.items()}


def _slide_row(selection: Selection, entry: SlideEntry, outcome: Outcome, query: Query) -> Row:
    result, info, tissue = outcome.queries[query.id], outcome.info, outcome.tissue_mm2
    row: Row = {"slide": entry.name, "query": query.text, "status": result.status}
    row |= {"kind": query.kind, "error": result.error or None, "path": readable(entry.path)}
    row |= {column: outcome.counts.get(name) for name, column in _NUCLEI.items()}
    if info:
        row |= {"width_px": info.width, "height_px": info.height, "tissue_mm2": tissue}
        row |= {"mpp_x": info.mpp_x, "mpp_y": info.mpp_y, "fingerprint": outcome.fingerprint}
    if result.size_bytes:
        file = selection.folder.result_file(entry, query)
        row["geojson"] = file.relative_to(selection.folder.path).as_posix()
    if result.status == "failed":
        return row
    if query.kind == "find":
        if selection.min_score:
            hits = selection.marks(entry, query)
            result.hits, result.box_area_px = len(hits), boxed_px([hit.box for hit in hits])
            result.best_score = result.best_score if hits else None
        row |= {"best_score": result.best_score, "box_area_px": result.box_area_px}
        row["box_area_mm2"] = _mm2(result.box_area_px, outcome)
        row["box_share"] = share_boxed(result, outcome)
        row["hits_per_mm2"] = result.hits / tissue if tissue else None
    row |= {name: result.summary.get(name) for name in ("grounder", "model")}
    row["answer"] = " ".join(result.summary.get("answer", "").split()) or None
    return row | {"hits": result.hits, "notes": " ".join(caveats_of(result)) or None}


def _box_row(slide: Scanned, hit: Mark) -> Row:
    properties, size = hit.feature["properties"], slide.pixel_size
    row: Row = {_column_name(name): value for name, value in properties["measurements"].items()}
    row |= {"slide": slide.entry.name, "query": hit.query.text, "id": hit.feature["id"]}
    row |= {"class": properties["classification"]["name"], "path": readable(slide.entry.path)}
    row |= {f"{side}_px": round(value, 2) for side, value in asdict(hit.box).items()}
    if size:
        row |= {f"{side}_um": round(at, 3) for side, at in asdict(size.box_um(hit.box)).items()}
    row |= {"offset_x_px": slide.info.offset_x, "offset_y_px": slide.info.offset_y}
    return row | {name: hit.says(name) for name in ("grounder", "model")}


def _mm2(area_px: float | None, outcome: Outcome) -> float | None:
    info = outcome.info
    if area_px is None or not info or not info.mpp_x or not info.mpp_y:
        return None
    return area_px * info.mpp_x * info.mpp_y / 1e6


def _column_name(measurement: str) -> str:
    return re.sub(r"\W+", "_", measurement.replace("µ", "u").replace("^", "").lower()).strip("_")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}"
    return spreadsheet_safe(value) if isinstance(value, str) else value
