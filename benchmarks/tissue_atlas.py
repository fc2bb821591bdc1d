"""Scores the default tissue map on the model-labelled circles of the atlas's test cases.

    python -m benchmarks.tissue_atlas DATA [--keep FOLDER]

Each case's fields are laid out as a slide and mapped as a user would map it.
"""

import argparse
import os
import tempfile
from pathlib import Path

import plugin_server
from benchmarks.accuracy import tool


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
        print(tool(arguments.data, "atlas.py", "score", folder))


if __name__ == "__main__":
    main()
