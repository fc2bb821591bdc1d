"""`slidequery nuclei` and `slidequery index`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from plugin_server.cli.console import progress, say
from plugin_server.cli.one_slide import Outputs, SlideArgument, Where, with_option_groups
from plugin_server.errors import SlideQueryError

if TYPE_CHECKING:
    from plugin_server.api.results import NucleiSummary

_TABLE_ENDINGS = (".parquet", ".geoparquet", ".h5ad")


@with_option_groups
def nuclei(slide: SlideArgument, where: Where, outputs: Outputs) -> None:
    """Detect, classify and count nuclei. With -o, write them as QuPath detections.

    -o NAME.parquet is GeoParquet and -o NAME.h5ad is AnnData, with each nucleus's compartment.
    """
    outputs.check(slide, where, endings=_TABLE_ENDINGS)
    is_table = outputs.output and outputs.output.suffix.lower() in _TABLE_ENDINGS
    table, outputs = (
        (outputs.output, replace(outputs, output=None)) if is_table else (None, outputs)
    )
    with where.connect() as client:
        with progress() as show:
            options = where.options() | {"on_event": show}
            if table:
                result = client.export_nuclei(slide, table, **options)
            else:
                result = client.nuclei(slide, **options)
        say(_counted(result.summary), *result.summary.notes)
        if table:
            say(f"Wrote {table}")
        outputs.deliver(result, client, slide, where, _counted(result.summary))


@with_option_groups
def index(
    slides: Annotated[list[str], typer.Argument(metavar="SLIDE...", help="Slide files.")],
    where: Where,
) -> None:
    """Index slides ahead of time, so that queries on them are quick."""
    failed = False
    with where.connect() as client:
        for slide in slides:
            try:
                with progress() as show:
                    summary = client.index(slide, **where.options() | {"on_event": show})
            except SlideQueryError as error:
                say(f"Error: {error.worded()}")
                failed = True
            else:
                tiles = f"{summary.tiles} tiles, {summary.new_tiles} new"
                say(f"{slide}: {tiles}. {_counted(summary)}", *summary.notes)
    raise typer.Exit(int(failed))


def _counted(summary: "NucleiSummary") -> str:
    by_class = ", ".join(f"{count:,} {name}" for name, count in sorted(summary.counts.items()))
    total = sum(summary.counts.values())
    return f"{total:,} nuclei in {summary.area_mm2:.2f} mm2 of tissue: {by_class}."
