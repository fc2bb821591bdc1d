"""What the default tissue model calls test images that have one label each, or none for tissue.

python -m benchmarks.tissue_elsewhere DATA

It shows necrosis that is found, or invented, away from the one field that has a mask of it.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.tables import publish
from pathrag.tissue import GLASS_LABEL, TISSUE_MPP, UNKNOWN_LABEL, load_tissue_model
from pathrag.tissue.constants import CELL_PX
from pathrag.tissue.extractor import TissueExtractor

GROUPS = {
    "Necrotic osteosarcoma": ("osteosarcoma", "necrotic_tumour"),
    "Debris in colon": ("crc_val_tiles", "DEB"),
    "Viable osteosarcoma": ("osteosarcoma", "viable_tumour"),
    "Tissue beside osteosarcoma": ("osteosarcoma", "non_tumour"),
    "`brca_m2c`": ("brca_m2c", None),
    "`monuseg`": ("monuseg", None),
    "`consep`": ("consep", None),
    "`crchisto`": ("crchisto", None),
}
OSTEOSARCOMA_MPP = 0.9
"""An estimate, since the set states none."""
MIRRORED_CELLS = 8


def images(folder, kind):
    with (folder / "index.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    for row in rows:
        if row.get("class") == kind:
            image = Image.open(next(folder.glob(f"images/{row['image']}.*"))).convert("RGB")
            scale = float(row["mpp"] or OSTEOSARCOMA_MPP) / TISSUE_MPP
            size = round(image.width * scale), round(image.height * scale)
            pixels = image.resize(size, Image.Resampling.LANCZOS)
            yield np.pad(pixels, [(MIRRORED_CELLS * CELL_PX,) * 2] * 2 + [(0, 0)], "symmetric")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data / "data"
    extractor, model = TissueExtractor(), load_tissue_model("default")
    inner = np.s_[MIRRORED_CELLS:-MIRRORED_CELLS]
    rows = []
    for title, (name, kind) in GROUPS.items():
        features = extractor.features_batch(list(images(data / name, kind)))
        labels = np.concatenate(
            [model.classify(each)[0][inner, inner].ravel() for each in features]
        )
        counts = np.bincount(labels, minlength=len(model.classes) + 2)[UNKNOWN_LABEL:]
        figures = [f"{count / (labels != GLASS_LABEL).sum():.1%}" for count in counts]
        shares = dict(zip(("Unknown", *model.classes), figures, strict=True))
        print(title, shares, flush=True)
        rows.append((f"{title} ({len(features)})", shares["Necrosis"], shares["Unknown"]))
    publish("necrosis", ("Images", "Called necrosis", "`Unknown`"), rows)


if __name__ == "__main__":
    main()
