"""`find` against labelled nuclei and against drawn tissue masks.

python -m benchmarks.find DATA [--split train] [--set brca_m2c consep crchisto bcss]

Against nuclei, precision is the share of the wanted class among the nuclei in the boxes, and recall
the share of its clustered nuclei that they hold. The one field of `bcss` is only printed.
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
from benchmarks.accuracy import make_slide, score, titled, tool
from benchmarks.tables import as_usual, publish

WORDINGS = {
    "Lymphocyte": ["lymphocytes"],
    "Epithelial": ["tumour cells", "tumour"],
    "Stromal": ["fibroblasts", "stroma"],
}
LABELS = {"tumour": 1, "stroma": 3, "necrosis": 5}
"""As `tissue.py make` writes them, at a quarter of the slide's resolution. 0 is not scored."""


def against_nuclei(client, shared, name, split, folder):
    """Yields each wording's F1, with that of one box over everything in brackets."""
    slide = make_slide(shared, name, split, folder)
    for target, wordings in WORDINGS.items():
        for wording in wordings:
            found = client.find(slide, wording, grounder="cells", assume_tumour=True)
            figures = score(shared, slide, found, "find", "--target", target)
            print(name, wording, figures, flush=True)
            yield f"{figures['f1']:.2f} ({figures['blind_f1']:.2f})"


def against_masks(client, shared, split, folder):
    slide = folder / "bcss.tiff"
    tool(shared, "tissue.py", "make", shared / "data" / "bcss", slide, "--split", split)
    labels = np.asarray(Image.open(slide.with_suffix(".labels.png")))
    y, x = (np.indices(labels.shape) + 0.5) * 4
    ways = {"outlines": {"shape": "outline"}, "boxes": {}}
    for wording, label in LABELS.items():
        for way, options in ways.items():
            found = client.find(
                slide, wording, grounder="cells", assume_tumour=True, **options
            ).features
            drawn = shapely.union_all([shape(feature["geometry"]) for feature in found])
            shapely.prepare(drawn)
            held = labels[shapely.contains_xy(drawn, x, y) & (labels > 0)]
            dice = 2 * (held == label).sum() / (len(held) + (labels == label).sum())
            shares = [f"{(held == n).sum() / max(len(held), 1):.0%} {k}" for k, n in LABELS.items()]
            print(f"bcss, {wording}, {way}: {len(found)} objects, Dice {dice:.2f},", *shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=["brca_m2c", "consep", "crchisto", "bcss"])
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        with plugin_server.connect() as client:
            for name in args.set:
                if name == "bcss":
                    against_masks(client, args.data, args.split, Path(folder))
                else:
                    figures = against_nuclei(client, args.data, name, args.split, Path(folder))
                    rows.append((titled(name), *figures))
    header = "Set", *(f'"{wording}"' for each in WORDINGS.values() for wording in each)
    publish("find", header, rows, write=as_usual(parser, args, "data"))


if __name__ == "__main__":
    main()
