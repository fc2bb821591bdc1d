"""What the benchmarks of a whole server share: starting one, and watching its memory."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil

COMMAND = [sys.executable, "-m", "plugin_server"]


@contextmanager
def serving(root, cache, **variables):
    """Run `slidequery serve` on loopback. Gives its gRPC address and its process."""
    environment = {**os.environ, "SLIDEQUERY_CACHE": str(cache), **variables}
    command = [*COMMAND, "serve", "--port", "0", "--root", root]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        address = next(line for line in server.stderr if line.startswith("gRPC")).split()[-1]
        threading.Thread(target=server.stderr.read, daemon=True).start()
        try:
            yield address, psutil.Process(server.pid)
        finally:
            server.terminate()


def summed(process, measure):
    """Over a process and all its descendants."""
    total = 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error):
            total += measure(member)
    return total


def resident_gb(process):
    return summed(process, lambda member: member.memory_info().rss) / 1e9


@contextmanager
def peak_memory(own=True):
    """Gives a list of one item: the peak resident GB of the descendants, and of our `own`."""
    peak, done = [0.0], threading.Event()

    def watch():
        while not done.wait(0.25):
            counted = [psutil.Process()] if own else psutil.Process().children()
            with suppress(psutil.Error):
                peak[0] = max(peak[0], sum(map(resident_gb, counted)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def timed(call, *arguments, **options):
    """The seconds that a call takes."""
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start
