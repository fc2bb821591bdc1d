"""Scores the default tissue map on the model-labelled circles of the atlas's test cases.

    python -m benchmarks.tissue_atlas DATA [--keep FOLDER]

Each case's fields are laid out as a slide and mapped as a user would map it. These cases are
the only independent test of the map, so run this to report a finished model, never to choose one.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import plugin_server
from benchmarks.accuracy import tool
from benchmarks.tables import publish

HEADER = "Points", "Right", "`Unknown`", "Wrong", "Slides over 20% wrong", "Wrong on the worst"


def row_of(scores):
    """From what `atlas.py score` prints."""
    shares = [f"{scores[verdict]:.1%}" for verdict in ("right", "unknown", "wrong")]
    wrong = scores["wrong_by_case"].values()
    bad = sum(share > 0.2 for share in wrong)
    return scores["marks"], *shares, f"{bad} of {len(wrong)}", f"{max(wrong):.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        os.environ["SLIDEQUERY_CACHE"] = str(Path(scratch, "cache"))
        tool(arguments.data, "atlas.py", "make", folder)
        with plugin_server.connect() as client:
            for slide in sorted(folder.glob("*.tiff")):
                client.tissue(slide).save(slide.with_suffix(".geojson"))
        scores = tool(arguments.data, "atlas.py", "score", folder)
    print(scores)
    publish("tissue-atlas", HEADER, [row_of(json.loads(scores))])


if __name__ == "__main__":
    main()
