"""Detected contours against drawn outlines: their overlap, size, elongation and darkness.

python -m benchmarks.nucleus_shapes DATA [--split test] [--model NAME]

A figure is the median of measured over drawn, with Spearman's correlation in brackets.
"""

import argparse
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from benchmarks.accuracy import titled
from benchmarks.tables import as_usual, publish
from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.measure import haematoxylin
from recipes.nuclei.dataset import read_image, read_index

SETS = "monuseg", "consep", "nuinsseg", "tnbc"
MATCH_UM = 6


def matched(pixels, found, mpp):
    """Pairs of an outline's pixels and a nucleus's number, one to one within `MATCH_UM`."""
    centres = np.reshape([(x.mean() + 0.5, y.mean() + 0.5) for y, x in pixels], (-1, 2)) * mpp
    apart = cdist(centres, found.xy_um)
    pairs = zip(*linear_sum_assignment(np.minimum(apart, MATCH_UM)), strict=True)
    return [(pixels[outline], n) for outline, n in pairs if apart[outline, n] < MATCH_UM]


def compare(detector, folder, split):
    overlaps, truth, measured = [], [], []
    for field in read_index(folder, split):
        rgb, mpp = np.asarray(read_image(folder, field["image"])), float(field["mpp"])
        labels = np.asarray(Image.open(folder / "instances" / f"{field['image']}.png"), np.int32)
        found = detector.detect(rgb, mpp)
        contours = shapely.polygons(found.contours_um() / mpp)
        pixels = list(ndimage.value_indices(labels, ignore_value=0).values())
        for (y, x), n in matched(pixels, found, mpp):
            both = shapely.contains_xy(contours[n], x + 0.5, y + 0.5).sum()
            overlaps.append(both / (len(x) + contours[n].area - both))
            short, long = np.linalg.eigvalsh(np.cov(x, y, bias=True)) + 1 / 12
            truth.append((len(x) * mpp**2, (long / short) ** 0.5, haematoxylin(rgb[y, x]).mean()))
            measured.append((found.area_um2[n], found.elongation[n], found.darkness[n]))
    print(f"{folder.name}: median IoU {np.median(overlaps):.3f} of {len(overlaps):,} matched")
    pairs = zip(np.transpose(truth), np.transpose(measured), strict=True)
    figures = [
        f"{np.median(ours / drawn):.2f} ({spearmanr(drawn, ours).statistic:.2f})"
        for drawn, ours in pairs
    ]
    return titled(folder.name), *figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a shipped name, or a file")
    args = parser.parse_args()
    detector = NucleiDetector(SHIPPED_MODELS.get(args.model) or Path(args.model))
    rows = [compare(detector, args.data / "data" / name, args.split) for name in SETS]
    header = "Set", "Area", "Elongation", "Darkness"
    publish("nucleus-shapes", header, rows, write=as_usual(parser, args, "data"))


if __name__ == "__main__":
    main()
