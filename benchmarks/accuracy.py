"""Detected against labelled nuclei, through the product and the scoring tools.

python -m benchmarks.accuracy DATA [--split train] [--set NAME ...] [--model NAME]

DATA is the folder that holds `data` and `tools`. The sets disagree on what a nucleus is: `consep`
outlines faint slivers that `brca_m2c` and `crchisto` leave unmarked, so finding more helps the one
and costs the others.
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
from benchmarks.tables import as_usual, publish

SETS = "brca_m2c", "consep", "crchisto", "monuseg", "nuinsseg"
TYPES = "Epithelial", "Lymphocyte", "Stromal"
ORGANS = {
    **dict.fromkeys(("bcss", "brca_m2c", "tnbc"), "breast"),
    **dict.fromkeys(("consep", "crc_val_more", "crchisto", "ebhi_seg", "kather2016"), "colon"),
    **dict.fromkeys(("monusac", "monuseg", "nuinsseg"), "mixed"),
    "ocdc": "mouth",
    "wsss4luad": "lung",
}


def titled(name):
    """A set's name as the tables give it."""
    return f"`{name}` ({ORGANS[name]})" if name in ORGANS else f"`{name}`"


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


def row_of(client, args, name, folder):
    slide = make_slide(args.data, name, args.split, folder)
    nuclei = client.nuclei(slide, nuclei_model=args.model)
    scores = score(args.data, slide, nuclei, "nuclei")
    print(name, scores, flush=True)
    by_type = [""] * len(TYPES)
    if any(scores[each] for each in TYPES):  # a set that labels no types scores 0 for each
        by_type = [f"{scores[each]:.2f}" for each in TYPES]
        forced = score_without_abstaining(args.data, slide, nuclei)
        print(f"  Mean class F1 if none were Unknown: {forced}", flush=True)
    found, untyped = scores["found"] / scores["labelled"], np.mean(nuclei.features.nuclei.flags > 0)
    return titled(name), f"{found:.2f}", f"{scores['detection_f1']:.3f}", *by_type, f"{untyped:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=SETS)
    parser.add_argument("--model", default="", help="a shipped nuclei model")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        with plugin_server.connect() as client:
            rows = [row_of(client, args, name, Path(folder)) for name in args.set]
    header = "Set", "Found over labelled", "Detection", *TYPES, "No type"
    publish("nuclei", header, rows, write=as_usual(parser, args, "data"))


if __name__ == "__main__":
    main()
