"""Taught models and searches by example against labelled tissue, beside colour and texture alone.

python -m benchmarks.teaching DATA [--split train] [--set NAME ...] [--encoder NAME]

DATA is the folder that holds `data` and `tools`. The set `necrosis` stands for a model
that is taught one class on the `bcss` field and then shown skin.
"""

import argparse
import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import openslide
import shapely
from PIL import Image
from scipy import ndimage, optimize, special
from shapely.geometry import mapping, shape

import plugin_server
from benchmarks.accuracy import titled, tool
from benchmarks.tables import as_usual, publish
from pathrag.tissue.outlines import trace

SETS = "kather2016", "ebhi_seg", "wsss4luad"
LABELS = ["", "Tumor", "Benign", "Stroma", "Immune cells", "Necrosis", "Fat", "Other"]
LABEL_PX, CELL_PX, STRIP_PX = 4, 16, 512


def class_of(feature):
    return feature["properties"]["classification"]["name"]


def made(data, name, split, folder):
    """A set as one slide, and five examples of each class."""
    slide = folder / f"{name}-{split}.tiff"
    if not slide.exists():
        options = "--split", split, "--examples", "5"
        tool(data.parent, "tissue.py", "make", data / name, slide, *options)
    return slide, json.loads(slide.with_suffix(".examples.geojson").read_text())["features"]


def scored(data, slide, features, what):
    result = slide.with_suffix(f".{what}.geojson")
    result.write_text(json.dumps({"type": "FeatureCollection", "features": list(features)}))
    return json.loads(tool(data.parent, "tissue.py", "score", slide, result))


def colour_and_texture(slide):
    """For each 8 µm cell: optical densities, their spread and their gradients, at three scales."""
    strips = []
    with openslide.OpenSlide(slide) as reader:
        width, height = reader.dimensions
        for top in range(0, height, STRIP_PX):
            image = reader.read_region((0, top), 0, (width, STRIP_PX)).convert("RGB").reduce(2)
            density = -np.log((np.asarray(image, np.float32) + 8) / 263)
            grey = density.mean(axis=2)
            edges = [ndimage.gaussian_gradient_magnitude(grey, sigma) for sigma in (1, 3)]
            planes = np.dstack([density, density**2, *edges])
            side = CELL_PX // 2
            strips.append(planes.reshape(len(grey) // side, side, -1, side, 8).mean(axis=(1, 3)))
    cells, scales = np.concatenate(strips), []
    for sigma in (0.5, 1.5, 3):
        near = ndimage.gaussian_filter(cells, (sigma, sigma, 0))
        near[..., 3:6] = np.sqrt((near[..., 3:6] - near[..., :3] ** 2).clip(0))
        scales.append(near)
    return np.dstack(scales)


def baseline(slide, examples):
    """The outlines of a logistic regression on `colour_and_texture`."""
    cells, names = colour_and_texture(slide), sorted(set(map(class_of, examples)))
    rows, labels = [], []
    for example in examples:
        left, top, right, bottom = np.rint(np.divide(shape(example["geometry"]).bounds, CELL_PX))
        rows += list(cells[int(top) : int(bottom), int(left) : int(right)].reshape(-1, 24))
        labels += [names.index(class_of(example))] * (len(rows) - len(labels))
    mean, spread, wanted = np.mean(rows, axis=0), np.std(rows, axis=0), np.eye(len(names))[labels]

    def with_offset(values):
        return np.concatenate([(values - mean) / spread, np.ones_like(values[..., :1])], axis=-1)

    def loss(flat, inputs):
        weights = flat.reshape(25, -1)
        logs = special.log_softmax(inputs @ weights, axis=1)
        slope = inputs.T @ (np.exp(logs) - wanted) + weights
        return (weights**2).sum() / 2 - (wanted * logs).sum(), slope.ravel()

    start, inputs = np.zeros(25 * len(names)), with_offset(np.array(rows))
    weights = optimize.minimize(loss, start, (inputs,), "L-BFGS-B", jac=True).x.reshape(25, -1)
    called = (with_offset(cells) @ weights).argmax(axis=2).astype(np.uint8) + 1
    for label, polygons in trace(called).items():
        for polygon in shapely.transform(polygons, lambda xy: xy * CELL_PX):
            properties = {"classification": {"name": names[label - 1]}}
            yield {"type": "Feature", "geometry": mapping(polygon), "properties": properties}


def teach_set(client, data, name, args, folder):
    slide, examples = made(data, name, args.split, folder)
    taught = client.teach(slide, examples, encoder=args.encoder).summary
    outlined = client.tissue(slide, tissue_model=taught.model)
    ours = scored(data, slide, outlined.features, "taught")
    plain = scored(data, slide, baseline(slide, examples), "baseline")
    unknown = outlined.summary.areas_mm2["Unknown"] / outlined.summary.tissue_mm2
    print(name, ours, flush=True)
    like = ""
    if name == "kather2016" and not args.encoder:
        like = f"{search_by_example(client, slide, examples):.0%}"
    dice = (f"{each['mean_dice']:.3f}" for each in (plain, ours))
    return titled(name), *dice, f"{unknown:.0%}", like


def search_by_example(client, slide, examples):
    """Of the labelled area in the ten best boxes for one example, the share in its class."""
    truth, shares = np.asarray(Image.open(slide.with_suffix(".labels.png"))), defaultdict(list)
    for example in examples:
        boxed = np.zeros(truth.shape, bool)
        try:
            hits = client.find(slide, like=[example], top=10).features
        except plugin_server.SlideQueryError as error:  # It scores 0.
            print(f"  An example of {class_of(example)}: {error}")
            hits = []
        for hit in hits:
            left, top, right, bottom = (
                round(at / LABEL_PX) for at in shape(hit["geometry"]).bounds
            )
            boxed[top:bottom, left:right] = True
        labelled = truth[boxed & (truth > 0)]
        right = np.count_nonzero(labelled == LABELS.index(class_of(example)))
        shares[class_of(example)].append(right / max(len(labelled), 1))
    means = {name: np.mean(values) for name, values in shares.items()}
    print("  find --like: " + ", ".join(f"{name} {share:.0%}" for name, share in means.items()))
    return np.mean([*means.values()])


def necrosis_alone(client, data, folder):
    slide, examples = made(data, "bcss", "test", folder)
    model = client.teach(slide, [e for e in examples if class_of(e) == "Necrosis"]).summary.model
    dice = scored(data, slide, client.tissue(slide, tissue_model=model).features, "taught")
    skin = client.tissue(data / "slides" / "cmu_small_region.svs", tissue_model=model).summary
    print(
        f"Necrosis alone: Dice {dice['Necrosis']['dice']:.2f} on its own field, and "
        f"{skin.areas_mm2['Necrosis'] / skin.tissue_mm2:.1%} of the skin's tissue"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--set", nargs="+", default=[*SETS, "necrosis"], dest="sets")
    parser.add_argument("--encoder", default="")
    parser.add_argument("--keep", type=Path, help="keep the slides and the index in this folder")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = args.keep or Path(scratch), args.data.absolute() / "data"
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["SLIDEQUERY_CACHE"] = str(folder / "cache")
        with plugin_server.connect() as client:
            for name in args.sets:
                if name == "necrosis":
                    necrosis_alone(client, data, folder)
                else:
                    rows.append(teach_set(client, data, name, args, folder))
    header = "Set", "Colour and texture", "Taught", "`Unknown`", "`--like`"
    publish("teaching", header, rows, write=as_usual(parser, args, "data", "keep"))


if __name__ == "__main__":
    main()
