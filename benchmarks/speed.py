"""Time and memory on a large slide, as ratios to R: OpenSlide reading all of it on one thread.

PYTHONPATH=.venv/peers python -m benchmarks.speed DATA [--repeat 6] [--no-tenfold]

It prints the ratios, and a run with no options writes the seconds into docs/performance.md.
"""

import argparse
import os
import platform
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
from benchmarks.serving import COMMAND, peak_memory, serving, summed, timed
from benchmarks.slides import made_biopsy, made_slide, shares_found
from benchmarks.tables import publish
from plugin_server.core.geometry import BoxPx
from plugin_server.slides.opening import open_slide

SIDE = 1024
QUERIES = ("lymphocytic infiltrate", "tumour cells", "dense lymphocytes next to tumour")
QUESTIONS = "What is the density of lymphocytes in the stroma?", "What is the tumour-stroma ratio?"
FOR_PKNET = "glands"
VIEW = 8192, 8192, 3840, 2160
"""What a screen of 1920 × 1080 shows at 10×."""
REPEAT = 6


class Times:
    """Each piece of work, with its seconds the first time and the median of later times."""

    def __init__(self, unit):
        self.unit, self.rows = unit, []

    def add(self, what, first, later=None, unit=None):
        self.rows.append((what, unit or self.unit, first, later))
        print(f"{what}: {first:.2f} s" + (f", then {later:.2f} s" if later else ""), flush=True)

    def repeat(self, what, call):
        first, *later = (timed(call) for _ in range(4))
        self.add(what, first, np.median(later))

    def publish(self, write):
        header = "Work", "The first time", "Again"
        for form, is_written in (_ratio, False), (_seconds, write):
            rows = [
                (what, *(form(each, unit) if each else "" for each in times))
                for what, unit, *times in self.rows
            ]
            publish("speed", header, rows, write=is_written)


def _ratio(seconds, unit):
    return f"{seconds / unit:.2f} R" if seconds > unit / 4 else f"R/{unit / seconds:.0f}"


def _seconds(seconds, _unit):
    return f"{seconds:.{0 if seconds > 10 else 1}f} s"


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


def command_line(slide, queries=QUERIES):
    """Seconds to index the slide, those of each query's first and later runs, and the peak GB."""
    environment = {**os.environ, "SLIDEQUERY_CACHE": str(_cache(slide))}

    def run(*words):
        start = time.perf_counter()
        done = subprocess.run([*COMMAND, *words], env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr[-2000:])
        return time.perf_counter() - start

    options = "--assume-tumour", "-o", slide.with_suffix(".geojson")
    with peak_memory(own=False) as peak:
        indexing = run("index", slide)
        finds = [[run("find", slide, query, *options) for _ in range(4)] for query in queries]
    return indexing, [(first, np.median(later)) for first, *later in finds], peak[0]


def server(slide, times):
    """Returns the peak GB of the server's processes, before PKNet and with it."""
    with (
        peak_memory(own=False) as peak,
        serving(slide.parent, _cache(slide)) as (at, process),
        plugin_server.connect(at) as client,
    ):
        client.index(slide, mpp=0.501, region=(0, 0, 9, 9))  # the worker is now warm
        find = partial(client.find, slide, assume_tumour=True)
        calls = {f'`find` "{query}"': partial(find, query) for query in QUERIES}
        calls['`find` "tumour", as outlines'] = partial(find, "tumour", shape="outline")
        calls |= {f"`{it}`": partial(getattr(client, it), slide) for it in ("tissue", "measure")}
        ask = partial(client.ask, slide, assume_tumour=True)
        calls |= {f'`ask` "{question}"': partial(ask, question) for question in QUESTIONS}
        for name, call in calls.items():
            times.repeat(f"Server: {name}", call)
        all_nuclei(client, slide, process)
        plain_gb, fresh = peak[0], partial(_unseen, slide)
        times.repeat(f'Server: PKNet for "{FOR_PKNET}"', partial(find, FOR_PKNET, grounder="pknet"))
        with_pknet_gb = peak[0]
        for name, seconds in {
            "the overlay of one view": timed(client.overlay, fresh(), region=VIEW),
            "the first box": first_result(client.find, fresh(), QUERIES[0]),
            "a coarse map of all of it": first_result(client.tissue, fresh()),
        }.items():
            times.add(f"Server, with no index: {name}", seconds)
    return plain_gb, with_pknet_gb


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


def biopsy(data, folder, repeat, times):
    slide = made_biopsy(data, folder / "biopsy.tiff", repeat)
    unit = reading(slide, peers=False)
    times.add("OpenSlide reads a slide of that size that is 90% glass", unit, unit=unit)
    times.add("`index` of that", command_line(slide, ())[0], unit=unit)
    with serving(folder, _cache(slide)) as (at, _), plugin_server.connect(at) as client:
        found = shares_found(client, slide)
    print("  Mapped as tissue:", ", ".join(f"{kind} {share:.0%}" for kind, share in found.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeat", type=int, default=REPEAT, help="6 gives 156 mm2 of tissue")
    parser.add_argument("--no-tenfold", action="store_true", help="it takes most of the time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        slide = made_slide(args.data, Path(folder, "slide.tiff"), args.repeat)
        times = Times(reading(slide))
        times.add("OpenSlide reads the slide, on one thread", times.unit)
        indexing, finds, peak = command_line(slide)
        times.add("`index`", indexing)
        for query, seconds in zip(QUERIES, finds, strict=True):
            times.add(f'Command line: `find` "{query}"', *seconds)
        stored = sum(file.stat().st_size for file in _cache(slide).rglob("*") if file.is_file())
        share = stored / slide.stat().st_size
        sizes = {
            "Computer": f"{os.cpu_count()} cores of {_processor()}, and no GPU",
            "The index on disk": f"{stored / 1e6:.0f} MB, or {share:.1%} of the slide's file",
            "Peak memory of a command, in all its processes": f"{peak:.2f} GB",
            "That of a server": "{:.2f} GB, or {:.2f} GB with PKNet".format(*server(slide, times)),
        }
        biopsy(args.data, Path(folder), args.repeat, times)
        is_usual = args.repeat == REPEAT and not args.no_tenfold
        times.publish(is_usual)
        if not args.no_tenfold:
            large = made_slide(args.data, Path(folder, "big.tiff"), round(args.repeat * 10**0.5))
            longer, slower, more = command_line(large)
            sizes["With ten times the tissue"] = (
                f"`index` takes {longer / indexing:.1f} times as long, and `find` "
                f"{np.median(np.divide(slower, finds)):.1f} times. A command's peak memory is "
                f"{more:.2f} GB, or {more / peak:.2f} times as much"
            )
        publish("memory", ("What", "Measured"), sizes.items(), write=is_usual)


def _processor():
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def _cache(slide):
    return slide.with_suffix(".cache")


def _unseen(slide):
    """The same pixels with other bytes at the end, and so without an index."""
    with slide.open("ab") as file:
        file.write(b"\0")
    return slide


if __name__ == "__main__":
    main()
