"""`find` against labelled nuclei and against drawn tissue masks, beside slidequery 0.1's method.

python -m benchmarks.find DATA [--split train] [--set brca_m2c consep crchisto bcss]

The method of 0.1 is what `nuclei_model="breast-1"` gives.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from shapely.geometry import shape

import plugin_server
from benchmarks.accuracy import make_slide, score, tool

WORDINGS = {
    "Lymphocyte": ["lymphocytes", "small round blue lymphocytes"],
    "Epithelial": ["tumour cells", "tumour"],
    "Stromal": ["fibroblasts", "stroma"],
}
METHODS = {"now": {}, "0.1": {"nuclei_model": "breast-1"}}
LABELS = {"tumour": 1, "stroma": 3, "necrosis": 5}
"""As `tissue.py make` writes them, at a quarter of the slide's resolution. 0 is not scored."""


def against_nuclei(client, shared, name, split, folder):
    slide = make_slide(shared, name, split, folder)
    for target, wordings in WORDINGS.items():
        for wording in wordings:
            line = f"{name}, {wording}:"
            for method, options in METHODS.items():
                found = client.find(slide, wording, grounder="cells", **options)
                figures = score(shared, slide, found, "find", "--target", target)
                line += f" {method} F1 {figures['f1']:.3f} in {figures['boxes']} boxes;"
            print(line, f"one box over everything {figures['blind_f1']:.2f}", flush=True)


def against_masks(client, shared, split, folder):
    slide = folder / "bcss.tiff"
    tool(shared, "tissue.py", "make", shared / "data" / "bcss", slide, "--split", split)
    labels = np.asarray(Image.open(slide.with_suffix(".labels.png")))
    y, x = (np.indices(labels.shape) + 0.5) * 4
    ways = {"outlines": {"shape": "outline"}, "boxes": {}, "0.1 boxes": METHODS["0.1"]}
    for wording, label in LABELS.items():
        for way, options in ways.items():
            if (wording, way) == ("necrosis", "0.1 boxes"):
                continue
            found = client.find(slide, wording, grounder="cells", **options).features
            drawn = shapely.union_all([shape(feature["geometry"]) for feature in found])
            shapely.prepare(drawn)
            held = labels[shapely.contains_xy(drawn, x, y) & (labels > 0)]
            dice = 2 * (held == label).sum() / (len(held) + (labels == label).sum())
            shares = [f"{(held == n).sum() / max(len(held), 1):.0%} {k}" for k, n in LABELS.items()]
            print(f"bcss, {wording}, {way}: {len(found)} objects, Dice {dice:.2f},", *shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=["brca_m2c", "consep", "crchisto", "bcss"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        with plugin_server.connect() as client:
            for name in args.set:
                if name == "bcss":
                    against_masks(client, args.shared, args.split, Path(folder))
                else:
                    against_nuclei(client, args.shared, name, args.split, Path(folder))


if __name__ == "__main__":
    main()
