"""Boxes for "tumour" against drawn tumour masks, pixel by pixel, on the test splits.

python -m benchmarks.tumour_masks ../shared [--pictures FOLDER]
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from shapely.geometry import shape

import plugin_server

TUMOUR, EXCLUDED = 1, 7
ASSUMED_MPP = 0.5
"""For OCDC, which records no pixel size."""


def tally(client, data, row, grounder, pictures):
    """Pixels that are both boxed and tumour, boxed, tumour, and scored."""
    path = next((data / "images").glob(f"{row['image']}.*"))
    mask = np.asarray(Image.open(data / "regions" / f"{row['image']}.png"))
    mpp = float(row["mpp"] or ASSUMED_MPP)
    found = client.find(path, "tumour", grounder=grounder, mpp=mpp).features
    boxed = np.zeros(mask.shape, bool)
    for feature in found:
        left, top, right, bottom = map(round, shape(feature["geometry"]).bounds)
        boxed[top:bottom, left:right] = True
    if pictures:
        pictures.mkdir(parents=True, exist_ok=True)
        client.preview(path, found, mpp=mpp).save(pictures / f"{row['image']}-{grounder}.png")
    scored, tumour = mask != EXCLUDED, mask == TUMOUR
    return [part.sum() for part in (boxed & tumour, boxed & scored, tumour, scored)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--pictures", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        with plugin_server.connect() as client:
            for name in ("bcss", "ocdc"):
                data = args.shared / "data" / name
                with (data / "index.csv").open(newline="") as file:
                    rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
                for grounder in ("cells", "pknet"):
                    tallies = [tally(client, data, row, grounder, args.pictures) for row in rows]
                    both, boxed, tumour, scored = np.sum(tallies, axis=0)
                    print(
                        f"{name}, {grounder}: precision {both / max(boxed, 1):.2f}, "
                        f"recall {both / tumour:.2f}, F1 {2 * both / (boxed + tumour):.2f}; "
                        f"one box over everything {2 * tumour / (scored + tumour):.2f}"
                    )


if __name__ == "__main__":
    main()
