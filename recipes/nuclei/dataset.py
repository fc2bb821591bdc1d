"""Labelled fields at the detector's scale, and outlined nuclei to paint with."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from pathrag.nuclei.contours import directions
from pathrag.nuclei.table import DETECTOR_MPP, Floats

EPITHELIAL, LYMPHOCYTE, STROMAL, OTHER = 1, 2, 4, 8
"""A label has a bit for each of the network's classes that its nucleus may be."""
UNTYPED, MAYBE_NONE = 15, 0
"""Where a point may be no nucleus at all, nothing is learned."""
LABELS = {
    **dict.fromkeys(("tumour_or_epithelial", "tumour", "mitotic_figure", "epithelial"), EPITHELIAL),
    **dict.fromkeys(("lymphocyte", "plasma_cell", "plasma"), LYMPHOCYTE),
    **dict.fromkeys(("stromal", "fibroblast", "endothelial", "muscle"), STROMAL),
    **dict.fromkeys(("neutrophil", "eosinophil", "other_tumour"), OTHER),
    "macrophage": STROMAL | OTHER,
}
"""By the names of the sets. Plasma cells go with lymphocytes, as they do in the TIL score."""
CORNERS = 32
"""Corners of the polygon that stands for a drawn outline."""
_UNKNOWN_SCALE_AREA_PX2 = 150
"""A field of unknown scale is resized until its median nucleus has this area."""
TUNING_EVERY = 6
"""Every sixth training patient, in order of name, is kept back for tuning."""
DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
"""The optical density of each 8-bit value."""
_SMALLEST_STAMP_PX2 = 120


@dataclass(frozen=True)
class NucleiField:
    """An image at `DETECTOR_MPP` and its labelled nuclei."""

    name: str
    image: Image.Image
    xy_px: Floats
    classes: NDArray[np.intp]
    """The label of each."""
    outlines_px: Floats | None = None
    """(N, `CORNERS`, 2) corners, measured from each nucleus's centre."""
    kind: str = ""
    """The organ or tissue, where the set names one."""
    case: str = ""
    complete: bool = True
    """Whether every nucleus is marked, so that the field can teach detection."""


class Stamp(NamedTuple):
    """One nucleus, cut out along its outline."""

    texture: Image.Image
    """Its optical density, with a mean of 1."""
    mask: Image.Image


def read_stamps(folder: Path) -> list[Stamp]:
    """The whole nuclei of the train split of a set with outlines in `instances/`."""
    stamps = []
    for name in (row["image"] for row in read_index(folder, "train")):
        outlines = np.asarray(Image.open(folder / "instances" / f"{name}.png"))
        density = DENSITY.take(np.asarray(read_image(folder, name))).mean(axis=2)
        cut_off = np.concatenate([outlines[[0, -1]].ravel(), outlines[:, [0, -1]].ravel()])
        for number, box in enumerate(ndimage.find_objects(outlines), 1):
            if box is None or number in cut_off:
                continue
            mask = outlines[box] == number
            if mask.sum() >= _SMALLEST_STAMP_PX2:
                parts = density[box] / density[box][mask].mean() * mask, mask.astype(np.float32)
                stamps.append(Stamp(*(Image.fromarray(np.pad(part, 2)) for part in parts)))
    return stamps


def read_fields(folder: Path, part: str) -> list[NucleiField]:
    """Read the `train` or `test` split, or the `fit` or `tune` part of the train split."""
    index = read_index(folder, "test" if part == "test" else "train")
    if part in ("fit", "tune"):
        tuning = sorted({row["patient_or_slide"] for row in index})[::TUNING_EVERY]
        index = [row for row in index if (row["patient_or_slide"] in tuning) == (part == "tune")]
    points = defaultdict(list)
    if (folder / "nuclei.csv").exists():
        with (folder / "nuclei.csv").open(newline="") as file:
            for row in csv.DictReader(file):
                label = LABELS.get(row["class"], UNTYPED)
                points[row["image"]].append((float(row["x"]) + 0.5, float(row["y"]) + 0.5, label))
    return [_field(folder, row, points[row["image"]]) for row in index]


def _field(
    folder: Path, row: dict[str, str], points: list[tuple[float, float, int]]
) -> NucleiField:
    name, outlines = row["image"], None
    table = np.array(points, np.float32).reshape(-1, 3)
    xy_px, classes = table[:, :2], table[:, 2].astype(np.intp)
    if (path := folder / "instances" / f"{name}.png").exists():
        xy_px, outlines = _outlines(np.asarray(Image.open(path)))
        if len(classes) != len(xy_px):
            classes = np.full(len(xy_px), UNTYPED)
    zoom = float(row.get("mpp") or DETECTOR_MPP) / DETECTOR_MPP
    if not row.get("mpp") and outlines is not None and len(outlines):
        areas = np.pi * (outlines**2).sum(axis=2).mean(axis=1)
        zoom = float(np.sqrt(_UNKNOWN_SCALE_AREA_PX2 / np.median(areas)))
    image = read_image(folder, name)
    size = round(image.width * zoom), round(image.height * zoom)
    zooms = np.divide(size, image.size, dtype=np.float32)
    return NucleiField(
        name,
        image.resize(size, Image.Resampling.LANCZOS),
        xy_px * zooms,
        classes,
        None if outlines is None else outlines * zooms,
        row.get("class") or row.get("organ", ""),
        row["patient_or_slide"],
    )


def _outlines(instances: NDArray[np.uint16]) -> tuple[Floats, Floats]:
    """The centre of each numbered object, and where rays from there cross its edge."""
    pixels = ndimage.value_indices(instances.astype(np.int32), ignore_value=0)
    centres = [(columns.mean() + 0.5, rows.mean() + 0.5) for rows, columns in pixels.values()]
    xy_px, rays = np.array(centres, np.float32).reshape(-1, 2), directions(CORNERS)
    steps = np.arange(0.25, 48, 0.5, dtype=np.float32)[:, None, None]
    x, y = np.floor(xy_px[:, None, None] + steps * rays).astype(np.int32).transpose(3, 0, 1, 2) + 1
    framed = np.pad(instances, 1)
    met = framed[y.clip(0, len(framed) - 1), x.clip(0, framed.shape[1] - 1)]
    radii = (met == np.array(list(pixels))[:, None, None]).sum(axis=1) * 0.5
    return xy_px, (np.maximum(radii, 0.5)[..., None] * rays).astype(np.float32)


def read_index(folder: Path, split: str) -> list[dict[str, str]]:
    """The rows of a set's `index.csv` for one split."""
    with (folder / "index.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["split"] == split]


def read_image(folder: Path, name: str) -> Image.Image:
    """One of a set's images, at its own scale."""
    return Image.open(next((folder / "images").glob(f"{name}.*"))).convert("RGB")
