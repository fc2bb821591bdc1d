"""The tissue map against labelled tissue, through `slidequery tissue` and the scoring tool.

python -m benchmarks.tissue_accuracy DATA [--split train] [--set NAME ...] [--keep FOLDER]

DATA is the folder that holds `data` and `tools`. The set `slides` stands for the labelled points
on two real slides. With --keep, the slides, the outlines and the previews stay in that folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from shapely.geometry import shape

from benchmarks.accuracy import tool

TARGETS = {
    ("kather2016", "default"): {
        "Epithelium": 0.93, "Stroma": 0.78, "Immune cells": 0.92, "Necrosis": 0.55, "Fat": 0.90,
    },
    ("crc_val_more", "default"): {
        "Epithelium": 0.90, "Stroma": 0.90, "Immune cells": 0.90, "Fat": 0.90,
    },
    ("ebhi_seg", "default"): {"Epithelium": 0.88},
    ("wsss4luad", "default"): {"Epithelium": 0.82, "Stroma": 0.82},
    ("ocdc", "default"): {"Epithelium": 0.87},
    ("bcss", "default"): {"Epithelium": 0.83, "Stroma": 0.55, "Necrosis": 0.65},
    ("ebhi_seg", "colon"): {"Tumor": 0.86, "Benign": 0.86},
}  # fmt: skip
REAL_SLIDES = "cmu_small_region.svs", "atlas_mesothelioma_crop.tiff"


def outline(slide, model, folder):
    result = folder / f"{slide.stem}.{model}.geojson"
    command = [sys.executable, "-m", "plugin_server", "tissue", slide, "--tissue-model", model]
    command += ["-o", result, "--preview", result.with_suffix(".png")]
    environment = os.environ | {"SLIDEQUERY_CACHE": str(folder / "cache")}
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return result


def shares(result):
    areas = Counter()
    for feature in json.loads(result.read_text("utf-8"))["features"]:
        areas[feature["properties"]["classification"]["name"]] += shape(feature["geometry"]).area
    return {name: area / areas.total() for name, area in areas.most_common()}


def score_set(data, name, model, split, folder):
    slide = folder / f"{name}-{split}.tiff"
    if not slide.exists():
        tool(data.parent, "tissue.py", "make", data / name, slide, "--split", split)
    result = outline(slide, model, folder)
    scores = json.loads(tool(data.parent, "tissue.py", "score", slide, result))
    unknown = shares(result).get("Unknown", 0)
    for kind, target in TARGETS[name, model].items():
        if found := scores.get(kind):
            figures = f"{found['dice']:.3f} | {target:.2f} | {found['area_ratio']:.2f}"
            print(f"| {name} | {model} | {kind} | {figures} | {unknown:.1%} |", flush=True)


def score_real_slide(data, name, folder):
    slide = data / "slides" / name
    result = outline(slide, "default", folder)
    spots = tool(data.parent, "tissue.py", "spots", slide.with_name("spots.csv"), slide, result)
    print(f"\n{name}: {spots.strip()}")
    print(", ".join(f"{kind} {share:.1%}" for kind, share in shares(result).items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=[*dict(TARGETS.keys()), "slides"])
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    data = arguments.data.resolve() / "data"
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        print("| Set | Model | Class | Dice | Target | Area ratio | Unknown |")
        print("| --- " * 7 + "|")
        for name, model in TARGETS:
            if name in arguments.set:
                score_set(data, name, model, arguments.split, folder)
        for name in REAL_SLIDES if "slides" in arguments.set else ():
            score_real_slide(data, name, folder)


if __name__ == "__main__":
    main()
