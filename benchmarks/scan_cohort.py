"""Small, distinct slides cut from the demo slide, for the benchmarks and tests of scans."""

import os
import shutil
from collections.abc import Iterator
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
import openslide
import tifffile

import plugin_server
from plugin_server.runs.folder import RunFolder

DEMO_SLIDE = Path(plugin_server.__file__).parent / "assets" / "CMU-1-Small-Region.svs"
MPP = 0.5


@cache
def demo_pixels() -> np.ndarray:
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))


def crops(side: int, seed: int = 0) -> Iterator[np.ndarray]:
    """Squares that are mostly tissue, without end."""
    pixels, chance = demo_pixels(), np.random.default_rng(seed)
    while True:
        top, left = (chance.integers(length - side) for length in pixels.shape[:2])
        crop = pixels[top : top + side, left : left + side]
        if (crop[::8, ::8, 1] < 200).mean() > 0.6:
            yield crop


def write_slide(path: Path, pixels: np.ndarray, mpp: float | None = MPP) -> Path:
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} if mpp else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", metadata=None, **scale)
    return path


def write_cohort(folder: Path, count: int, side: int = 384, seed: int = 0) -> list[Path]:
    pairs = zip(range(count), crops(side, seed), strict=False)
    return [write_slide(folder / f"s{number}.tiff", crop) for number, crop in pairs]


def multiply_run(run: RunFolder, path: Path, count: int) -> RunFolder:
    """A run of `count` slides, whose results are those of `run` over and over."""
    large, manifest = RunFolder(path), run.manifest()
    done = [entry for entry, outcome in run.outcomes(manifest) if outcome.info]
    manifest.slides = []
    for number, entry in zip(range(count), cycle(done)):
        name = f"slide-{number:04}"
        manifest.slides.append(entry.model_copy(update={"name": name, "id": name}))
        shutil.copytree(
            run.folder_of(entry), large.folder_of(manifest.slides[-1]), copy_function=os.link
        )
    large.save(manifest)
    return large
