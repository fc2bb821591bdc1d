"""Record runs of release 0.2.0 in the folder OUT. They are never recorded again.

    PYTHONPATH=RELEASE python tests/release/record_runs.py tests/release/0.2.0/runs

Their slides are those of `0.1.0`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import shapely
from record import PLACEHOLDER

FIND, ASK = "stroma", "How much stroma is there?"


def example(name, *corners):
    geometry = shapely.geometry.mapping(shapely.box(*corners))
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"classification": {"name": name}},
    }


def record(client):
    """Write the runs into the working folder."""
    queries = {"find": FIND, "ask": ASK, "measure": True, "vlm": "none"}
    client.scan("slides.csv", "finished", **queries)
    client.scan("slides.csv", "unfinished", measure=True, shard="0/2")
    examples = [example("Dermis", 10, 10, 110, 110), example("Epidermis", 200, 60, 300, 160)]
    client.teach("slides/a.tiff", examples, name="skin")
    client.scan("slides.csv", "taught", measure=True, tissue_model="skin", shard="0/2")


def main(out):
    import plugin_server

    first = Path(__file__).resolve().with_name("0.1.0")
    with tempfile.TemporaryDirectory() as temporary, tempfile.TemporaryDirectory() as cache:
        folder = Path(temporary).resolve()
        os.chdir(folder)
        Path(cache, "empty.toml").touch()
        os.environ["SLIDEQUERY_CONFIG"] = str(Path(cache, "empty.toml"))
        os.environ["SLIDEQUERY_CACHE"] = str(Path(cache, "cache"))
        os.environ["SLIDEQUERY_TISSUE_MODELS"] = str(folder / "models")
        shutil.copytree(first / "slides", "slides")
        shutil.copy(first / "slides.csv", ".")
        with plugin_server.connect() as client:
            record(client)
        shutil.rmtree("slides")
        for file in [*folder.rglob(".lock"), *folder.rglob("report.html")]:
            file.unlink()
        for file in [*folder.rglob("manifest.json"), *folder.rglob("*.csv")]:
            file.write_bytes(file.read_bytes().replace(bytes(folder), PLACEHOLDER.encode()))
        shutil.copytree(folder, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
