"""The large slides that speed is measured on."""

import csv
import sys
from itertools import cycle

import numpy as np
from PIL import Image

from benchmarks.accuracy import tool

SIDE = 5888
CORES = {
    "ordinary": (700, 400, 700, 2800),
    "faint": (2900, 1500, 500, 1800),
    "fat": (4400, 3900, 450, 1350),
}
"""X, y, width and height in pixels of 0.5 µm, within one repeat of the slide."""
_FAINTNESS = 0.3
_GLASS = 243


def made_slide(data, path, repeat):
    """A mosaic of breast cancer, `repeat` times over along each side."""
    options = "--split", "train", "--repeat", str(repeat)
    print(tool(data, "make_slide.py", data / "data" / "brca_m2c", path, *options), end="")
    return path


def made_biopsy(data, path, repeat):
    """Needle cores of ordinary, faint and fatty tissue, on a slide that is 90% glass."""
    sys.path.insert(0, str(data / "tools"))
    from make_slide import write_slide

    breast, colon = data / "data" / "brca_m2c", data / "data" / "kather2016"
    mosaic = np.full((SIDE, SIDE, 3), _GLASS, np.uint8)
    for kind, (x, y, width, height) in CORES.items():
        fields = _fields(colon, 150, "fat") if kind == "fat" else _fields(breast, 320)
        core = _paved(fields, width, height)
        if kind == "faint":
            core = _GLASS * (core / _GLASS) ** _FAINTNESS
        mosaic[y : y + height, x : x + width] = core
    write_slide(path, mosaic, 0.5, repeat)
    return path


def shares_found(client, slide):
    """The share of each core that the tissue map does not call glass."""
    return {
        kind: client.tissue(slide, region=box).summary.tissue_mm2 / (box[2] * box[3] * 0.25e-6)
        for kind, box in CORES.items()
    }


def _fields(folder, side, kind=None):
    with (folder / "index.csv").open() as index:
        rows = [r for r in csv.DictReader(index) if r["split"] == "test" and r.get("class") == kind]
    paths = (next((folder / "images").glob(row["image"] + ".*")) for row in rows)
    return [np.asarray(Image.open(path).convert("RGB"))[:side, :side] for path in paths]


def _paved(fields, width, height):
    side, endless = len(fields[0]), cycle(fields)
    rows = [
        np.hstack([next(endless) for _ in range(0, width, side)]) for _ in range(0, height, side)
    ]
    return np.vstack(rows)[:height, :width]
