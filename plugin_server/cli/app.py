"""The list of commands."""

from typing import Annotated

import typer

from plugin_server.cli.ask import ask
from plugin_server.cli.demo import demo
from plugin_server.cli.doctor import doctor
from plugin_server.cli.eval_answers import answers
from plugin_server.cli.export import export
from plugin_server.cli.find import find
from plugin_server.cli.graph import graph
from plugin_server.cli.measure import measure
from plugin_server.cli.nuclei import index, nuclei
from plugin_server.cli.qupath import qupath
from plugin_server.cli.read import read
from plugin_server.cli.scan import scan
from plugin_server.cli.serve import serve
from plugin_server.cli.teach import embed, teach
from plugin_server.cli.tissue import tissue
from plugin_server.cli.train import grounding, train

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_ON_ONE_SLIDE = tissue, find, ask, measure, teach, nuclei, graph, embed, index
for command in (demo, *_ON_ONE_SLIDE, read, scan, export, serve, train, doctor):
    # Two of them take stray words in, so as to say that a text needs quotes.
    app.command(context_settings={"allow_extra_args": command in (find, ask)})(command)
_eval = typer.Typer(help="Score grounding or answers on labelled data.", no_args_is_help=True)
_eval.command()(grounding)
_eval.command()(answers)
app.add_typer(_eval, name="eval")
app.add_typer(qupath, name="qupath")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("slidequery"))
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find regions and answer questions on whole-slide images, as QuPath annotations.

    For research use, not diagnosis.
    """
