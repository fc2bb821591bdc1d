"""Scores the types of nuclei in the model-labelled circles of the atlas's cases.

    python -m benchmarks.nuclei_atlas DATA [--split test] [--clones DIR] [--cases NAME ...]

Each case's fields are laid out as a slide, and its nuclei are found as a user would find them.
Shares are of all nuclei, `Unknown` among them. Debris is not counted.
"""

import argparse
import importlib
import math
import os
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import plugin_server
from benchmarks.tables import as_usual, publish
from plugin_server.core.classes import UNKNOWN, Role, class_named
from plugin_server.study.nuclei_sources import without_debris

SOLID = "Epithelium or other tumour"
GROUPS = {"Epithelium": SOLID, "Other tumour": SOLID, "Immune cells": "Lymphoid", "Blood": "Blood"}


def make_slides(data, folder, split, clones, cases):
    """Runs `atlas.py make` for the chosen cases. Returns that module and their names."""
    sys.path.insert(0, str(data / "tools"))
    atlas = importlib.import_module("atlas")
    names = [name for name, row in atlas.CASES.items() if row["split"] == split]
    if strays := set(cases or ()) - set(names):
        raise SystemExit(f"The {split} split has no case {min(strays)}.")
    names = cases or names
    lacking = [name for name in names if not (folder / f"{name}.csv").exists()]
    atlas.CASES = {name: atlas.CASES[name] for name in lacking}
    atlas.make(folder, split, clones)
    return atlas, names


def tallies_of(nuclei, marks, mpp):
    """For each group of circles: its nuclei, lymphocytes, Unknown nuclei and mm²."""
    tallies = defaultdict(Counter)
    for mark in marks:
        centre, radius = (float(mark["x"]) * mpp, float(mark["y"]) * mpp), float(mark["radius_um"])
        counts = nuclei[np.hypot(*(nuclei.xy_um - centre).T) <= radius].counts()
        tallies[GROUPS.get(mark["class"], "other")].update(
            nuclei=sum(counts.values()),
            lymphocytes=sum(n for it, n in counts.items() if class_named(it).role is Role.IMMUNE),
            unknown=counts[UNKNOWN],
            mm2=math.pi * radius**2 / 1e6,
        )
    return tallies


def share(tally, name="lymphocytes"):
    return tally[name] / tally["nuclei"] if tally["nuclei"] else math.nan


def row_of(title, tally):
    density = tally["nuclei"] / (tally["mm2"] or math.nan)
    return title, f"{density:,.0f}", f"{share(tally):.1%}", f"{share(tally, 'unknown'):.1%}"


def report(by_case, write):
    cases = {case: it[SOLID] for case, it in by_case.items() if it[SOLID]["nuclei"]}
    ranked = sorted(cases, key=lambda case: -share(cases[case]))
    header = "Circles of", "Nuclei a mm²", "Lymphocytes", "`Unknown`"
    publish("nuclei-by-case", header, [row_of(it, cases[it]) for it in ranked], write=False)
    rows = [
        row_of(group, sum((it[group] for it in by_case.values()), Counter()))
        for group in dict.fromkeys(GROUPS.values())
    ]
    rows[1:1] = [row_of("The same, on the worst slide", cases[it]) for it in ranked[:1]]
    publish("nuclei-atlas", header, rows, write=write)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--clones", type=Path, help="needed for any other split than test")
    parser.add_argument("--cases", nargs="+", metavar="NAME")
    parser.add_argument("--nuclei-model", default="")
    parser.add_argument("--keep", type=Path, help="a folder for the slides and their index")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, by_case = args.keep or Path(scratch), {}
        os.environ["SLIDEQUERY_CACHE"] = str(folder / "cache")
        atlas, cases = make_slides(args.data, folder, args.split, args.clones, args.cases)
        with plugin_server.connect() as client:
            for case in cases:
                slide = folder / f"{case}.tiff"
                found = client.nuclei(slide, mpp=atlas.MPP, nuclei_model=args.nuclei_model)
                if any(note.code == "implausible_scale" for note in found.summary.coded_notes):
                    print(f"{case} would be stopped for its pixel size, unless that is confirmed.")
                marks = atlas.read_rows(slide.with_suffix(".csv"))
                by_case[case] = tallies_of(without_debris(found.features.nuclei), marks, atlas.MPP)
    report(by_case, as_usual(parser, args, "data", "keep"))


if __name__ == "__main__":
    main()
