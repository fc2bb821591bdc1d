"""`slidequery doctor`."""

from typing import Annotated

import typer

from plugin_server.cli.console import printable


def doctor(
    server: Annotated[
        str | None, typer.Option(help="Check this server too.", metavar="HOST:PORT")
    ] = None,
    tissue_model: Annotated[
        str | None,
        typer.Option(help="Try this published model too, downloading it.", metavar="NAME|PATH"),
    ] = None,
) -> None:
    """Check settings, readers, devices, models, QuPath and a server, and say how to fix each."""
    from plugin_server.cli.checkup import check_up

    failed = False
    for finding in check_up(server, tissue_model):
        print(printable(f"{finding.state:<5} {finding.part:<9} {finding.text}"), flush=True)
        failed |= finding.state == "FAIL"
    raise typer.Exit(int(failed))
