"""How many good fields get a warning about their quality, and how many spoilt ones do.

python -m benchmarks.quality DATA [--every N]

Each field is read as a slide of its own. Every Nth is also blurred, faded and given a wrong scale.
"""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile
from PIL import ImageFilter

import plugin_server
from benchmarks.tables import as_usual, publish
from plugin_server.core.notes import Code
from recipes.nuclei.dataset import read_image, read_index
from recipes.nuclei.painting import STAINS

SETS = "brca_m2c", "consep", "monuseg", "atlas_fields"
WARNINGS = {
    "focus": Code.FOCUS,
    "stain": Code.WEAK_STAIN,
    "scale": Code.IMPLAUSIBLE_SCALE,
    "glass": Code.TINTED_GLASS,
    "ink": Code.INK,
}


def faded(image, left):
    """With only the share `left` of its haematoxylin."""
    density = -np.log((np.asarray(image, np.float32) + 1) / 256)
    mixing = np.linalg.inv(STAINS) @ np.diag([left, 1, 1]) @ STAINS
    return (256 * np.exp(-density @ mixing) - 1).clip(0, 255).astype(np.uint8)


def spoilt(image, mpp):
    """Yield a name, the warning that is due, the pixels and their stated size."""
    yield "A blur of 1 µm", "focus", image.filter(ImageFilter.GaussianBlur(1 / mpp)), mpp
    yield "A quarter of the haematoxylin", "stain", faded(image, 0.25), mpp
    yield "Twice the true pixel size", "scale", image, 2 * mpp
    yield "Half the true pixel size", "scale", image, mpp / 2


def warnings_of(client, folder, pixels, mpp):
    path = folder / "field.tif"
    path.unlink(missing_ok=True)
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"}
    tifffile.imwrite(path, np.asarray(pixels), tile=(256, 256), metadata=None, **scale)
    found = client.nuclei(path, assume_he=True, mpp=mpp)  # with mpp, a wrong scale is only noted
    codes = {note.code for note in found.summary.coded_notes}
    return [kind for kind, code in WARNINGS.items() if code in codes]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--every", type=int, default=5)
    args = parser.parse_args()
    data, tried, caught = args.data / "data", Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = str(Path(folder) / "cache")
        with plugin_server.connect() as client:
            for name in SETS:
                rows = read_index(data / name, "train") + read_index(data / name, "test")
                found = []
                for number, row in enumerate(rows):
                    image, mpp = read_image(data / name, row["image"]), float(row["mpp"])
                    found.append(warnings_of(client, Path(folder), image, mpp))
                    tried["None"] += 1
                    caught["None"] += bool(found[-1])
                    for fault, due, *slide in () if number % args.every else spoilt(image, mpp):
                        tried[fault] += 1
                        caught[fault] += due in warnings_of(client, Path(folder), *slide)
                kinds = dict(Counter(kind for each in found for kind in each))
                print(f"{name}: {found.count([])} of {len(rows)} without a warning; {kinds}")
    table = [(fault, f"{caught[fault]} of {count}") for fault, count in tried.items()]
    publish(
        "quality", ("Fault", "Fields with a warning"), table, write=as_usual(parser, args, "data")
    )


if __name__ == "__main__":
    main()
