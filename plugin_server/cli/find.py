"""`slidequery find`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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

if TYPE_CHECKING:
    from plugin_server.api.find import FindSummary


class Grounder(StrEnum):
    CELLS = "cells"
    PKNET = "pknet"


@with_option_groups
def find(
    context: typer.Context,
    slide: SlideArgument,
    expression: Annotated[str, typer.Argument(help='What to find: "dense lymphocytes".')],
    where: Where,
    outputs: Outputs,
    top: Annotated[int | None, typer.Option(help="Keep only the best N.", metavar="N")] = None,
    grounder: Annotated[Grounder | None, typer.Option(help="Measured cells, or PKNet.")] = None,
    weights: Annotated[Path | None, typer.Option(help="PKNet weights to use.")] = None,
    all_tiles: Annotated[
        bool, typer.Option("--all-tiles", help="Show PKNet all tissue, not a shortlist.")
    ] = False,
) -> None:
    """Box the regions that match a description. Without -o, GeoJSON goes to standard output."""
    check_quoted(expression, context.args)
    outputs.check(slide, where)
    choice: Any = grounder and grounder.value
    with where.connect() as client:
        with progress() as show:
            options = where.options()
            options["on_event"] = show
            result = client.find(
                slide,
                expression,
                top=top,
                grounder=choice,
                weights=weights,
                all_tiles=all_tiles,
                **options,
            )
        lines = report(result.summary)
        say(*lines)
        if not (outputs.output or outputs.project):
            print_json(result.geojson())
        outputs.deliver(result, client, slide, where, "\n".join(lines))


def report(summary: "FindSummary") -> list[str]:
    from plugin_server.api.find import caveats

    count = {0: "Nothing found", 1: "1 region"}.get(summary.hits, f"{summary.hits} regions")
    return [f'{count} for "{summary.expression}" ({summary.grounder}).', *caveats(summary)]
