import csv

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import save_file
from scipy import ndimage
from scipy.spatial import KDTree

from pathrag.errors import WeightsError
from pathrag.nuclei import DETECTOR_MPP, SHIPPED_MODELS, SHIPPED_WEIGHTS, Nuclei
from pathrag.nuclei.augmentation import training_batch
from pathrag.nuclei.contours import directions
from pathrag.nuclei.dataset import CORNERS, NucleiField, read_fields
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.measure import measure
from pathrag.nuclei.network import NucleiNet, load_network
from pathrag.nuclei.training import train
from pathrag.nuclei.tuning import count_matches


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


def test_soot_is_no_nucleus():
    image = np.minimum(drawn(GRID[::2]), drawn(GRID[1::2], colour=(25, 24, 27)))

    found = NucleiDetector().detect(image)

    assert len(found) == len(GRID[::2])
    assert KDTree(GRID[::2] / 2).query(found.xy_um)[0].max() < 1


def test_contours_follow_the_edge():
    found = NucleiDetector().detect(drawn(GRID, 11, 6, 0.7))

    assert np.median(found.area_um2) == pytest.approx(np.pi * 11 * 6 / 4, rel=0.15)
    assert np.median(found.elongation) == pytest.approx(11 / 6, rel=0.15)
    assert np.median(found.angle_rad) == pytest.approx(0.7, abs=0.1)


def test_other_files_are_not_taken_for_weights(tmp_path):
    save_file(NucleiNet().state_dict(), tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(SHIPPED_WEIGHTS.read_bytes()[:99_999])

    for name in ("foreign", "cut", "absent"):
        for load in (load_network, NucleiDetector):
            with pytest.raises(WeightsError, match=name):
                load(tmp_path / name)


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

    train(tmp_path, tmp_path / "out.safetensors", steps=20)

    found = NucleiDetector(tmp_path / "out.safetensors").detect(image)
    assert found.counts()["Lymphocyte"] == pytest.approx(len(GRID), abs=3)
    assert np.median(found.radii_um) == pytest.approx(4.5, rel=0.15)


@pytest.mark.parametrize("model", SHIPPED_MODELS)
def test_shipped_models_keep_their_accuracy_in_eight_bits_at_their_own_threshold(shared, model):
    fields = read_fields(shared / "data" / "brca_m2c", "test")

    tables = NucleiDetector(SHIPPED_MODELS[model]).detect_batch([np.array(f.image) for f in fields])

    def f1(labels):
        matched = total = 0
        for field, found in zip(fields, tables, strict=True):
            truth = field.xy_px[np.isin(field.classes, labels)]
            called = found.xy_um[np.isin(found.classes, labels)] / DETECTOR_MPP
            matched += count_matches(truth, called)
            total += len(truth) + len(called)
        return 2 * matched / total

    assert f1([0, 1, 2]) > 0.88
    assert np.mean([f1([label]) for label in range(3)]) > 0.75
