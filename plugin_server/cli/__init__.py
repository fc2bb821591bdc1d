"""The `slidequery` command. Its modules import what is heavy only when a command runs."""

import ctypes
import os
import sys

from plugin_server.cli.app import app
from plugin_server.cli.console import say
from plugin_server.errors import SlideQueryError, library_errors

_M_ARENA_MAX = -8


def _share_freed_memory_among_threads() -> None:
    """glibc keeps a heap for each thread, which nearly triples the memory of a busy server."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


def main() -> None:
    """Run a command. A failure is one line on standard error; SLIDEQUERY_DEBUG=1 shows more."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Our matrices are small, and NumPy's own threads would only take cores from the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _share_freed_memory_among_threads()
    try:
        with library_errors():
            app()
    except Exception as error:
        if os.environ.get("SLIDEQUERY_DEBUG"):
            raise
        if isinstance(error, SlideQueryError):
            message = error.worded()
        else:
            message = (
                f"Unexpected {type(error).__name__}: {error}. "
                "Please report it, with the output under SLIDEQUERY_DEBUG=1."
            )
        say(f"Error: {' '.join(message.splitlines())}")
        sys.exit(1)
