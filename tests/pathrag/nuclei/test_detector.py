import numpy as np
import pytest
from safetensors.torch import save_file
from scipy.spatial import KDTree

from pathrag.errors import WeightsError
from pathrag.nuclei import DETECTOR_MPP, SHIPPED_MODELS, Nuclei
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.network import NucleiNet, load_network
from recipes.nuclei.dataset import read_fields
from recipes.nuclei.tuning import count_matches
from tests.pathrag.nuclei.ovals import GRID, drawn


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


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_given_nuclei_are_described_as_found_ones_are(device):
    image, detector = drawn(GRID), NucleiDetector(device=device)
    found = detector.detect(image)

    given = detector.describe(image, found.xy_um, found.radii_um, found.confidence)

    assert np.abs(given.looks - found.looks.astype(int)).mean() < 0.5
    assert np.abs(given.probabilities - found.probabilities).mean() < 0.05
    assert given.darkness == pytest.approx(found.darkness, abs=0.01)
    assert len(detector.describe(image, found.xy_um[:0], found.radii_um[:0], np.empty(0))) == 0


def test_looks_hold_the_colour_of_the_nucleus():
    found = NucleiDetector().detect(drawn(GRID, colour=(90, 50, 140)))

    assert np.median(found.looks[:, 32:35], axis=0) == pytest.approx((90, 50, 140), abs=12)
    assert np.array_equal(Nuclei.concatenate([found[:3], found[3:]]).looks, found.looks)


def test_other_files_are_not_taken_for_weights(tmp_path):
    save_file(NucleiNet().state_dict(), tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(SHIPPED_MODELS["general-2"].read_bytes()[:99_999])

    for name in ("foreign", "cut", "absent"):
        for load in (load_network, NucleiDetector):
            with pytest.raises(WeightsError, match=name):
                load(tmp_path / name)


@pytest.mark.parametrize("model", SHIPPED_MODELS)
def test_shipped_models_keep_their_accuracy_quantised_at_their_own_threshold(shared, model):
    fields = read_fields(shared / "data" / "brca_m2c", "test")

    tables = NucleiDetector(SHIPPED_MODELS[model]).detect_batch([np.array(f.image) for f in fields])

    def f1(labels):
        matched = total = 0
        for field, found in zip(fields, tables, strict=True):
            truth = field.xy_px[np.isin(field.classes, 1 << np.array(labels))]
            called = found.xy_um[np.isin(found.classes, labels)] / DETECTOR_MPP
            matched += count_matches(truth, called)
            total += len(truth) + len(called)
        return 2 * matched / total

    assert f1([0, 1, 2]) > 0.88
    assert np.mean([f1([label]) for label in range(3)]) > 0.75
