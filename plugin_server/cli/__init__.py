"""The `slidequery` command. Its modules import what is heavy only when a command runs."""

import ctypes
import gc
import os
import sys

from plugin_server.cli.app import app
from plugin_server.cli.console import say
from plugin_server.errors import SlideQueryError, library_errors

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def _reuse_freed_memory() -> None:
    """glibc keeps a heap for each thread, which nearly triples the memory of a busy server.

    It also hands each tile's buffers back to the system, only to fault them in again.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 96 << 20)


def main() -> None:
    """Run a command. A failure is one line on standard error; SLIDEQUERY_DEBUG=1 shows more."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Our matrices are small, and NumPy's own threads would only take cores from the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _reuse_freed_memory()
    gc.set_threshold(50_000)  # Imports and results make many objects, and hardly any cycles.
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
    finally:
        gc.freeze()  # or Python would search all its objects for cycles, only to exit
