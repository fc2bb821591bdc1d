"""`slidequery scan`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plugin_server.cli.console import progress, say
from plugin_server.cli.find import Grounder

if TYPE_CHECKING:
    from plugin_server.api.scans import ScanSummary

_FAILURES_SHOWN = 10


def _option(*flags: str, text: str, panel: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel=panel)


def scan(
    slides: Annotated[
        str,
        typer.Argument(
            metavar="INPUT", help="A folder, a glob in quotes, a slide list or a QuPath project."
        ),
    ],
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="RUN_DIR", help="The folder for the results.")
    ],
    find: Annotated[
        list[str] | None, typer.Option(metavar="EXPRESSION", help="What to box. Repeat for more.")
    ] = None,
    ask: Annotated[
        list[str] | None, typer.Option(metavar="QUESTION", help="What to ask. Repeat for more.")
    ] = None,
    queries: Annotated[Path | None, typer.Option(help="A list of further queries.")] = None,
    top: Annotated[
        int | None, _option(text="Keep the best N boxes a slide.", panel="Settings", metavar="N")
    ] = None,
    grounder: Annotated[
        Grounder | None, _option(text="Measured cells, or PKNet.", panel="Settings")
    ] = None,
    weights: Annotated[Path | None, _option(text="PKNet weights to use.", panel="Settings")] = None,
    all_tiles: Annotated[
        bool, _option("--all-tiles", text="Show PKNet all tissue.", panel="Settings")
    ] = False,
    vlm: Annotated[
        str | None, _option(text="Answers questions.", panel="Settings", metavar="NAME|URL|none")
    ] = None,
    mpp: Annotated[
        float | None, _option(text="µm per pixel of slides that state none.", panel="Settings")
    ] = None,
    assume_he: Annotated[
        bool, _option("--assume-he", text="Scan slides that do not look H&E.", panel="Settings")
    ] = False,
    ray: Annotated[
        str | None, _option(text="Work on this Ray cluster.", panel="Where", metavar="ADDRESS")
    ] = None,
    shard: Annotated[
        str | None, _option(text="Do part I of N of the slides.", panel="Where", metavar="I/N")
    ] = None,
    server: Annotated[
        str | None,
        _option(text="Scan on this server; -o names the run.", panel="Where", metavar="HOST:PORT"),
    ] = None,
) -> None:
    """Run queries over many slides. The same command resumes, and does only what is new."""
    from plugin_server.client import connect

    if server is None:  # how a job scheduler asks a task to stop
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    choice: Any = grounder and grounder.value
    with connect(server) as client:
        try:
            with progress() as show:
                summary = client.scan(
                    slides,
                    output,
                    find=find or (),
                    ask=ask or (),
                    queries=queries,
                    top=top,
                    grounder=choice,
                    weights=weights,
                    all_tiles=all_tiles,
                    vlm=vlm,
                    mpp=mpp,
                    assume_he=assume_he,
                    shard=shard,
                    ray=ray,
                    on_event=show,
                )
        except KeyboardInterrupt:
            say("Stopped. The same command resumes the scan.")
            raise typer.Exit(130) from None
    say(*report(summary, on_server=server is not None))
    raise typer.Exit(int(summary.done < summary.slides))


def report(summary: "ScanSummary", on_server: bool) -> list[str]:
    lines = list(summary.notes)
    lines += [f"Failed: {one.slide}: {one.cause}" for one in summary.failures[:_FAILURES_SHOWN]]
    if summary.failed > _FAILURES_SHOWN:
        lines.append(f"{summary.failed - _FAILURES_SHOWN} more failures are in summary.csv.")
    earlier = f" ({summary.reused} in an earlier scan)" if summary.reused else ""
    lines.append(
        f"{summary.done} of {summary.slides} slides done{earlier}, {summary.failed} failed."
    )
    if summary.state == "stopped":
        lines.append("The scan was cancelled. The same command resumes it.")
    files = f"{Path(summary.run, 'summary.csv')} and {Path(summary.run, 'report.html')}"
    where = " in the server's folder of runs" if on_server else ""
    return [*lines, f"Wrote {files}{where}"]
