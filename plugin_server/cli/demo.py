"""`slidequery demo`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from plugin_server.assets import DEMO_SLIDE
from plugin_server.cli.ask import Vlm
from plugin_server.cli.console import progress, say
from plugin_server.cli.find import report
from plugin_server.core.files import replacing

_EXPRESSION = "sheets of epithelial cells"
_QUESTION = "What kind of tissue is this?"


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", help="A folder.")] = Path("demo-output"),
    vlm: Vlm = "smolvlm",
) -> None:
    """Start a server, find regions on a bundled slide, and ask about the best one.

    The first run downloads SmolVLM-256M (about 500 MB); --vlm none does without it.
    """
    from plugin_server.client import connect
    from plugin_server.core.settings import load_settings
    from plugin_server.rpc.grpc_server import GrpcServer
    from plugin_server.scans.engine import ScanEngine

    own = {"other_models": vlm or "", "tls_cert": None, "tls_key": None}
    with ExitStack() as stack:
        engine = ScanEngine(load_settings().model_copy(update=own), [DEMO_SLIDE.parent])
        server = GrpcServer(stack.enter_context(closing(engine)), "127.0.0.1", 0)
        stack.callback(server.stop)
        client = stack.enter_context(connect(server.address))
        say(f"gRPC on {server.address}; the slide is {DEMO_SLIDE.name} (skin, H&E).")

        with progress() as show:
            found = client.find(DEMO_SLIDE, _EXPRESSION, grounder="cells", on_event=show)
        lines = report(found.summary)
        say(*lines)
        found.save(output / "find.geojson")
        with replacing(output / "preview.png") as file:
            client.preview(DEMO_SLIDE, found.features, caption="\n".join(lines)).save(file, "PNG")

        say("", f"Of the best region: {_QUESTION}")
        with progress() as show:
            asked = client.ask(
                DEMO_SLIDE, _QUESTION, vlm=vlm, roi=found.features[:1], on_event=show
            )
        say(asked.summary.answer)
        asked.save(output / "ask.geojson")
    say("", f"Wrote find.geojson, ask.geojson and preview.png in {output}.")
    say(f"To see them in QuPath, open {DEMO_SLIDE} and drop a .geojson file on it.")
