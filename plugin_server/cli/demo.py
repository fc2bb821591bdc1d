"""`slidequery demo`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plugin_server.assets import DEMO_SLIDE
from plugin_server.cli.ask import Vlm
from plugin_server.cli.console import progress, say
from plugin_server.cli.find import report as find_report
from plugin_server.cli.one_slide import Overwrite
from plugin_server.cli.tissue import report as tissue_report
from plugin_server.core.outputs import check_outputs, output_file

if TYPE_CHECKING:
    from plugin_server.api.results import Result, Summary

_FILES = "tissue.geojson", "tissue.png", "find.geojson", "preview.png", "ask.geojson"
_EXPRESSION = "epithelium"
_MEASURED_QUESTION = "What is in this region?"
_MODEL_QUESTION = "What kind of tissue is this?"


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", help="A folder.")] = Path("demo-output"),
    vlm: Vlm = "none",
    overwrite: Overwrite = False,
) -> None:
    """Start a server, map the tissue of a bundled slide, outline a class, and ask about it.

    Nothing is downloaded. With --vlm smolvlm (about 500 MB), a model answers through Path-RAG.
    """
    from plugin_server.client import connect
    from plugin_server.core.settings import load_settings
    from plugin_server.rpc.grpc_server import GrpcServer
    from plugin_server.scans.engine import ScanEngine

    check_outputs(*(output / name for name in _FILES), overwrite=overwrite)
    own = {"other_models": vlm or "", "tls_cert": None, "tls_key": None}
    with ExitStack() as stack:
        engine = ScanEngine(load_settings().model_copy(update=own), [DEMO_SLIDE.parent])
        server = GrpcServer(stack.enter_context(closing(engine)), "127.0.0.1", 0)
        stack.callback(server.stop)
        client = stack.enter_context(connect(server.address))
        say(f"gRPC on {server.address}; the slide is {DEMO_SLIDE.name} (skin, H&E).")

        def keep(result: "Result[Summary]", lines: list[str], name: str, picture: str) -> None:
            say(*lines, "")
            result.save(output / name)
            with output_file(output / picture) as file:
                caption = "\n".join(lines)
                client.preview(DEMO_SLIDE, result.features, caption=caption).save(file, "PNG")

        with progress() as show:
            mapped = client.tissue(DEMO_SLIDE, on_event=show)
        keep(mapped, tissue_report(mapped.summary), "tissue.geojson", "tissue.png")

        with progress() as show:
            found = client.find(
                DEMO_SLIDE, _EXPRESSION, grounder="cells", shape="outline", on_event=show
            )
        keep(found, find_report(found.summary), "find.geojson", "preview.png")

        question = _MEASURED_QUESTION if vlm == "none" else _MODEL_QUESTION
        say(f"Of the best region: {question}")
        with progress() as show:
            asked = client.ask(DEMO_SLIDE, question, vlm=vlm, roi=found.features[:1], on_event=show)
        say(asked.summary.answer)
        asked.save(output / "ask.geojson")
    say("", f"Wrote three GeoJSON files, tissue.png and preview.png in {output}.")
    say(f"To see them in QuPath, open {DEMO_SLIDE} and drop a .geojson file on it.")
