"""Nuclei and `find` against labelled nuclei, through the product and ../shared/tools.

python benchmarks/accuracy.py ../shared [--split tune] [--set brca_m2c consep crchisto]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import plugin_server
from pathrag.nuclei.dataset import read_fields

WORDINGS = {
    "Lymphocyte": [
        "lymphocytic infiltrate",
        "TILs",
        "chronic inflammation",
        "immune cells",
        "lymphoid aggregates",
        "dense lymphocytic infiltrate",
    ],
    "Epithelial": [
        "tumour cells",
        "tumor",
        "invasive carcinoma",
        "malignant epithelium",
        "nests of cancer cells",
    ],
    "Stromal": ["stroma", "connective tissue", "fibroblasts", "desmoplastic stroma", "fibrosis"],
}


def tool(shared, name, *arguments):
    command = [sys.executable, shared / "tools" / name, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def make_slide(shared, name, split, folder):
    """The split `tune` is the part of brca_m2c's train split that no model was fitted on."""
    data = shared / "data" / name
    if split == "tune":
        subset = folder / "tune"
        subset.mkdir()
        for entry in ("images", "nuclei.csv"):
            (subset / entry).symlink_to((data / entry).resolve())
        rows = [(field.name, "tune", 0.5) for field in read_fields(data, "tune")]
        with (subset / "index.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("image", "split", "mpp"), *rows])
        data = subset
    tool(shared, "make_slide.py", data, folder / f"{name}.tiff", "--split", split)
    return folder / f"{name}.tiff"


def score(shared, slide, result, task, *options):
    result.save(slide.with_suffix(".geojson"))
    files = slide.with_suffix(".csv"), slide.with_suffix(".geojson")
    return json.loads(tool(shared, "score.py", task, *files, *options))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=["brca_m2c", "consep", "crchisto"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        with plugin_server.connect() as client:
            for name in args.set:
                slide = make_slide(args.shared, name, args.split, Path(folder))
                print(name, "nuclei", score(args.shared, slide, client.nuclei(slide), "nuclei"))
                for target, wordings in WORDINGS.items():
                    for wording in wordings if name == "brca_m2c" else wordings[:1]:
                        found = client.find(slide, wording, grounder="cells")
                        figures = score(args.shared, slide, found, "find", "--target", target)
                        print(name, repr(wording), figures)


if __name__ == "__main__":
    main()
