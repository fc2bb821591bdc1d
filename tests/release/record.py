"""Record files that release 0.1.0 writes, in the folder OUT.

    git worktree add ../release 7f20c86
    PYTHONPATH=../release python tests/release/record.py OUT

What is recorded for 0.1.0 is never recorded again: a later release gets a folder of its own.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import openslide
import tifffile

PLACEHOLDER = "/RECORDED"
"""Stands in the files for the folder in which they were written."""
SETTINGS = """\
format_version = 1
cache = '/RECORDED/cache'
max_cache_gb = 50
device = "cpu"
icc = false
weights = '/RECORDED/trained.safetensors'
pknet_mpp = 0.5
pknet_threshold = 0.4
vlm = "none"
reasoner = "same"
knowledge_llm = "none"
other_models = "smolvlm"
vlm_api_key = "first"
reasoner_api_key = "second"
knowledge_llm_api_key = "third"
endpoint_timeout_s = 60
endpoint_retries = 1
endpoint_concurrency = 2
token = "a token for the tests alone"
tls_cert = '/RECORDED/cert.pem'
tls_key = '/RECORDED/key.pem'
tls_ca = '/RECORDED/ca.pem'
allowed_hosts = "pathology.example.org"
max_requests = 8
max_scans = 2
max_upload_gb = 5
stalled_client_s = 30
worker_timeout_s = 900
log_queries = true
runs = '/RECORDED/runs'
ray_wait_s = 60
"""


def write_slides(folder):
    from plugin_server.assets import DEMO_SLIDE

    folder.mkdir()
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        for name, corner in {"a": (900, 780), "b": (1050, 1900)}.items():
            tifffile.imwrite(
                folder / f"{name}.tiff",
                np.asarray(slide.read_region(corner, 0, (320, 320)).convert("RGB")),
                tile=(160, 160),
                compression="jpeg",
                compressionargs={"level": 85},
                resolution=(2e4, 2e4),
                resolutionunit="centimeter",
                metadata=None,
            )


def write_small_network(path):
    """A start for `train --init` that is a few kilobytes. It pins the format and finds nothing."""
    from pknet.checkpoint import write_network
    from pknet.config import Convolution, compact
    from pknet.training.start import new_network

    layers = (
        Convolution((0,), 8, stride=2),
        Convolution((1,), 8, stride=2),
        Convolution((2,), 4, 1, relu=False),
    )
    write_network(new_network(replace(compact(layers), width=16, hidden=16)), path, {})


def record(client):
    """Write the files into the working folder."""
    import pknet

    queries = {"find": "epithelial cells", "ask": "How many lymphocytes are there?", "vlm": "none"}
    Path("slides.csv").write_text("slide,arm\nslides/a.tiff,treated\nslides/b.tiff,control\n")
    client.scan("slides.csv", "finished", **queries)
    client.scan("slides.csv", "unfinished", shard="0/2", **queries)
    client.scan(
        "slides.csv", "unfinished-pknet", find="epithelial cells", grounder="pknet", shard="0/2"
    )
    client.ask("slides/a.tiff", queries["ask"], vlm="none").save("answer.geojson")
    Path("settings.toml").write_text(SETTINGS)

    with openslide.OpenSlide("slides/a.tiff") as slide:
        image = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
    image.save("a.png")
    line = {"image": "a.png", "bbox": [20, 20, 200, 160], "expression": "epidermis", "mpp": 0.5}
    Path("train.jsonl").write_text(f"{json.dumps(line)}\n" * 4)
    write_small_network(Path("start.safetensors"))
    train = "train train.jsonl --init start.safetensors --epochs 2 -o trained.safetensors"
    subprocess.run([sys.executable, "-m", "plugin_server", *train.split()], check=True)
    grounded = pknet.load("trained.safetensors").ground(image, "epidermis", mpp=0.5)
    expected = {
        "counts": {name: client.index(f"slides/{name}.tiff").counts for name in "ab"},
        "trained": {"box_xyxy": list(grounded.box_xyxy), "score": grounded.score},
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for name in ("a.png", "train.jsonl", "start.safetensors", "empty.toml"):
        Path(name).unlink()


def main(out):
    import plugin_server

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        os.chdir(folder)
        Path("empty.toml").touch()
        os.environ["SLIDEQUERY_CONFIG"] = str(folder / "empty.toml")
        os.environ["SLIDEQUERY_CACHE"] = str(folder / "cache")
        write_slides(folder / "slides")
        with plugin_server.connect() as client:
            record(client)
        for file in [*folder.rglob(".lock"), *folder.rglob("report.html")]:
            file.unlink()
        for file in [*folder.rglob("manifest.json"), *folder.rglob("summary.csv")]:
            file.write_bytes(file.read_bytes().replace(bytes(folder), PLACEHOLDER.encode()))
        shutil.copytree(folder, out, ignore=shutil.ignore_patterns("cache"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
