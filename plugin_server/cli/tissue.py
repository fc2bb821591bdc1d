"""`slidequery tissue`."""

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
    from plugin_server.api.tissue import TissueSummary


@with_option_groups
def tissue(
    slide: SlideArgument,
    where: Where,
    outputs: Outputs,
    quality: Annotated[
        bool, typer.Option("--quality", help="Also outline what is blurred, faded or under ink.")
    ] = False,
) -> None:
    """Outline epithelium, stroma, muscle, necrosis and eight more classes, or those you taught.

    Without -o, GeoJSON goes to standard output.
    """
    outputs.check(slide, where)
    with where.connect() as client:
        with progress() as show:
            result = client.tissue(slide, quality=quality, **where.options() | {"on_event": show})
        lines = report(result.summary)
        say(*lines)
        if not (outputs.output or outputs.project):
            print_json(result.geojson())
        outputs.deliver(result, client, slide, where, "\n".join(lines))


def report(summary: "TissueSummary") -> list[str]:
    """The area of each class, largest first, and the notes."""
    from plugin_server.core.classes import Role, class_named

    total, artefacts = (
        summary.tissue_mm2,
        [it for it in summary.areas_mm2 if class_named(it).role is Role.IGNORE],
    )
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
