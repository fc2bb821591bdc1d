import csv

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import save_file
from scipy.spatial import KDTree

from pathrag.errors import WeightsError
from pathrag.nuclei import SHIPPED_WEIGHTS, Nuclei
from pathrag.nuclei.augmentation import training_batch
from pathrag.nuclei.dataset import Field, read_fields
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.measure import measure
from pathrag.nuclei.network import NucleiNet, load_network
from pathrag.nuclei.training import train
from pathrag.nuclei.tuning import tune_threshold


def drawn(centres, long=7, short=7, angle=0.0, colour=(70, 40, 120), side=200):
    """Ovals with those half-axes, in pixels, on pink."""
    y, x = np.indices((side, side)) + 0.5
    image = np.full((side, side, 3), (235, 185, 215), np.uint8)
    for centre in centres:
        turned = (x - centre[0] + 1j * (y - centre[1])) * np.exp(-1j * angle)
        image[np.hypot(turned.real / long, turned.imag / short) <= 1] = colour
    return image


GRID = np.mgrid[20:200:40, 25:200:40].reshape(2, -1).T.astype(np.float32)


@pytest.mark.parametrize(("long", "short", "angle"), [(6, 6, 0), (12, 12, 0), (12, 6, 0.7)])
def test_shapes_are_measured(long, short, angle):
    shapes = measure(drawn(GRID[12:13], long, short, angle), GRID[12:13])

    assert shapes.area_um2 == pytest.approx(np.pi * long * short / 4, rel=0.2)
    assert shapes.elongation == pytest.approx(long / short, rel=0.15)
    assert long == short or shapes.angle_rad == pytest.approx(angle, abs=0.1)


def test_a_nucleolus_is_not_taken_for_the_nucleus_and_pale_is_not_dark():
    pale = drawn(GRID[12:13], 12, 12, colour=(160, 130, 190))
    with_nucleolus = np.minimum(pale, drawn(GRID[12:13], 2.5, 2.5))

    shapes = measure(with_nucleolus, GRID[12:13])

    assert shapes.area_um2 == pytest.approx(np.pi * 36, rel=0.25)
    assert shapes.darkness < 0.6 * measure(drawn(GRID[12:13]), GRID[12:13]).darkness


@pytest.mark.parametrize("mpp", [0.5, 0.25])
def test_centres_come_back_in_microns(mpp):
    image = drawn(GRID).repeat(round(0.5 / mpp), 0).repeat(round(0.5 / mpp), 1)

    found = NucleiDetector().detect(image, mpp)

    assert len(found) == len(GRID)
    assert KDTree(GRID / 2).query(found.xy_um)[0].max() < 1
    assert np.array_equal(Nuclei.from_rows(found.to_rows()).to_rows(), found.to_rows())


@pytest.mark.parametrize("shape", [(1, 1, 3), (100, 37, 3)])
def test_glass_has_no_nuclei(shape):
    assert len(NucleiDetector().detect(np.full(shape, 240, np.uint8))) == 0


def test_other_files_are_not_taken_for_weights(tmp_path):
    save_file(NucleiNet().state_dict(), tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(SHIPPED_WEIGHTS.read_bytes()[:99_999])

    for name in ("foreign", "cut", "absent"):
        with pytest.raises(WeightsError, match=name):
            load_network(tmp_path / name)


def test_targets_follow_the_pixels_through_augmentation():
    field = Field("a", Image.fromarray(drawn(GRID)), GRID, np.ones(len(GRID), np.intp))

    images, targets = training_batch([field], 16, np.random.default_rng(0))

    green = images[:, 1, 2::4, 2::4]
    darkness = green.mean(dim=(1, 2), keepdim=True) - green
    assert (darkness[targets[:, 0] > 0.7] > 0).float().mean() > 0.97


def test_training_learns_and_keeps_its_patients_apart(tmp_path):
    (tmp_path / "images").mkdir()
    index, points = [("image", "patient_or_slide", "split")], [("image", "x", "y", "class")]
    for name, split in zip("abc", ("train", "train", "test"), strict=True):
        Image.fromarray(drawn(GRID)).save(tmp_path / "images" / f"{name}.png")
        index.append((name, name, split))
        points += [(name, x, y, "lymphocyte") for x, y in GRID]
    for name, rows in (("index", index), ("nuclei", points)):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)

    train(tmp_path, tmp_path / "first.safetensors", steps=40)
    train(tmp_path, tmp_path / "out.safetensors", steps=10, refit=tmp_path / "first.safetensors")

    parts = {part: read_fields(tmp_path, part) for part in ("tune", "fit", "test")}
    assert [field.name for fields in parts.values() for field in fields] == ["a", "b", "c"]
    assert tune_threshold(load_network(tmp_path / "out.safetensors")[0], parts["test"])[1] > 0.8
    found = NucleiDetector(tmp_path / "out.safetensors").detect(drawn(GRID))
    assert found.counts()["Lymphocyte"] == pytest.approx(len(GRID), abs=3)


def test_the_shipped_weights_keep_their_accuracy(shared):
    fields = read_fields(shared / "data" / "brca_m2c", "test")

    _, detection, by_class = tune_threshold(load_network(SHIPPED_WEIGHTS)[0], fields)

    assert detection > 0.88
    assert by_class > 0.75
