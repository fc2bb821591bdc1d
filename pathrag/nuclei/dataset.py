"""Point-labelled fields, and their split by patient."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag.nuclei.table import Floats

LABELS = {"tumour_or_epithelial": 0, "lymphocyte": 1, "stromal": 2}
TUNING_EVERY = 6
"""Every sixth training patient, in order of name, is kept back for tuning."""


@dataclass(frozen=True)
class Field:
    name: str
    image: Image.Image
    xy_px: Floats
    classes: NDArray[np.intp]


def read_fields(folder: Path, part: str) -> list[Field]:
    """Read the `fit` or `tune` part of the train split, or the `test` split."""
    with (folder / "index.csv").open(newline="") as file:
        split = "test" if part == "test" else "train"
        index = [row for row in csv.DictReader(file) if row["split"] == split]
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
        image = Image.open(next((folder / "images").glob(f"{name}.*"))).convert("RGB")
        table = np.array(points[name], np.float32).reshape(-1, 3)
        fields.append(Field(name, image, table[:, :2], table[:, 2].astype(np.intp)))
    return fields
