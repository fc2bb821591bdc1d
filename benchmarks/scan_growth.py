"""Time and memory of `slidequery scan` on 20 to 200 new slides, and of a query during a scan."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from scan_cohort import crops, write_cohort, write_slide
from serving import COMMAND, resident_gb, serving, timed

import plugin_server

COUNTS = (20, 100, 200)
QUERIES = ["stromal cells", "epithelial nests", "dense lymphocytes"]
ASKED = 25


def scan_cost(folder: Path, count: int) -> tuple[float, float, float]:
    """Core-seconds, and the peak MB of the command alone and with its workers."""
    write_cohort(folder / "slides", count, side=256)
    flags = [word for query in QUERIES for word in ("--find", query)]
    command = [*COMMAND, "scan", folder / "slides", "-o", folder / "run", *flags]
    environment = os.environ | {"SLIDEQUERY_CACHE": str(folder / "cache")}
    began, own, whole = sum(os.times()[2:4]), 0.0, 0.0
    scan = psutil.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    while scan.poll() is None:
        with suppress(psutil.Error):
            own = max(own, scan.memory_info().rss / 1e6)
            whole = max(whole, resident_gb(scan) * 1e3)
        time.sleep(0.2)
    assert scan.returncode == 0
    return sum(os.times()[2:4]) - began, own, whole


def growth(folder: Path) -> None:
    print("slides   core-s    for each added slide  scan MB  with workers MB")
    before = None
    for count in COUNTS:
        seconds, own, whole = scan_cost(folder / str(count), count)
        each = f"{(seconds - before[1]) / (count - before[0]):.3f}" if before else "-"
        print(f"{count:6} {seconds:8.1f} {each:>23} {own:8.0f} {whole:16.0f}", flush=True)
        before = count, seconds


def overtaking(folder: Path) -> None:
    indexed = write_slide(folder / "indexed.tiff", next(crops(1024, seed=1)))
    tiles = write_cohort(folder / "tiles", 3, side=1024, seed=2)
    write_cohort(folder / "cohort", 100, side=1024, seed=3)

    def queries() -> list[float]:
        return [time.sleep(0.37) or timed(client.find, indexed, QUERIES[0]) for _ in range(ASKED)]

    def watch(event: plugin_server.Progress) -> None:
        if event.done:
            under_way.set()
        if enough.is_set():
            raise InterruptedError

    def scan() -> None:
        with suppress(InterruptedError):
            client.scan("cohort", "run", find=QUERIES, on_event=watch)

    under_way, enough = threading.Event(), threading.Event()
    server = serving(folder, folder / "cache", SLIDEQUERY_RUNS=str(folder / "runs"))
    with server as (address, _), plugin_server.connect(address) as client:
        client.find(indexed, QUERIES[0])
        batch = statistics.median(timed(client.index, tile) for tile in tiles)
        idle = statistics.median(queries())
        scanning = threading.Thread(target=scan, daemon=True)
        scanning.start()
        under_way.wait()
        busy = queries()
        assert scanning.is_alive()
        enough.set()
        scanning.join()
    print(f"\nOne batch (a tile of 1024 px): {batch:.3f} s. An indexed query, idle: {idle:.3f} s.")
    print(f"During a scan: median {statistics.median(busy):.3f} s, worst {max(busy):.3f} s.")
    print(f"Worst / (2 × idle + batch): {max(busy) / (2 * idle + batch):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in (growth, overtaking):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(Path(name))
