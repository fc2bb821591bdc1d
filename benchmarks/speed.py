"""Time and memory on a large slide, as ratios to R: OpenSlide reading all of it on one thread.

python -m benchmarks.speed ../shared [--repeat 6]
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import openslide
import tiffslide

import plugin_server
from benchmarks.accuracy import tool
from benchmarks.serving import COMMAND, peak_memory, serving
from plugin_server.geometry import BoxPx
from plugin_server.slides.opening import open_slide

SIDE = 1024
QUERIES = ("lymphocytic infiltrate", "tumour cells", "dense lymphocytes next to tumour")


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def reading(path):
    """Print the readers' rates, and return R. The others read every fourth row of tiles."""
    plain, other, ours = openslide.OpenSlide(path), tiffslide.TiffSlide(path), open_slide(path)
    places = [
        (x, y)
        for y in range(0, plain.dimensions[1], SIDE)
        for x in range(0, plain.dimensions[0], SIDE)
    ]
    some = [place for place in places if place[1] % (4 * SIDE) == 0]
    readers = {
        "OpenSlide": lambda at: np.asarray(plain.read_region(at, 0, (SIDE, SIDE)).convert("RGB")),
        "tiffslide": lambda at: other.read_region(at, 0, (SIDE, SIDE), as_array=True),
        "slidequery": lambda at: ours.read(BoxPx(*at, SIDE, SIDE), SIDE, SIDE),
    }
    per_tile = {}
    for name, read in readers.items():
        chosen, start = places if name == "OpenSlide" else some, time.perf_counter()
        for place in chosen:
            read(place)
        per_tile[name] = (time.perf_counter() - start) / len(chosen)
        worst = np.abs(read(some[3]) - readers["OpenSlide"](some[3]).astype(int)).max()
        rate = per_tile["OpenSlide"] / per_tile[name]
        print(
            f"Reading, {name}: {rate:.1f} times OpenSlide's rate; pixels differ by {worst} at most"
        )
    return per_tile["OpenSlide"] * len(places)


class _FirstBoxError(Exception):
    pass


def first_box(client, slide):
    def stop(event):
        if isinstance(event, plugin_server.Provisional):
            raise _FirstBoxError

    start = time.perf_counter()
    try:
        client.find(slide, QUERIES[0], provisional=True, on_event=stop)
    except _FirstBoxError:
        return time.perf_counter() - start
    raise SystemExit("No box came before the end.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--repeat", default="6", help="6 gives 156 mm2 of tissue")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        slide, data = folder / "slide.tiff", args.shared / "data" / "brca_m2c"
        print(
            tool(
                args.shared,
                "make_slide.py",
                data,
                slide,
                "--split",
                "train",
                "--repeat",
                args.repeat,
            )
        )
        unit = reading(slide)
        print(f"R = {unit:.1f} s")

        def show(what, seconds):
            ratio = f"{seconds / unit:.2f} R" if seconds > unit / 4 else f"R/{unit / seconds:.0f}"
            print(f"{what}: {ratio} ({seconds:.2f} s)", flush=True)

        def command(*arguments):
            environment = {**os.environ, "SLIDEQUERY_CACHE": str(folder / "cache")}
            options = {"env": environment, "check": True, "capture_output": True}
            return timed(lambda: subprocess.run([*COMMAND, *arguments], **options))

        with peak_memory() as peak:
            show("Cold index", command("index", slide))
            for query in QUERIES:
                show(f"Command line, {query}", command("find", slide, query, "-o", folder / "out"))
        print(f"Peak memory, all processes and this one: {peak[0]:.2f} GB")
        with serving(folder, folder / "cache") as (at, _), plugin_server.connect(at) as client:
            client.index(slide, mpp=0.501, region=(0, 0, 9, 9))  # the worker is now warm
            for query in QUERIES:
                times = [timed(lambda query=query: client.find(slide, query)) for _ in range(3)]
                show(f"Server, {query}", np.median(times))
            show("Server, first box of a cold slide", first_box(client, _unseen(slide)))


def _unseen(slide):
    """The same pixels with other bytes at the end, and so without an index."""
    with slide.open("ab") as file:
        file.write(b"\0")
    return slide


if __name__ == "__main__":
    main()
