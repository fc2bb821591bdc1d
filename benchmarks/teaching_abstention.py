"""What a model that was taught carcinoma and stroma on one case calls tissue that it never saw.

python -m benchmarks.teaching_abstention DATA [--clones DIR] [--work DIR]

It lays out model-labelled fields of the atlas's training cases as slides. They come from the work
folder of `recipes.tissue`, and are cut from the clones if that lacks them.
"""

import argparse
import json
import os
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import shapely
import tifffile
from PIL import Image
from scipy import ndimage
from shapely.geometry import mapping, shape

import plugin_server
from benchmarks.tables import publish
from recipes.tissue.fields import FIELD_MPP, LABEL_PX, read_fields
from recipes.tissue.kinds import label_of
from recipes.tissue.sources import Sources

TAUGHT_CASES = "PDAC-benign-vs-malignant", "carcinogenesis", "PDAC-tru-cut"
OTHERS = "other-organs"
CLASSES = "carcinoma", "stroma"
TITLES = {
    ("same case", "carcinoma"): "Carcinoma",
    ("same case", "stroma"): "Stroma",
    ("same case", "benign"): "Benign epithelium",
    ("same case", "other"): "Other tissue",
    ("other organs", "benign"): "Benign epithelium, other organs",
    ("other organs", "other"): "Other tissue, other organs",
}
MPP, FIELD_PX, ACROSS = 0.5, 512, 4
EXAMPLES, EXAMPLE_PX, POINTS, FIELDS_OF_A_KIND = 4, 100, 20, 4


def kinds_in(field):
    """Masks of carcinoma, stroma, benign epithelium and other tissue, where a field has them."""
    groups = {
        "carcinoma": "carcinoma",
        "stroma": "stroma",
        "benign": "benign|squamous|parenchyma",
        "other": "immune|necrosis|fat|blood|mucus|keratin|neural|bone",
    }
    masks = {
        name: (field.labels > 0) & (field.labels & ~label_of(kinds) == 0)
        for name, kinds in groups.items()
    }
    return {name: mask for name, mask in masks.items() if mask.sum() >= 150}


def lay_out(chosen, slide, rng):
    """Writes a square around the middle of each (field, kind), and points of that kind."""
    step = LABEL_PX * FIELD_MPP / MPP
    mosaic = np.full((-(-len(chosen) // ACROSS) * FIELD_PX, ACROSS * FIELD_PX, 3), 243, np.uint8)
    marks = []
    for number, (field, kind) in enumerate(chosen):
        mask, corner = kinds_in(field)[kind], np.array(divmod(number, ACROSS)) * FIELD_PX
        depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
        middle = (np.array(np.unravel_index(depth.argmax(), mask.shape)) + 0.5) * step
        size = [round(side * FIELD_MPP / MPP) for side in field.pixels.shape[1::-1]]
        pixels = np.asarray(Image.fromarray(field.pixels).resize(size, Image.Resampling.BICUBIC))
        pixels = np.pad(pixels, [(FIELD_PX // 2,) * 2] * 2 + [(0, 0)], "reflect")
        (top, left), (y, x) = middle.astype(int), corner
        mosaic[y : y + FIELD_PX, x : x + FIELD_PX] = pixels[top:, left:][:FIELD_PX, :FIELD_PX]
        offsets = (np.argwhere(mask) + 0.5) * step - middle
        offsets = rng.choice(offsets[np.abs(offsets).max(axis=1) < FIELD_PX / 4], POINTS)
        centre = corner + FIELD_PX / 2
        points = (centre + offsets)[:, ::-1].tolist()
        marks.append({"kind": kind, "centre": centre[::-1].tolist(), "points": points})
    resolution = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "centimeter"}
    tifffile.imwrite(slide, mosaic, tile=(256, 256), metadata=None, **resolution)
    slide.with_suffix(".json").write_text(json.dumps(marks))


def make(sources, work, folder):
    rng, by_kind = np.random.default_rng(0), defaultdict(list)
    fields = [f for f in read_fields(sources, work) if f.source == "atlas"]
    for field in (fields[n] for n in rng.permutation(len(fields))):
        if field.slide in TAUGHT_CASES or field.held_out:
            for kind in kinds_in(field):
                by_kind[field.slide if field.slide in TAUGHT_CASES else OTHERS, kind].append(field)
    for case in (*TAUGHT_CASES, OTHERS):
        counts = dict.fromkeys(CLASSES, EXAMPLES + FIELDS_OF_A_KIND)
        counts |= {"benign": 2 * FIELDS_OF_A_KIND, "other": FIELDS_OF_A_KIND}
        if case == OTHERS:
            counts = {"benign": 6 * FIELDS_OF_A_KIND, "other": 4 * FIELDS_OF_A_KIND}
        chosen = [(f, kind) for kind, most in counts.items() for f in by_kind[case, kind][:most]]
        lay_out(chosen, folder / f"{case}.tiff", rng)


def example(mark):
    outline = shapely.Point(mark["centre"]).buffer(EXAMPLE_PX / 2, cap_style="square")
    properties = {"classification": {"name": mark["kind"]}}
    return {"type": "Feature", "geometry": mapping(outline), "properties": properties}


def tally(counts, where, features, marks):
    """Counts what the points of each kind were called."""
    for feature in features:
        outline, name = shape(feature["geometry"]), feature["properties"]["classification"]["name"]
        for mark in marks:
            inside = shapely.contains_xy(outline, mark["points"])
            counts[where, mark["kind"]][name] += int(inside.sum())


def score(folder):
    os.environ["SLIDEQUERY_CACHE"] = str(folder / "cache")
    counts, others = defaultdict(Counter), json.loads((folder / f"{OTHERS}.json").read_bytes())
    with plugin_server.connect() as client:
        for case in TAUGHT_CASES:
            slide = folder / f"{case}.tiff"
            marks = json.loads(slide.with_suffix(".json").read_bytes())
            drawn = [m for k in CLASSES for m in [m for m in marks if m["kind"] == k][:EXAMPLES]]
            model = client.teach(slide, [example(mark) for mark in drawn]).summary.model
            outlined = client.tissue(slide, tissue_model=model).features
            tally(counts, "same case", outlined, [mark for mark in marks if mark not in drawn])
            outlined = client.tissue(folder / f"{OTHERS}.tiff", tissue_model=model).features
            tally(counts, "other organs", outlined, others)
    print(dict(counts))
    rows = [
        (title, *(f"{counts[key][it] / counts[key].total():.0%}" for it in (*CLASSES, "Unknown")))
        for key, title in TITLES.items()
    ]
    publish("untaught", ("Tissue", "Called carcinoma", "Called stroma", "`Unknown`"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--clones", type=Path, default=os.environ.get("CLONES", ".work/clones"))
    parser.add_argument("--work", type=Path, default=".work")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        make(Sources(args.data / "data", args.clones), args.work, Path(folder))
        score(Path(folder))


if __name__ == "__main__":
    main()
