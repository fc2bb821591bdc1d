"""Exporting a run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from plugin_server.core.outputs import check_outputs
from plugin_server.errors import RequestError
from plugin_server.runs.export.coco import write_coco
from plugin_server.runs.export.measurements import measurement_table
from plugin_server.runs.export.per_slide import (
    write_asap,
    write_clam,
    write_geojson,
    write_h5,
    write_stamp,
)
from plugin_server.runs.export.pooling import pooled_table
from plugin_server.runs.export.project import write_qupath
from plugin_server.runs.export.refpath import write_refpath
from plugin_server.runs.export.selection import RunPart, chosen
from plugin_server.runs.export.tables import box_table, has_no_result, slide_table
from plugin_server.runs.folder import RunFolder

Format = Literal[
    "geojson", "qupath", "csv", "parquet", "coco", "refpath", "asap", "h5", "clam", "stamp"
]
_WRITERS: dict[str, Callable[[RunPart, Path], list[str]]] = {
    "geojson": write_geojson,
    "qupath": write_qupath,
    "coco": write_coco,
    "refpath": write_refpath,
    "asap": write_asap,
    "h5": write_h5,
    "clam": write_clam,
    "stamp": write_stamp,
}
_EMBEDDINGS = ("h5", "clam", "stamp")
_TABLES = ("csv", "parquet")
_TABLE_PER = {
    "box": ("boxes", box_table),
    "slide": ("slides", slide_table),
    "region": ("measurements", measurement_table),
}
"""For what a row stands for, the file's default name and how to make the table."""
_RESULTS_OF = {"find": "boxes", "measure": "measurements", "embed": "embeddings"}
_HOW_TO_EXPORT = {
    "find": "For what was found, export any format but h5, clam or stamp, a row a box.",
    "ask": "For answers, export geojson or qupath, or a table with {per} slide.",
    "measure": "For measurements, export a table with {per} region.",
    "embed": "For embeddings, export h5, clam or stamp.",
}


def export_run(
    run: str | os.PathLike[str],
    to: Format,
    output: str | os.PathLike[str],
    *,
    queries: str | Sequence[str] = (),
    min_score: float = 0,
    per: Literal["box", "slide", "region"] = "box",
    pool: str | Sequence[str] = (),
    overwrite: bool = False,
) -> list[str]:
    """Write the results of the scan in the folder `run`, and return notes for the user.

    `queries` are the texts of those to keep (default: all), and `min_score` drops weaker hits.
    `per` says what a row of CSV or Parquet is: a hit, a slide and query, or a measured region.
    With `pool`, a row has the measurements of all that share those columns, such as "patient".
    A file that slidequery did not write is replaced only with `overwrite`.
    """
    by = [pool] if isinstance(pool, str) else pool
    per = "region" if by else per
    if by and to not in _TABLES:
        raise RequestError("Only csv and parquet have pooled rows.")
    if to not in (*_WRITERS, *_TABLES):
        raise RequestError(f"There is no format {to}. Give {', '.join([*_TABLES, *_WRITERS])}.")
    if per != "box" and (per not in _TABLE_PER or to not in _TABLES):
        raise RequestError("Rows are per box, slide or region, and only csv and parquet have them.")
    if not 0 <= min_score <= 1:
        raise RequestError(f"Scores run from 0 to 1, so {min_score} cannot be the lowest.")
    folder, path = RunFolder(Path(run).expanduser()), Path(output).expanduser()
    manifest = folder.manifest()
    texts = [queries] if isinstance(queries, str) else queries
    part = RunPart(folder, manifest, chosen(manifest, texts), min_score, overwrite)
    part, notes = _for_format(part, to, per)
    if to in (*_TABLES, "coco") and path.is_dir():
        path /= "coco.json" if to == "coco" else f"{'pooled' if by else _TABLE_PER[per][0]}.{to}"
    _refuse_inputs(part, path)
    if to in (*_TABLES, "coco"):
        check_outputs(path, overwrite=overwrite)
    notes += _gaps(part, per) + part.revision_notes()
    notes += [
        f'The boxes for "{query.text}" take no account of: {part.unused[query.id]}.'
        for query in part.expressions
        if query.id in part.unused
    ]
    if to in _WRITERS:
        return notes + _WRITERS[to](part, path)
    table = pooled_table(part, by) if by else _TABLE_PER[per][1](part)
    (table.write_csv if to == "csv" else table.write_parquet)(path)
    return notes


def _for_format(part: RunPart, to: str, per: str) -> tuple[RunPart, list[str]]:
    """`part` without what the format cannot hold, and notes on that."""
    kinds = ["find", "ask", "measure"] if to in ("geojson", "qupath") else ["find"]
    kinds = ["embed"] if to in _EMBEDDINGS else ["measure"] if per == "region" else kinds
    queries = [query for query in part.queries if query.kind in kinds or per == "slide"]
    if not queries:
        has = {query.kind for query in part.queries}
        advice = " ".join(text for kind, text in _HOW_TO_EXPORT.items() if kind in has)
        subject = "Questions" if has == {"ask"} else "These queries"
        raise RequestError(f"{subject} have no {_RESULTS_OF[kinds[0]]} to export.", remedy=advice)
    part, notes = replace(part, queries=queries), []
    if to in ("qupath", "refpath"):  # these two need the slides themselves
        slides = part.manifest.slides
        notes = [
            f"{entry.name} is left out: its file is gone." for entry in slides if entry.replaced
        ]
        present = [entry for entry in slides if not entry.replaced]
        part = replace(part, manifest=part.manifest.model_copy(update={"slides": present}))
    return part, notes


def _refuse_inputs(part: RunPart, path: Path) -> None:
    slides, real = part.manifest.slides, path.resolve()
    inputs = {name for entry in slides for name in (entry.path, entry.source) if name}
    # Writing into the project that was scanned is what its owner most likely wants.
    is_input = path.suffix.lower() != ".qpproj" and any(
        real == Path(name).resolve() for name in inputs if path.is_file()
    )
    if is_input or part.folder.owns(real):
        raise RequestError(f"{path} belongs to the run or to its input. Choose another name.")


def _gaps(part: RunPart, per: str) -> list[str]:
    """An export that lacks slides must say so: it would pass for slides with nothing on them."""
    failed = waiting = unsure = done = 0
    for _, outcome in part.folder.outcomes(part.manifest):
        results = [outcome.queries.get(query.id) for query in part.queries]
        done += any(map(outcome.is_done, part.queries))
        failed += any(result and result.status == "failed" for result in results)
        waiting += None in results
        unsure += any(result and has_no_result(result) for result in results)
    if not done and per == "box":
        raise RequestError(
            f"No slide in {part.folder.path} has a result to export. See its summary.csv "
            "for the causes, and run the scan again."
        )
    total = len(part.manifest.slides)
    gaps = {"failed; summary.csv says why": failed, "are not yet scanned": waiting}
    gaps["have a search that found nothing, but proves no absence"] = unsure
    return [f"Results are missing: {n} of {total} slides {why}." for why, n in gaps.items() if n]
