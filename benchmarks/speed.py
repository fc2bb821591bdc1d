"""Time and memory on a large slide, as ratios to R: OpenSlide reading all of it on one thread.

PYTHONPATH=.venv/peers python -m benchmarks.speed DATA [--repeat 6] [--no-tenfold]
"""

import argparse
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import fastslide
import numpy as np
import openslide
import tiffslide

import plugin_server
from benchmarks.accuracy import tool
from benchmarks.biopsy import made_biopsy, shares_found
from benchmarks.serving import COMMAND, peak_memory, serving, summed, timed
from plugin_server.core.geometry import BoxPx
from plugin_server.slides.opening import open_slide

SIDE = 1024
QUERIES = ("lymphocytic infiltrate", "tumour cells", "dense lymphocytes next to tumour")


def reading(path, peers=True):
    """Print the readers' rates, and return R. The others read every fourth row of tiles."""
    plain, other, ours = openslide.OpenSlide(path), tiffslide.TiffSlide(path), open_slide(path)
    peer = fastslide.FastSlide.from_file_path(str(path))
    places = [
        (x, y)
        for y in range(0, plain.dimensions[1], SIDE)
        for x in range(0, plain.dimensions[0], SIDE)
    ]
    whole = [(x, y) for x, y in places if max(x, y) + SIDE <= plain.dimensions[0]]
    some = [(x, y) for x, y in whole if y % (4 * SIDE) == 0]
    readers = {
        "OpenSlide": lambda at: np.asarray(plain.read_region(at, 0, (SIDE, SIDE)).convert("RGB")),
        "tiffslide": lambda at: other.read_region(at, 0, (SIDE, SIDE), as_array=True),
        "fastslide": lambda at: peer.read_region(at, 0, (SIDE, SIDE)).numpy(),
        "slidequery": lambda at: ours.read(BoxPx(*at, SIDE, SIDE), SIDE, SIDE),
    }
    per_tile = {}
    for name, read in list(readers.items())[: None if peers else 1]:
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


class _ProvisionalError(Exception):
    pass


def first_result(call, *arguments):
    """The seconds until a call sends its first provisional features."""

    def stop(event):
        if isinstance(event, plugin_server.Provisional):
            raise _ProvisionalError

    start = time.perf_counter()
    try:
        call(*arguments, provisional=True, on_event=stop)
    except _ProvisionalError:
        return time.perf_counter() - start
    raise SystemExit("Nothing came before the end.")


def show(what, seconds, unit):
    ratio = f"{seconds / unit:.2f} R" if seconds > unit / 4 else f"R/{unit / seconds:.0f}"
    print(f"{what}: {ratio} ({seconds:.2f} s)", flush=True)


def made_slide(data, path, repeat):
    options = "--split", "train", "--repeat", str(repeat)
    print(tool(data, "make_slide.py", data / "data" / "brca_m2c", path, *options), end="")
    return path


def command_line(slide, queries=QUERIES):
    """Seconds to index the slide and for each query, and the peak GB of a command's processes."""
    environment = {**os.environ, "SLIDEQUERY_CACHE": str(_cache(slide))}
    options = {"env": environment, "check": True, "capture_output": True}
    finds = [
        ("find", slide, query, "--assume-tumour", "-o", slide.parent / "out") for query in queries
    ]
    with peak_memory(own=False) as peak:
        times = [
            np.median(
                [timed(partial(subprocess.run, [*COMMAND, *words], **options)) for _ in range(runs)]
            )
            for words, runs in [(("index", slide), 1), *((find, 3) for find in finds)]
        ]
    return np.array(times), peak[0]


def server(slide, unit):
    with (
        peak_memory(own=False) as peak,
        serving(slide.parent, _cache(slide)) as (at, process),
        plugin_server.connect(at) as client,
    ):
        client.index(slide, mpp=0.501, region=(0, 0, 9, 9))  # the worker is now warm
        find = partial(client.find, slide, assume_tumour=True)
        calls = {f"find {query}": partial(find, query) for query in QUERIES}
        calls["find tumour, as outlines"] = partial(find, "tumour", shape="outline")
        calls |= {name: partial(getattr(client, name), slide) for name in ("tissue", "measure")}
        for name, call in calls.items():
            first, *later = (timed(call) for _ in range(4))
            show(f"Server, {name} (the first took {first:.1f} s)", np.median(later), unit)
        all_nuclei(client, slide, process)
        show(
            "Server, first box of a cold slide",
            first_result(client.find, _unseen(slide), QUERIES[0]),
            unit,
        )
        show("Server, first map of a cold slide", first_result(client.tissue, _unseen(slide)), unit)
    print(f"Server, peak memory of all its processes: {peak[0]:.2f} GB")


def all_nuclei(client, slide, process):
    def cpu_s():
        return time.process_time() + summed(process, lambda each: sum(each.cpu_times()[:2]))

    start = cpu_s()
    features = client.nuclei(slide).features
    arrived = cpu_s()
    count = sum(1 for _ in features)
    sent, made = (450_000 / count * each for each in (arrived - start, cpu_s() - arrived))
    print(
        f"Nuclei over gRPC, for each 450,000 of {count:,}: {sent:.1f} CPU-s at both ends, "
        f"and {made:.1f} more to make every one a GeoJSON dictionary"
    )


def biopsy(data, folder, repeat):
    slide = made_biopsy(data, folder / "biopsy.tiff", repeat)
    unit = reading(slide, peers=False)
    show(f"Cold index of a biopsy (its R is {unit:.1f} s)", command_line(slide, ())[0][0], unit)
    with serving(folder, _cache(slide)) as (at, _), plugin_server.connect(at) as client:
        found = shares_found(client, slide)
    print("  Mapped as tissue:", ", ".join(f"{kind} {share:.0%}" for kind, share in found.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeat", type=int, default=6, help="6 gives 156 mm2 of tissue")
    parser.add_argument("--no-tenfold", action="store_true", help="it takes most of the time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        slide = made_slide(args.data, Path(folder, "slide.tiff"), args.repeat)
        unit = reading(slide)
        print(f"R = {unit:.1f} s")
        names = ["Cold index", *(f"Command line, {query}" for query in QUERIES)]
        times, peak = command_line(slide)
        for name, seconds in zip(names, times, strict=True):
            show(name, seconds, unit)
        print(f"Command line, peak memory of all its processes: {peak:.2f} GB")
        stored = sum(file.stat().st_size for file in _cache(slide).rglob("*"))
        print(f"Index: {stored / 1e6:.0f} MB, {stored / slide.stat().st_size:.2f} of the slide")
        server(slide, unit)
        biopsy(args.data, Path(folder), args.repeat)
        if not args.no_tenfold:
            repeat = round(args.repeat * 10**0.5)
            longer, more = command_line(made_slide(args.data, Path(folder, "big.tiff"), repeat))
            print(f"With {(repeat / args.repeat) ** 2:.1f} times the area:")
            for name, ratio in zip(names, longer / times, strict=True):
                print(f"  {name}: {ratio:.1f} times as long")
            print(f"  Peak memory: {more / peak:.2f} times as much ({more:.2f} GB)")


def _cache(slide):
    return slide.with_suffix(".cache")


def _unseen(slide):
    """The same pixels with other bytes at the end, and so without an index."""
    with slide.open("ab") as file:
        file.write(b"\0")
    return slide


if __name__ == "__main__":
    main()
