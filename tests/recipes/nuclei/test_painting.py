import numpy as np
import pytest
from PIL import Image

from recipes.nuclei import painting
from recipes.nuclei.dataset import CORNERS, STROMAL, read_stamps

GRID = np.mgrid[16:140:37, 16:140:37].reshape(2, -1).T.astype(float)


@pytest.fixture(scope="module")
def stamps(tmp_path_factory):
    """Of four outlines, one is cut by the edge and one is a speck."""
    folder, (y, x) = tmp_path_factory.mktemp("outlines"), np.indices((60, 100))
    outlines = np.zeros((60, 100), np.uint16)
    for number, column, radius in [(1, 3, 10), (2, 30, 10), (5, 60, 8), (6, 85, 3)]:
        outlines[np.hypot(x - column, y - 30) <= radius] = number
    pictures = {"instances": outlines, "images": np.where(outlines, 90, 230).astype(np.uint8)}
    for name, picture in pictures.items():
        (folder / name).mkdir()
        Image.fromarray(picture).save(folder / name / "a.png")
    (folder / "index.csv").write_text("image,split\na,train\nabsent,test\n")
    return read_stamps(folder)


def stroma():
    density = np.full((painting.CROP_PX, painting.CROP_PX, 3), (0.1, 0.3, 0.2), np.float32)
    undrawn = np.full((len(GRID), CORNERS, 2), np.nan)
    return painting.Canvas(density, GRID, np.full(len(GRID), STROMAL), undrawn)


def red_at(crop, xy_px):
    """Haematoxylin takes up red light, and eosin hardly does."""
    return crop.density[xy_px[:, 1].astype(int), xy_px[:, 0].astype(int), 0]


def test_only_whole_nuclei_of_the_train_split_become_stamps(stamps):
    assert [np.asarray(stamp.mask).sum() for stamp in stamps] == [317, 197]
    np.testing.assert_allclose(stamps[0].texture, stamps[0].mask, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_each_sliver_is_labelled_where_it_is_painted(stamps, seed):
    crop = painting.with_slivers(stroma(), stamps, np.random.default_rng(seed))

    added = crop.xy_px[len(GRID) :]
    assert len(added) and (crop.classes == STROMAL).all()
    assert (red_at(crop, added) > 0.12).all()
    rows, columns = np.nonzero(crop.density[..., 0] > 0.11)
    assert np.hypot(*(np.c_[columns, rows][:, None] - added).T).min(axis=0).max() < 16


@pytest.mark.parametrize("seed", range(6))
def test_a_gland_replaces_the_labels_that_it_covers(stamps, seed):
    crop = painting.with_gland(stroma(), stamps, np.random.default_rng(seed))

    kept = crop.xy_px[crop.classes == STROMAL]
    assert len(kept) < len(GRID) < len(crop.xy_px)
    assert np.median(red_at(crop, kept)) == pytest.approx(0.1)
    assert (red_at(crop, crop.xy_px[len(kept) :]) > 0.15).all()


@pytest.mark.parametrize("seed", range(6))
def test_ink_gets_no_label(seed):
    inked = painting.with_ink(stroma(), np.random.default_rng(seed))

    assert inked.density.max() > 1 and len(inked.xy_px) <= len(GRID)
    assert np.median(red_at(inked, inked.xy_px)) < 0.5
