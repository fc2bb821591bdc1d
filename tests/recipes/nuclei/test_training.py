import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from pathrag.nuclei.contours import directions
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.typer import Typer
from recipes.nuclei.__main__ import train
from recipes.nuclei.atlas import MarkedSquare
from recipes.nuclei.augmentation import training_batch
from recipes.nuclei.dataset import CORNERS, STROMAL, NucleiField, read_fields
from recipes.nuclei.typer import fit_typer
from recipes.nuclei.typer_examples import ExampleReader
from tests.pathrag.nuclei.ovals import GRID, drawn


def test_targets_follow_the_pixels_through_augmentation():
    outlines = np.tile(7 * directions(CORNERS), (len(GRID), 1, 1))
    field = NucleiField(
        "a", Image.fromarray(drawn(GRID)), GRID, np.ones(len(GRID), np.intp), outlines
    )

    batch = training_batch([field] * 16, np.random.default_rng(0))

    green = batch.images[:, 1]
    darkness = green.mean(dim=(1, 2), keepdim=True) - green
    assert (darkness[:, 2::4, 2::4][batch.maps[:, 0] > 0.7] > 0).float().mean() > 0.97
    rows = batch.contours.numpy()

    def darkness_at(share):
        xy = rows[:, None, 1:3] + share * rows[:, 3:, None] * directions()
        x, y = xy.astype(int).clip(0, green.shape[1] - 1).T
        return darkness.numpy()[rows[:, 0].astype(int), y, x]

    assert (darkness_at(0.7) > darkness_at(1.3)).mean() > 0.9


@pytest.mark.slow
def test_training_learns_classes_and_contours(tmp_path):
    folder = tmp_path / "brca_m2c"
    for part in ("images", "instances"):
        (folder / part).mkdir(parents=True)
    index, points = [("image", "patient_or_slide", "split", "mpp")], [("image", "x", "y", "class")]
    image = drawn(GRID, 9, 9)
    instances = ndimage.label(image[..., 0] < 100)[0].astype(np.uint16)
    for name in "ab":
        Image.fromarray(image).save(folder / "images" / f"{name}.png")
        Image.fromarray(instances).save(folder / "instances" / f"{name}.png")
        index.append((name, name, "train", 0.5))
        points += [(name, x, y, "lymphocyte") for x, y in GRID]
    index.append(("has no image, and so must not be read", "c", "test", 0.5))
    for name, rows in (("index", index), ("nuclei", points)):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)

    sets = {"brca_m2c": read_fields(folder, "train")}
    square = MarkedSquare("a", "immune", Image.fromarray(image), np.zeros((99, 99), np.int32))

    train(sets, sets, [square], [], [2, 100], tmp_path, tmp_path / "out.safetensors")

    found = NucleiDetector(tmp_path / "out.safetensors").detect(image)
    assert found.counts()["Lymphocyte"] == pytest.approx(len(GRID), abs=3)
    assert np.median(found.radii_um) == pytest.approx(4.5, rel=0.15)

    examples = ExampleReader(tmp_path / "out.safetensors", None).of_fields(sets["brca_m2c"])
    fit_typer({"breast": replace(examples, labels=examples.labels * 0 + STROMAL)}).save(
        tmp_path / "t"
    )
    assert len(examples.labels) == pytest.approx(2 * len(GRID), abs=6)
    assert Typer.beside(tmp_path / "t").probabilities(examples.inputs)[:, 2].min() > 0.9
