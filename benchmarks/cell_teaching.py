"""What a few clicks do to the cell types, through the product and the scoring tools.

python -m benchmarks.cell_teaching DATA [--split train] [--case NAME ...] [--draws 5]

DATA is the folder that holds `data` and `tools`. Each set's fields are laid out as one slide.
Clicks are drawn at random from its labelled nuclei, as points, whether or not they were detected.
Clicked nuclei are left out of the scores, with and without the model. The manual gives the cases
that have a title, and the others run only when `--case` names them.
"""

import argparse
import csv
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.spatial import KDTree

import plugin_server
from benchmarks.accuracy import TYPES
from benchmarks.tables import as_usual, publish

RARE = "Macrophage", "Neutrophil"


class Case(NamedTuple):
    data: str
    clicks: dict[str, int]
    only_mistakes: bool = False
    """Click only on nuclei that the shipped model has wrong or Unknown."""


CASES = {
    **{name: Case(name, dict.fromkeys(TYPES, 20)) for name in ("consep", "crchisto", "brca_m2c")},
    "consep, 3 clicks": Case("consep", dict.fromkeys(TYPES, 3)),
    "consep, one class": Case("consep", {"Lymphocyte": 10}),
    "consep, mistakes": Case("consep", dict.fromkeys(TYPES, 20), True),
    "brca_m2c, mistakes": Case("brca_m2c", dict.fromkeys(TYPES, 20), True),
    "monusac, new classes": Case("monusac", dict.fromkeys(RARE, 10)),
    "monusac, all classes": Case("monusac", dict.fromkeys((*TYPES[:2], *RARE), 10)),
}
TITLES = {
    "consep": "`consep`, 20 a type",
    "crchisto": "`crchisto`, 20 a type",
    "brca_m2c": "`brca_m2c`, 20 a type",
    "monusac, new classes": "`monusac`, 10 for each added type",
}


def labelled_slide(shared, name, split, folder):
    """The slide, and its labelled nuclei as positions in µm and classes."""
    slide = folder / f"{name}-{split}.tiff"
    if not slide.exists():
        tool = runpy.run_path(shared / "tools" / "make_slide.py")
        tool["CLASSES"].update({each.lower(): each for each in RARE})
        arguments = ["", str(shared / "data" / name), str(slide), "--split", split]
        with mock.patch.object(sys, "argv", arguments), mock.patch("builtins.print"):
            tool["main"]()
    with slide.with_suffix(".csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    mpp, xy = float(rows[0]["mpp"]), np.array([(row["x"], row["y"]) for row in rows], float)
    return slide, mpp, xy * mpp, np.array([row["class"] for row in rows])


def typed(client, slide, **options):
    table = client.nuclei(slide, **options).features.nuclei
    return table.xy_um, np.array(table.names)[table.classes]


def class_f1(tool, xy, classes, clicked, found, names):
    """As `score.py nuclei` has it. What lies at a click, or at a nucleus with no class, is out."""
    classes, (found_xy, found_classes) = classes.copy(), found
    classes[clicked] = ""
    distance, nearest = KDTree(xy).query(found_xy)
    counts = (distance > tool["MATCH_UM"]) | (classes[nearest] != "")
    pairs = ((xy[classes == it], found_xy[counts & (found_classes == it)]) for it in names)
    return [tool["match_f1"](*pair) for pair in pairs]


def points(xy_px, name):
    geometry = {"type": "MultiPoint", "coordinates": xy_px.tolist()}
    properties = {"objectType": "annotation", "classification": {"name": name}}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def run(client, shared, case, split, draws, folder):
    """Mean F1 of the shipped types before and after, and the F1 of each added one."""
    tool = runpy.run_path(shared / "tools" / "score.py")
    slide, mpp, xy, classes = labelled_slide(shared, case.data, split, folder)
    names, shipped = [it for it in (*TYPES, *RARE) if it in classes], typed(client, slide)
    distance, nearest = KDTree(shipped[0]).query(xy)
    is_mistake = (distance < 3) & (shipped[1][nearest] != classes)
    before, after, seconds = [], [], []
    for draw in range(draws):
        rng, pool = np.random.default_rng(draw), is_mistake | (not case.only_mistakes)
        clicks = {
            name: rng.permutation(np.flatnonzero(pool & (classes == name)))[:count]
            for name, count in case.clicks.items()
        }
        examples = [points(xy[rows] / mpp, name) for name, rows in clicks.items()]
        start = time.perf_counter()
        model = client.teach(slide, examples, cells=True).summary.model
        seconds.append(time.perf_counter() - start)
        truth = xy, classes, np.concatenate(list(clicks.values()))
        before.append(class_f1(tool, *truth, shipped, names))
        after.append(class_f1(tool, *truth, typed(client, slide, cell_model=model), names))
    before, after, old = np.array(before), np.array(after), np.isin(names, TYPES)
    gains = (after - before)[:, old].mean(axis=1)
    added = [
        f"{name} {scores.mean():.2f} ({scores.min():.2f} to {scores.max():.2f})"
        for name, scores in zip(names, after.T, strict=True)
        if name not in TYPES
    ]
    spread = f"{gains.mean():+.3f} ({gains.min():+.3f} to {gains.max():+.3f})"
    print(f"{case}: a gain of {spread}, taught in {np.median(seconds):.1f} s", flush=True)
    return f"{before[:, old].mean():.3f}", f"{after[:, old].mean():.3f}", ", ".join(added)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--case", nargs="+", default=list(TITLES), choices=CASES)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--work", type=Path, help="keep the slides and their index here")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.work or Path(temporary)
        folder.mkdir(exist_ok=True)
        os.environ["SLIDEQUERY_CACHE"] = str(folder)
        with plugin_server.connect() as client:
            for name in args.case:
                row = run(client, args.data, CASES[name], args.split, args.draws, folder)
                rows.append((TITLES.get(name, name), *row))
    header = "Set and clicks", "Before", "After", "Added types (range)"
    publish("cell-teaching", header, rows, write=as_usual(parser, args, "data", "work"))


if __name__ == "__main__":
    main()
