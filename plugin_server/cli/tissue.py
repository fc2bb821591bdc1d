"""`slidequery tissue`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plugin_server.cli.console import progress, say
from plugin_server.cli.one_slide import (
    Outputs,
    SlideArgument,
    Where,
    print_json,
    with_option_groups,
)

if TYPE_CHECKING:
    from collections.abc import Sequence

    from plugin_server.api.features import Feature
    from plugin_server.api.tissue import TissueSummary
    from plugin_server.client.base import Options


@with_option_groups
def tissue(
    slide: SlideArgument,
    where: Where,
    outputs: Outputs,
    quality: Annotated[
        bool, typer.Option("--quality", help="Also outline what is blurred, faded or under ink.")
    ] = False,
    tiles: Annotated[
        bool,
        typer.Option(
            "--tiles",
            help="Give a published classifier's tile probabilities instead. -o also takes .csv.",
        ),
    ] = False,
) -> None:
    """Outline epithelium, stroma, muscle, necrosis and eight more classes, or those you taught.

    Without -o, GeoJSON goes to standard output.
    """
    outputs.check(slide, where, endings=[".csv"] * tiles)
    with where.connect() as client:
        with progress() as show:
            options: Options = {**where.options(), "on_event": show}
            result = client.tissue(slide, quality=quality, tiles=tiles, **options)
        counted = [f"{len(result.features):,} tiles.", *result.summary.notes]
        lines = counted if tiles else report(result.summary)
        say(*lines)
        if not (outputs.output or outputs.project):
            print_json(result.geojson())
        if outputs.output and outputs.output.suffix.lower() == ".csv":
            _write_tiles(result.features, outputs.output)
            outputs = replace(outputs, output=None)
        outputs.deliver(result, client, slide, where, "\n".join(lines))


def _write_tiles(tiles: "Sequence[Feature]", path: Path) -> None:
    """In the columns of WSInfer's own table."""
    from plugin_server.runs.export.writing import OutputTable

    columns: dict[str, type] = dict.fromkeys(("minx", "miny", "width", "height"), int)
    rows = []
    for tile in tiles:
        (left, top), _, (right, bottom), *_ = tile["geometry"]["coordinates"][0]
        place = zip(columns, (left, top, right - left, bottom - top), strict=True)
        rows.append(dict(place) | tile["properties"]["measurements"])
    measured = tiles[0]["properties"]["measurements"] if tiles else ()
    OutputTable(columns | dict.fromkeys(measured, float), rows).write_csv(path)
    say(f"Wrote {path}")


def report(summary: "TissueSummary") -> list[str]:
    """The area of each class, largest first, and the notes."""
    total, artefacts = summary.tissue_mm2, summary.not_tissue
    found = sorted(summary.areas_mm2.items(), key=lambda pair: (-pair[1], pair[0]))
    parts = [
        f"{name} {mm2:.3g} mm2 ({mm2 / total:.0%})"
        for name, mm2 in found
        if mm2 and name not in artefacts
    ]
    areas = f": {', '.join(parts)}" if parts else ""
    others = [
        f"{name}, which is not tissue: {mm2:.3g} mm2."
        for name, mm2 in found
        if mm2 and name in artefacts
    ]
    return [f"{total:.3g} mm2 of tissue{areas}.", *others, *summary.notes]
