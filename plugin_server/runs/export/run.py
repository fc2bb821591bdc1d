"""Exporting a run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from plugin_server.errors import RequestError
from plugin_server.runs.export.coco import write_coco
from plugin_server.runs.export.per_slide import write_asap, write_geojson
from plugin_server.runs.export.project import write_qupath
from plugin_server.runs.export.refpath import write_refpath
from plugin_server.runs.export.selection import Selection, chosen
from plugin_server.runs.export.tables import box_table, slide_table
from plugin_server.runs.folder import RunFolder

Format = Literal["geojson", "qupath", "csv", "parquet", "coco", "refpath", "asap"]
_WRITERS: dict[str, Callable[[Selection, Path], list[str]]] = {
    "geojson": write_geojson,
    "qupath": write_qupath,
    "coco": write_coco,
    "refpath": write_refpath,
    "asap": write_asap,
}
_TABLES = ("csv", "parquet")


def export_run(
    run: str | os.PathLike[str],
    to: Format,
    output: str | os.PathLike[str],
    *,
    queries: str | Sequence[str] = (),
    min_score: float = 0,
    per: Literal["box", "slide"] = "box",
) -> list[str]:
    """Write the results of the scan in the folder `run`, and return notes for the user.

    `queries` are the texts of those to keep (default: all), and `min_score` drops weaker boxes.
    `per` says what a row of CSV or Parquet stands for.
    """
    if to not in (*_WRITERS, *_TABLES):
        raise RequestError(f"There is no format {to}. Give {', '.join([*_TABLES, *_WRITERS])}.")
    if per != "box" and (per != "slide" or to not in _TABLES):
        raise RequestError("Rows are per box or per slide, and only csv and parquet have them.")
    if not 0 <= min_score <= 1:
        raise RequestError(f"Scores run from 0 to 1, so {min_score} cannot be the lowest.")
    folder, path = RunFolder(Path(run).expanduser()), Path(output).expanduser()
    manifest = folder.manifest()
    texts = [queries] if isinstance(queries, str) else queries
    selection = Selection(folder, manifest, chosen(manifest, texts), min_score)
    if to not in ("geojson", "qupath") and per == "box":
        selection = _boxes_only(selection)
    if to in (*_TABLES, "coco") and path.is_dir():
        path /= "coco.json" if to == "coco" else f"{'boxes' if per == 'box' else 'slides'}.{to}"
    _refuse_inputs(selection, path)
    notes = _gaps(selection, per)
    notes += [
        f'The boxes for "{query.text}" take no account of: {selection.unused[query.id]}.'
        for query in selection.expressions
        if query.id in selection.unused
    ]
    if to in _WRITERS:
        return notes + _WRITERS[to](selection, path)
    table = box_table(selection) if per == "box" else slide_table(selection)
    (table.write_csv if to == "csv" else table.write_parquet)(path)
    return notes


def _boxes_only(selection: Selection) -> Selection:
    if not selection.expressions:
        raise RequestError(
            "Questions have no boxes to export. For their answers, export csv or parquet with "
            "--per slide, or geojson or qupath."
        )
    return replace(selection, queries=selection.expressions)


def _refuse_inputs(selection: Selection, path: Path) -> None:
    slides, real = selection.manifest.slides, path.resolve()
    inputs = {name for entry in slides for name in (entry.path, entry.source) if name}
    # Writing into the project that was scanned is what its owner most likely wants.
    is_input = path.suffix.lower() != ".qpproj" and any(
        real == Path(name).resolve() for name in inputs if path.is_file()
    )
    if is_input or selection.folder.owns(real):
        raise RequestError(f"{path} belongs to the run or to its input. Choose another name.")


def _gaps(selection: Selection, per: str) -> list[str]:
    """An export that lacks slides must say so: it would pass for slides with nothing on them."""
    failed = waiting = done = 0
    for _, outcome in selection.folder.outcomes(selection.manifest):
        results = [outcome.queries.get(query.id) for query in selection.queries]
        done += any(map(outcome.is_done, selection.queries))
        failed += any(result and result.status == "failed" for result in results)
        waiting += None in results
    if not done and per == "box":
        raise RequestError(
            f"No slide in {selection.folder.path} has a result to export. See its summary.csv "
            "for the causes, and run the scan again."
        )
    total = len(selection.manifest.slides)
    gaps = {"failed; summary.csv says why": failed, "are not yet scanned": waiting}
    return [f"Results are missing: {n} of {total} slides {why}." for why, n in gaps.items() if n]
