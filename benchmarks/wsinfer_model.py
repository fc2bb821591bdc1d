"""Fit a ResNet-34 briefly, and save it in WSInfer's format. It stands in for published weights.

WSINFER_PYTHON benchmarks/wsinfer_model.py DATA FOLDER

It runs in WSInfer's environment, so the network is torchvision's and owes nothing to slidequery.
"""

import csv
import json
import sys
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision import models, transforms

MEAN, STD = [0.7238, 0.5716, 0.6779], [0.1120, 0.1459, 0.1089]
CONFIG = {
    "spec_version": "1.0",
    "architecture": "resnet34",
    "num_classes": 2,
    "class_names": ["Other", "Tumor"],
    "patch_size_pixels": 350,
    "spacing_um_px": 0.25,
    "transform": [
        {"name": "Resize", "arguments": {"size": 224}},
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}},
    ],
}
TILE_PX = 190
"""A tile of Kather's at the model's scale."""
STEPS = [(64, 32)] * 60 + [(TILE_PX, 12)] * 12
"""The side of each step's crops, and their number. Small crops are quicker to learn from."""


def main(data, folder):
    torch.manual_seed(0)
    tiles = data / "data/kather2016"
    with (tiles / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    paths = {path.stem: path for path in (tiles / "images").iterdir()}
    by_class = [[r for r in rows if (r["class"] == "tumour") == it] for it in (False, True)]
    network = models.resnet34(num_classes=2, zero_init_residual=True)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, len(STEPS))
    for side, count in STEPS:
        prepare = transforms.Compose(
            [
                transforms.Resize(TILE_PX),
                transforms.RandomCrop(side),
                transforms.ColorJitter(0.2, 0.2, 0.2, 0.04),
                transforms.ToTensor(),
                transforms.Normalize(MEAN, STD),
            ]
        )
        labels = torch.arange(count) % 2
        drawn = [by_class[it][torch.randint(len(by_class[it]), ())] for it in labels]
        images = [prepare(Image.open(paths[row["image"]]).convert("RGB")) for row in drawn]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(torch.stack(images)), labels).backward()
        optimiser.step()
        schedule.step()
    folder.mkdir(parents=True, exist_ok=True)
    save_file(network.eval().state_dict(), folder / "model.safetensors")
    torch.jit.script(network).save(str(folder / "torchscript_model.pt"))
    (folder / "card.toml").write_text('classes.Other.role = "benign"\n')
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=1))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
