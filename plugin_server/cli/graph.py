"""`slidequery graph`."""

from pathlib import Path
from typing import Annotated

import typer

from plugin_server.cli.ask import Normalisation, OwnNuclei
from plugin_server.cli.console import progress, say
from plugin_server.cli.one_slide import Outputs, Overwrite, SlideArgument, Where, with_option_groups


@with_option_groups
def graph(
    slide: SlideArgument,
    where: Where,
    output: Annotated[Path, typer.Option("-o", "--output", help="The .npz file to write.")],
    features: Annotated[
        str, typer.Option(help="detector, resnet34, none, or another ResNet's id or folder.")
    ] = "detector",
    neighbours: Annotated[int, typer.Option(help="Edges from each nucleus, at most.")] = 5,
    reach_um: Annotated[float, typer.Option(help="The longest edge (50 px at 0.5 µm/px).")] = 25,
    nuclei: OwnNuclei = None,
    normalisation: Normalisation = None,
    overwrite: Overwrite = False,
) -> None:
    """Export the cell graph (centroids, features, edges) for PyTorch Geometric or DGL."""
    Outputs(output, overwrite=overwrite).check(slide, where, nuclei)
    with where.connect() as client, progress() as show:
        made = client.graph(
            slide,
            output,
            features=features,
            neighbours=neighbours,
            reach_um=reach_um,
            nuclei=nuclei,
            normalisation=normalisation,
            **where.options() | {"on_event": show},
        )
    say(
        *made.notes,
        f"Wrote {output}: {made.nuclei:,} nuclei, {made.features} features each, "
        f"{made.edges:,} edges.",
    )
