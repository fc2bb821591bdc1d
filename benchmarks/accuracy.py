"""Detected against labelled nuclei, through the product and the scoring tools.

python -m benchmarks.accuracy SHARED [--split train] [--set NAME ...] [--model NAME]

SHARED is the folder that holds `data` and `tools`.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

import plugin_server

SETS = "brca_m2c", "consep", "crchisto", "monuseg", "nuinsseg"


def tool(shared, name, *arguments):
    command = [sys.executable, shared / "tools" / name, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def centres(data):
    """Of the outlines of a set that lists no points."""
    for path in sorted((data / "instances").glob("*.png")):
        labels = np.asarray(Image.open(path))
        for y, x in ndimage.center_of_mass(labels > 0, labels, np.setdiff1d(labels, 0)):
            yield path.stem, x, y, ""


def make_slide(shared, name, split, folder):
    data, view = shared / "data" / name, folder / name
    view.mkdir()
    if not (data / "nuclei.csv").exists():
        write_rows(view / "nuclei.csv", [("image", "x", "y", "class"), *centres(data)])
    for entry in data.resolve().iterdir():
        if not (view / entry.name).exists():
            (view / entry.name).symlink_to(entry)
    tool(shared, "make_slide.py", view, folder / f"{name}.tiff", "--split", split)
    return folder / f"{name}.tiff"


def score(shared, slide, result, task, *options):
    result.save(slide.with_suffix(".geojson"))
    files = slide.with_suffix(".csv"), slide.with_suffix(".geojson")
    return json.loads(tool(shared, "score.py", task, *files, *options))


def score_without_abstaining(shared, slide, result):
    """The mean class F1 if every nucleus took its most probable class."""
    nuclei, path = result.features.nuclei, slide.with_suffix(".geojson")
    saved = json.loads(path.read_text("utf-8"))
    for feature, best in zip(saved["features"], nuclei.probabilities.argmax(axis=1), strict=True):
        feature["properties"]["classification"] = {"name": nuclei.class_names[best]}
    path.write_text(json.dumps(saved), "utf-8")
    scores = json.loads(tool(shared, "score.py", "nuclei", slide.with_suffix(".csv"), path))
    return scores["mean_class_f1"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=SETS)
    parser.add_argument("--model", default="", help="a shipped nuclei model")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        with plugin_server.connect() as client:
            for name in args.set:
                slide = make_slide(args.shared, name, args.split, Path(folder))
                nuclei = client.nuclei(slide, nuclei_model=args.model)
                print(name, "nuclei", score(args.shared, slide, nuclei, "nuclei"), flush=True)
                unknown = np.mean(nuclei.features.nuclei.flags > 0)
                forced = score_without_abstaining(args.shared, slide, nuclei)
                print(f"  {unknown:.1%} have no type; with their best class, {forced}", flush=True)


if __name__ == "__main__":
    main()
