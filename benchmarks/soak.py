"""A bounded soak of our own server on loopback: mixed requests, cancellations, killed workers.

python -m benchmarks.soak [--requests 2000]
"""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import tifffile

import plugin_server
from benchmarks.serving import resident_gb, serving, summed
from plugin_server import errors
from plugin_server.assets import DEMO_SLIDE
from plugin_server.core.geometry import BoxPx
from plugin_server.slides.opening import open_slide

CLIENTS, KILLS, PATIENCE_S = 16, 5, 180
WORK = {
    "find": lambda client, slide, **on: client.find(slide, "epithelial cells", **on).geojson(),
    "nuclei": lambda client, slide, **on: client.nuclei(slide, **on).geojson(),
    "ask": lambda client, slide, **on: client.ask(
        slide, "How many nuclei?", vlm="none", **on
    ).geojson(),
    "tiles": lambda client, slide, **on: client.preview(slide, side=64, **on).tobytes(),
    "describe": lambda client, slide, **on: client.describe(slide, **on),
    "refused": lambda client, slide, **on: client.find(slide, "necrosis", **on),
}


class GaveUpError(Exception):
    pass


def give_up(_event):
    raise GaveUpError


def write_slides(folder, count):
    with open_slide(DEMO_SLIDE) as demo:
        for number in range(count):
            pixels = demo.read(
                BoxPx(800 + number % 20 * 9, 1700 + number // 20 * 9, 256, 256), 256, 256
            )
            scale = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
            tifffile.imwrite(folder / f"{number}.tiff", pixels, tile=(256, 256), **scale)


class Soak:
    """New slides come in all along, so that workers are killed while they are needed."""

    def __init__(self, address, server, requests):
        self.address, self.server, self.requests = address, server, requests
        self.outcomes, self.results, self.samples = Counter(), {}, []
        self.kills, self.lock = 0, threading.Lock()

    def run_client(self, first):
        rng = random.Random(first)
        with plugin_server.connect(self.address) as client:
            for number in range(first, self.requests, CLIENTS):
                newest = number // 10
                key = rng.choice(list(WORK)), f"{rng.choice([newest, rng.randint(0, newest)])}.tiff"
                stops = [{"on_event": give_up}, {"timeout_s": rng.uniform(0.001, 0.1)}]
                outcome = self.call(client, key, rng.choice(stops) if rng.random() < 0.15 else {})
                with self.lock:
                    self.outcomes[outcome] += 1
                    self.tend(self.outcomes.total())

    def call(self, client, key, stop):
        try:
            result = WORK[key[0]](client, key[1], **{"timeout_s": PATIENCE_S} | stop)
        except (GaveUpError, errors.CancelledError):
            return "cancelled" if stop else "HUNG"
        except errors.SlideQueryError as error:
            return (
                "refused" if key[0] == "refused" and "necrosis" in str(error) else f"FAILED {error}"
            )
        return "done" if self.results.setdefault(key, result) == result else "CHANGED"

    def tend(self, finished):
        if finished % (self.requests // 10) == 0:
            handles = summed(self.server, psutil.Process.num_fds)
            self.samples.append(
                (finished, resident_gb(self.server), self.server.memory_info().rss / 1e9, handles)
            )
        if self.kills < KILLS and finished > (self.kills + 1) * self.requests / (KILLS + 3):
            for child in self.server.children():
                if child.status() != psutil.STATUS_ZOMBIE and child.cmdline()[-1:] == ["auto"]:
                    child.kill()
                    self.kills += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=2000)
    requests = parser.parse_args().requests
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_slides(folder, requests // 10 + 1)
        with serving(folder, folder / "cache") as (address, server):
            soak = Soak(address, server, requests)
            with ThreadPoolExecutor(CLIENTS) as threads:
                list(threads.map(soak.run_client, range(CLIENTS)))
            with plugin_server.connect(address) as client:
                indexed = {slide for kind, slide in soak.results if kind in ("find", "nuclei")}
                lost = sum(client.index(slide).new_tiles for slide in indexed)
            time.sleep(1)
            soak.tend(0)
    print(f"{dict(soak.outcomes)}; {soak.kills} workers killed; {lost} finished tiles lost")
    for finished, whole, own, handles in soak.samples:
        print(f"{finished or 'idle':>5}: {whole:.2f} GB (server {own:.2f}), {handles} handles")
    sys.exit(bool(lost or soak.outcomes.keys() - {"done", "cancelled", "refused"}))


if __name__ == "__main__":
    main()
