"""Score `cells` and both shipped PKNets on slides made of labelled test fields.

python -m benchmarks.pknet_slide DATA/data [--split train] [--keep FOLDER]

DATA is the folder that holds `data` and `tools`.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import plugin_server
from benchmarks.accuracy import tool

SEARCHES = {name: {"weights": name} for name in ("regions", "compact")}
SEARCHES["cells"] = {"grounder": "cells"}
NUCLEI = {"lymphocytic infiltrate": "Lymphocyte", "tumour cells": "Epithelial", "stroma": "Stromal"}
TISSUE = {"fat": "Fat", "epithelium": "Epithelium"}


def score_boxes(client, data, split, folder):
    """Precision and recall count the labelled nuclei of `brca_m2c` inside the boxes."""
    slide, found = folder / f"brca_m2c-{split}.tiff", folder / "found.geojson"
    if not slide.exists():
        tool(data.parent, "make_slide.py", data / "brca_m2c", slide, "--split", split)
    for expression, target in NUCLEI.items():
        for name, options in SEARCHES.items():
            client.find(slide, expression, assume_tumour=True, **options).save(found)
            arguments = "find", slide.with_suffix(".csv"), found, "--target", target
            scores = json.loads(tool(data.parent, "score.py", *arguments))
            print(f"{expression:24}{name:8}{scores}", flush=True)


def score_outlines(client, data, split, folder):
    """Dice against the tiles of `kather2016`. The compact weights know no fat."""
    slide, found = folder / f"kather2016-{split}.tiff", folder / "found.geojson"
    if not slide.exists():
        tool(data.parent, "tissue.py", "make", data / "kather2016", slide, "--split", split)
    for expression, target in TISSUE.items():
        for name in ("regions", "cells"):
            client.find(
                slide, expression, shape="outline", assume_tumour=True, **SEARCHES[name]
            ).save(found)
            scores = tool(data.parent, "tissue.py", "score", slide, found, "--as", target)
            print(f"{expression:24}{name:8}{json.loads(scores)[target]}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the slides and their index")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["SLIDEQUERY_CACHE"] = str(folder / "cache")
        with plugin_server.connect() as client:
            score_boxes(client, args.data.resolve(), args.split, folder)
            score_outlines(client, args.data.resolve(), args.split, folder)


if __name__ == "__main__":
    main()
