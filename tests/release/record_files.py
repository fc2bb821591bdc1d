"""Record the surface of release 0.2.0, and one of each further file that it writes, in OUT.

    PYTHONPATH=RELEASE python tests/release/record_files.py tests/release/0.2.0

They are never recorded again.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from PIL import Image

SLIDE = Path(__file__).resolve().with_name("0.1.0") / "slides/a.tiff"
QUESTIONS = "How many lymphocytes are there?", "And stromal cells?"
NEW_SETTINGS = """\
tissue_models = '/RECORDED/models'
encoders = "dinov2-small"
text_encoder = "siglip-base"
"""


def write_region_network(path):
    """A checkpoint of version 2 that is a few kilobytes. It pins the format and knows nothing."""
    from pknet.card import read_card
    from pknet.checkpoint import read_network, write_network
    from pknet.networks.paper import PKNet

    shipped = read_card("regions")
    small = replace(shipped.config, width=16, hidden=16, restricted=False)
    write_network(PKNet(small, read_network(shipped).language.bert), Path("start.safetensors"), {})
    with Image.open(SLIDE) as image:
        image.save("a.png")
    line = {"image": "a.png", "bbox": [20, 20, 200, 160], "expression": "epidermis", "mpp": 0.5}
    Path("train.jsonl").write_text(f"{json.dumps(line)}\n" * 4)
    train = "train train.jsonl --init start.safetensors --epochs 150 -o trained.safetensors"
    subprocess.run([sys.executable, "-m", "plugin_server", *train.split()], check=True)
    shutil.copy("trained.safetensors", path)


def record(client, out):
    from record import SETTINGS
    from record_taught import EXAMPLES, VIEW, square
    from surface import surface

    from plugin_server.assets import DEMO_SLIDE

    (out / "surface.txt").write_text("\n".join(surface()) + "\n", encoding="utf-8")
    (out / "settings.toml").write_text(SETTINGS + NEW_SETTINGS)
    first = client.ask(SLIDE, QUESTIONS[0], vlm="none", region=(0, 0, 320, 240))
    client.ask(SLIDE, QUESTIONS[1], vlm="none", follow=first).save(out / "follow-up.geojson")
    client.embed(SLIDE).save(out / "embeddings.h5")
    for ending in ("parquet", "h5ad"):
        client.export_nuclei(SLIDE, out / f"nuclei.{ending}", region=(0, 0, 160, 160))

    examples = [square(at, name) for name, places in EXAMPLES.items() for at in places]
    model = out / "taught-on-breast-1.safetensors"
    client.teach(DEMO_SLIDE, examples, output=model, region=VIEW, nuclei_model="breast-1")
    outlines = client.tissue(DEMO_SLIDE, tissue_model=model, region=VIEW).features
    model.with_suffix(".geojson").write_text(json.dumps(list(outlines)) + "\n")

    write_region_network(weights := out / "trained.safetensors")
    hits = client.find(SLIDE, "epidermis", weights=weights).features
    weights.with_suffix(".geojson").write_text(json.dumps(list(hits)) + "\n")


def main(out):
    import plugin_server

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("settings.toml").write_text("pknet_threshold = 0\n")
        os.environ["SLIDEQUERY_CONFIG"] = str(Path(folder, "settings.toml"))
        os.environ["SLIDEQUERY_CACHE"] = str(Path(folder, "cache"))
        with plugin_server.connect() as client:
            record(client, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
