"""Record a taught model and stored examples of a release, and its results, in the folder OUT.

    git worktree add ../release RELEASE
    PYTHONPATH=../release python tests/release/record_taught.py OUT

What is recorded for 0.2.0 is never recorded again.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import shapely
from shapely.geometry import mapping

VIEW = 0, 1024, 2048, 1024
EXAMPLES = {
    "Epidermis": [(1200, 1430), (1250, 1080), (1160, 1760)],
    "Dermis": [(990, 1290), (940, 1560), (860, 1790)],
}


def square(centre, name):
    outline = mapping(shapely.Point(centre).buffer(40, cap_style="square"))
    properties = {"classification": {"name": name}}
    return {"type": "Feature", "geometry": outline, "properties": properties}


def record(client, out):
    """Each result is of the demo slide."""
    from plugin_server.assets import DEMO_SLIDE

    examples = [square(at, name) for name, places in EXAMPLES.items() for at in places]
    model = out / "taught.safetensors"
    client.teach(DEMO_SLIDE, examples, output=model, region=VIEW)
    outlines = client.tissue(DEMO_SLIDE, tissue_model=model, region=VIEW).features
    (out / "taught.geojson").write_text(json.dumps(list(outlines)) + "\n")

    Path("dermis.geojson").write_text(json.dumps(examples[3:4]))
    Path("slides.csv").write_text(f"slide\n{DEMO_SLIDE}\n")
    client.scan("slides.csv", "run", like="dermis.geojson", like_slide=str(DEMO_SLIDE))
    [query] = json.loads(Path("run/manifest.json").read_bytes())["queries"]
    (out / "examples-of-a-run.json").write_text(query["examples"])
    hits = client.find(DEMO_SLIDE, like=examples[3:4], region=VIEW, top=3).features
    (out / "like.geojson").write_text(json.dumps(list(hits)) + "\n")


def main(out):
    import plugin_server

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("empty.toml").touch()
        os.environ["SLIDEQUERY_CONFIG"] = str(Path(folder, "empty.toml"))
        os.environ["SLIDEQUERY_CACHE"] = str(Path(folder, "cache"))
        with plugin_server.connect() as client:
            record(client, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
