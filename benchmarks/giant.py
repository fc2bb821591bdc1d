"""Memory for a region search and an overview of a single-level slide of 60,000 px a side.

python -m benchmarks.giant
"""

import os
import tempfile
import time
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

import plugin_server
from benchmarks.serving import peak_memory
from plugin_server.assets import DEMO_SLIDE
from plugin_server.core.geometry import BoxPx
from plugin_server.slides.opening import open_slide

SIDE, TILE, CAP_GB = 60_000, 512, 2


def write_giant(path):
    """A disc of one tile of tissue, over and over, on glass."""
    with open_slide(DEMO_SLIDE) as demo:
        tissue = demo.read(BoxPx(900, 1900, TILE, TILE), TILE, TILE)
    tiles = [imagecodecs.jpeg8_encode(p, level=40) for p in (np.full_like(tissue, 243), tissue)]
    y, x = np.indices((-(-SIDE // TILE),) * 2) * TILE - SIDE / 2
    tifffile.imwrite(
        path,
        (tiles[inside] for inside in (np.hypot(x, y) < SIDE / 3).ravel().tolist()),
        shape=(SIDE, SIDE, 3),
        dtype=np.uint8,
        tile=(TILE, TILE),
        compression="jpeg",
        bigtiff=True,
        resolution=(20_000, 20_000),
        resolutionunit="centimeter",
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        write_giant(slide := Path(folder) / "giant.tiff")
        with peak_memory() as peak, plugin_server.connect() as client:
            start = time.perf_counter()
            found = client.find(slide, "stroma", region=(30_000, 30_000, 3000, 3000))
            middle = time.perf_counter()
            overview = np.asarray(client.preview(slide))
            end = time.perf_counter()
    print(f"Search: {found.summary.hits} regions, {middle - start:.0f} s")
    share = (overview[..., 1] < 230).mean()
    print(
        f"Overview: {overview.shape[1]} px, {share:.0%} tissue (drawn: 35%), {end - middle:.0f} s"
    )
    print(f"Peak, all processes: {peak[0]:.2f} GB, {peak[0] / (SIDE**2 * 3e-9):.1%} of the pixels")
    raise SystemExit(peak[0] > CAP_GB)


if __name__ == "__main__":
    main()
