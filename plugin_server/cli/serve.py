"""`slidequery serve`."""

import signal
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from plugin_server.cli.console import say
from plugin_server.errors import NotFoundError
from plugin_server.rpc.addresses import GRPC_PORT

_DRAIN_S = 30


def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For gRPC.")] = GRPC_PORT,
    root: Annotated[
        list[Path] | None,
        typer.Option(help="A folder whose slides clients may open. Default: the current one."),
    ] = None,
) -> None:
    """Run the server, which keeps models warm for QuPath, scripts and --server."""
    from plugin_server.engine import Engine
    from plugin_server.rpc.grpc_server import GrpcServer
    from plugin_server.settings import load_settings

    roots = root or [Path.cwd()]
    for folder in roots:
        if not folder.is_dir():
            raise NotFoundError(f"There is no folder {folder}. Give --root a folder of slides.")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with ExitStack() as stack:
        engine = stack.enter_context(closing(Engine(load_settings(), roots)))
        server = GrpcServer(engine, host, port)
        stack.callback(server.stop, _DRAIN_S)
        engine.pool.start()
        say(f"Serving slides under {', '.join(map(str, engine.roots))}")
        say(f"gRPC on {server.address}")
        while not stopping.wait(0.5):
            pass
        say(f"Stopping; running requests have {_DRAIN_S} s to finish.")
