"""`slidequery find`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plugin_server.cli.console import progress, say
from plugin_server.cli.one_slide import (
    Outputs,
    SlideArgument,
    Where,
    check_quoted,
    print_json,
    with_option_groups,
)
from plugin_server.operations.find.grounders import NAMES

if TYPE_CHECKING:
    from plugin_server.api.find import FindSummary


Grounder = StrEnum("Grounder", {name.upper(): name for name in NAMES})  # type: ignore[misc]


class Shape(StrEnum):
    BOX = "box"
    OUTLINE = "outline"


@with_option_groups
def find(
    context: typer.Context,
    slide: SlideArgument,
    where: Where,
    outputs: Outputs,
    expression: Annotated[
        str, typer.Argument(help='What to find: "dense lymphocytes".', show_default=False)
    ] = "",
    shape: Annotated[Shape, typer.Option(help="Rectangles, or a polygon a structure.")] = Shape.BOX,
    min_score: Annotated[
        float | None, typer.Option(help="Leave out what scores less, from 0 to 1.", metavar="S")
    ] = None,
    like: Annotated[
        Path | None, typer.Option(help="Find more of the regions in this GeoJSON file.")
    ] = None,
    nuclei: Annotated[
        Path | None, typer.Option(help="Search the nuclei in this QuPath GeoJSON file.")
    ] = None,
    top: Annotated[int | None, typer.Option(help="Keep only the best N.", metavar="N")] = None,
    grounder: Annotated[
        Grounder | None,
        typer.Option(
            help="cells measures nuclei and tissue, and pknet finds by looks. By default, the "
            "words decide."
        ),
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="PKNet weights to use.")] = None,
    all_tiles: Annotated[
        bool, typer.Option("--all-tiles", help="Show PKNet all tissue, not a shortlist.")
    ] = False,
) -> None:
    """Find the regions that match a description. Without -o, GeoJSON goes to standard output."""
    check_quoted(expression, context.args)
    for other_input in {nuclei, like} - {None} or {None}:
        outputs.check(slide, where, other_input)
    with where.connect() as client:
        with progress() as show:
            options = where.options()
            options["on_event"] = show
            result = client.find(
                slide,
                expression,
                top=top,
                grounder=grounder.value if grounder else None,
                weights=weights,
                all_tiles=all_tiles,
                shape=shape.value,
                min_score=min_score,
                like=like,
                nuclei=nuclei,
                **options,
            )
        lines = report(result.summary)
        say(*lines)
        if not (outputs.output or outputs.project):
            print_json(result.geojson())
        outputs.deliver(result, client, slide, where, "\n".join(lines))


def report(summary: "FindSummary") -> list[str]:
    """The lines that tell the user what was found and what limits it."""
    from plugin_server.api.find import caveats

    none = "No result" if summary.is_inconclusive else "Nothing found"
    count = {0: none, 1: "1 region"}.get(summary.hits, f"{summary.hits} regions")
    query = f'"{summary.expression}"' if summary.expression else "the examples"
    return [f"{count} for {query} ({summary.grounder}).", *caveats(summary)]
