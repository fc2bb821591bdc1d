"""`slidequery graph`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from plugin_server.cli.ask import Normalisation, OwnNuclei
from plugin_server.cli.console import progress, say
from plugin_server.cli.one_slide import Outputs, SlideArgument, Where, with_option_groups
from plugin_server.errors import RequestError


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
) -> None:
    """Export the cell graph (centroids, features, edges) for PyTorch Geometric or DGL."""
    from plugin_server.annotations.own_nuclei import read_own_nuclei
    from plugin_server.ask.cell_graph import GraphRequest, write_graph
    from plugin_server.client.base import target_of
    from plugin_server.core.jobs import Job
    from plugin_server.core.settings import load_settings
    from plugin_server.engine import Engine

    if where.server:
        raise RequestError("A graph is built where the slide is. Run this without --server.")
    Outputs(output).check(slide, where, nuclei)
    request = GraphRequest(
        **target_of(slide, where.options()),
        features=features,
        neighbours=neighbours,
        reach_um=reach_um,
        normalisation=normalisation or "",
        nuclei=read_own_nuclei(nuclei) if nuclei else None,
    )
    with (
        closing(Engine(load_settings())) as engine,
        progress() as show,
        engine.study(request, Job(show, trusted=True)) as study,
    ):
        made = write_graph(study, request, output)
    count, width = made.features.shape
    say(
        *study.notes.texts(),
        f"Wrote {output}: {count:,} nuclei, {width} features each, "
        f"{made.edge_index.shape[1]:,} edges.",
    )
