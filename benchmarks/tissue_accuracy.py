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

from benchmarks.accuracy import titled, tool
from benchmarks.tables import as_usual, publish

SETS = "kather2016", "crc_val_more", "ebhi_seg", "wsss4luad", "ocdc", "bcss"
CLASSES = "Epithelium", "Stroma", "Immune cells", "Fat", "Necrosis"
COLON_SET, COLON_CLASSES = "ebhi_seg", ("Tumor", "Benign")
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


def row_of(data, name, model, classes, split, folder):
    """Also prints each class's area over its labelled area, which the table leaves out."""
    slide = folder / f"{name}-{split}.tiff"
    if not slide.exists():
        tool(data.parent, "tissue.py", "make", data / name, slide, "--split", split)
    result = outline(slide, model, folder)
    scores = json.loads(tool(data.parent, "tissue.py", "score", slide, result))
    print(name, model, scores, flush=True)
    dice = [f"{scores[kind]['dice']:.2f}" if kind in scores else "" for kind in classes]
    return titled(name), *dice, f"{shares(result).get('Unknown', 0):.0%}"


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
    parser.add_argument("--set", nargs="+", default=[*SETS, "slides"])
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    data, split = arguments.data.resolve() / "data", arguments.split
    write = as_usual(parser, arguments, "data", "keep")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        sets = [name for name in SETS if name in arguments.set]
        rows = [row_of(data, name, "default", CLASSES, split, folder) for name in sets]
        publish("tissue", ("Set", *CLASSES, "`Unknown`"), rows, write=write)
        if COLON_SET in sets:
            row = row_of(data, COLON_SET, "colon", COLON_CLASSES, split, folder)
            publish("tissue-colon", ("Set", *COLON_CLASSES, "`Unknown`"), [row], write=write)
        for name in REAL_SLIDES if "slides" in arguments.set else ():
            score_real_slide(data, name, folder)


if __name__ == "__main__":
    main()
