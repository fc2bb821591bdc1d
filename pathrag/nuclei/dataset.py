"""Point-labelled fields and their split by patient, and outlined nuclei to paint with."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from pathrag.nuclei.table import Floats

LABELS = {"tumour_or_epithelial": 0, "lymphocyte": 1, "stromal": 2}
TUNING_EVERY = 6
"""Every sixth training patient, in order of name, is kept back for tuning."""
DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
"""The optical density of each 8-bit value."""
_SMALLEST_STAMP_PX2 = 120


@dataclass(frozen=True)
class Field:
    name: str
    image: Image.Image
    xy_px: Floats
    classes: NDArray[np.intp]


class Stamp(NamedTuple):
    """One nucleus, cut out along its outline."""

    texture: Image.Image
    """Its optical density, with a mean of 1."""
    mask: Image.Image


def read_stamps(folder: Path) -> list[Stamp]:
    """The whole nuclei of the train split of a set with outlines in `instances/`."""
    stamps = []
    for name in (row["image"] for row in _index(folder, "train")):
        outlines = np.asarray(Image.open(folder / "instances" / f"{name}.png"))
        density = DENSITY.take(np.asarray(_image(folder, name))).mean(axis=2)
        cut_off = np.concatenate([outlines[[0, -1]].ravel(), outlines[:, [0, -1]].ravel()])
        for number, box in enumerate(ndimage.find_objects(outlines), 1):
            if box is None or number in cut_off:
                continue
            mask = outlines[box] == number
            if mask.sum() >= _SMALLEST_STAMP_PX2:
                parts = density[box] / density[box][mask].mean() * mask, mask.astype(np.float32)
                stamps.append(Stamp(*(Image.fromarray(np.pad(part, 2)) for part in parts)))
    return stamps


def read_fields(folder: Path, part: str) -> list[Field]:
    """Read the `fit` or `tune` part of the train split, or the `test` split."""
    index = _index(folder, "test" if part == "test" else "train")
    if part != "test":
        tuning = sorted({row["patient_or_slide"] for row in index})[::TUNING_EVERY]
        index = [row for row in index if (row["patient_or_slide"] in tuning) == (part == "tune")]
    points = defaultdict(list)
    with (folder / "nuclei.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            point = float(row["x"]) + 0.5, float(row["y"]) + 0.5, LABELS[row["class"]]
            points[row["image"]].append(point)
    fields = []
    for name in (row["image"] for row in index):
        image = _image(folder, name)
        table = np.array(points[name], np.float32).reshape(-1, 3)
        fields.append(Field(name, image, table[:, :2], table[:, 2].astype(np.intp)))
    return fields


def _index(folder: Path, split: str) -> list[dict[str, str]]:
    with (folder / "index.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["split"] == split]


def _image(folder: Path, name: str) -> Image.Image:
    return Image.open(next((folder / "images").glob(f"{name}.*"))).convert("RGB")
