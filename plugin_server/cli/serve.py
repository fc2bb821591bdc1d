"""`slidequery serve`."""

import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from plugin_server.cli.console import say
from plugin_server.core.addresses import GRPC_PORT
from plugin_server.errors import NotFoundError

_DRAIN_S = 30


def serve(
    host: Annotated[
        str, typer.Option(help="Any but loopback needs a token and TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For gRPC.")] = GRPC_PORT,
    http_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="For QuPath (Connect). Default: the next after --port."
        ),
    ] = None,
    root: Annotated[
        list[Path] | None,
        typer.Option(help="A folder whose slides clients may open. Default: the current one."),
    ] = None,
) -> None:
    """Run the server, which keeps models warm for QuPath, scripts and --server."""
    from plugin_server.core.settings import load_settings
    from plugin_server.rpc.connect_server import ConnectServer
    from plugin_server.rpc.grpc_server import GrpcServer
    from plugin_server.rpc.monitoring import log_as_json
    from plugin_server.scans.engine import ScanEngine

    roots = root or [Path.cwd()]
    for folder in roots:
        if not folder.is_dir():
            raise NotFoundError(f"There is no folder {folder}. Give --root a folder of slides.")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with closing(ScanEngine(load_settings(), roots)) as engine, ExitStack() as draining:
        log_as_json()
        # Both ports drain at once, and the engine closes after them.
        threads = draining.enter_context(ThreadPoolExecutor(2))
        grpc = GrpcServer(engine, host, port)
        draining.callback(threads.submit, grpc.stop, _DRAIN_S)
        http = ConnectServer(engine, host, port and port + 1 if http_port is None else http_port)
        draining.callback(threads.submit, http.stop, _DRAIN_S)
        engine.warm_up()
        gc.freeze()  # or each large result has the collector walk through every library again
        say(f"Serving slides under {', '.join(map(str, engine.roots))}")
        say(f"gRPC on {grpc.address}", f"QuPath connects to {http.url}")
        while not stopping.wait(0.2):
            pass
        say(f"Stopping; running requests have {_DRAIN_S} s to finish.")
