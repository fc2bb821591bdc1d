"""Measured size, elongation and darkness against drawn outlines, at the outlines' own centres.

python benchmarks/nucleus_shapes.py ../shared/data [SPLIT]
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.stats import spearmanr

from pathrag.nuclei import DETECTOR_MPP
from pathrag.nuclei.measure import haematoxylin, measure


def outlined(labels, rgb, mpp):
    """Centre (px), area (µm²), elongation and darkness of each outline off the image's edge."""
    darkness = haematoxylin(rgb)
    for number, (rows, columns) in ndimage.value_indices(labels, ignore_value=0).items():
        on_edge = number in labels[[0, -1]] or number in labels[:, [0, -1]]
        if len(rows) >= 12 and not on_edge:
            short, long = np.linalg.eigvalsh(np.cov(columns, rows)) + 1 / 12
            shape = len(rows) * mpp**2, (long / short) ** 0.5, darkness[rows, columns].mean()
            yield columns.mean() + 0.5, rows.mean() + 0.5, *shape


def compare(folder, split):
    truth, measured = [], []
    with (folder / "index.csv").open() as file:
        fields = [row for row in csv.DictReader(file) if row["split"] == split]
    for field in fields:
        image = Image.open(next((folder / "images").glob(field["image"] + ".*"))).convert("RGB")
        labels = np.asarray(Image.open(folder / "instances" / (field["image"] + ".png")))
        mpp = float(field["mpp"])
        rows = np.array(list(outlined(labels.astype(int), np.asarray(image), mpp)), np.float32)
        factor = round(DETECTOR_MPP / mpp)
        shapes = measure(np.asarray(image.reduce(factor)), rows[:, :2] / factor)
        truth.append(rows[:, 2:])
        measured.append(np.column_stack([shapes.area_um2, shapes.elongation, shapes.darkness]))
    truth, measured = np.concatenate(truth), np.concatenate(measured)
    for column, name in enumerate(("area", "elongation", "darkness")):
        rank = spearmanr(truth[:, column], measured[:, column]).statistic
        ratio = np.median(measured[:, column] / truth[:, column])
        print(f"{folder.name} ({len(truth)}) {name}: Spearman {rank:.2f}, median ratio {ratio:.2f}")


if __name__ == "__main__":
    for name in ("monuseg", "consep"):
        compare(Path(sys.argv[1]) / name, sys.argv[2] if len(sys.argv) > 2 else "test")
