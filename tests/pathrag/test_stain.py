import numpy as np
import pytest
import tifffile
from PIL import Image

from pathrag import Method, answer, image_scene
from pathrag.method import Normalisation
from pathrag.normalisation import TARGET_STAINS, Normaliser
from pathrag.stain import Stain, check_stain
from tests.pathrag.scenes import nuclei_at

DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
DYES /= np.linalg.norm(DYES, axis=1, keepdims=True)


def speckled(*colours):
    random = np.random.default_rng(0)
    picks = np.array(colours)[random.integers(len(colours), size=(128, 128))]
    return (picks + random.integers(-3, 4, (128, 128, 1))).clip(0, 255).astype(np.uint8)


def dyed(stains, strength=1.0):
    """A quarter each of glass, either dye alone, and both."""
    amounts = np.random.default_rng(0).uniform(0.4, 1.5, (120, 120, 2)) * strength
    amounts[:60, :, 0] = amounts[:, :60, 1] = 0
    return np.rint(255 * np.exp(-amounts @ stains)).astype(np.uint8)


@pytest.mark.parametrize(
    ("colours", "stain"),
    [
        ([(240, 240, 240), (230, 150, 200), (90, 50, 140)], Stain.HE),
        ([(0, 0, 0), (0, 0, 0), (230, 150, 200), (90, 50, 140)], Stain.HE),
        ([(35, 8, 35), (45, 12, 42), (60, 15, 50), (120, 45, 95)], Stain.HE),
        ([(240, 240, 240), (150, 180, 215), (130, 85, 50)], Stain.IMMUNOSTAIN),
        ([(2, 2, 2), (2, 2, 2), (10, 20, 200), (200, 10, 200)], Stain.FLUORESCENCE),
        ([(2, 2, 2), (30, 15, 35), (40, 20, 45), (230, 150, 240)], Stain.FLUORESCENCE),
        ([(200, 120, 140), (220, 150, 160), (170, 70, 80), (60, 110, 190)], Stain.OTHER),
        ([(240, 240, 240), (90, 90, 90)], Stain.GREYSCALE),
        ([(150, 40, 35), (210, 170, 120), (190, 90, 80), (240, 240, 240)], Stain.OTHER),
        ([(235, 230, 215)], Stain.BLANK),
    ],
)
def test_by_colour(colours, stain):
    assert check_stain(speckled(*colours)) is stain


def test_real_he_fields_raise_no_alarm(shared):
    """A small field of only blood, bone or yellowed collagen shows too little of either dye."""
    may_lack_dye = {"kather2016", "nuinsseg", "osteosarcoma", "tnbc"}
    sets = [sorted(folder.iterdir())[::5] for folder in sorted((shared / "data").glob("*/images"))]
    paths = [path for some in sets for path in some[:: len(some) // 40 + 1]]
    paths = [path for path in paths if "debris" not in path.name and "background" not in path.name]
    assert len(paths) > 70
    alarms = []
    for path in paths:
        rgb = np.asarray(Image.open(path).convert("RGB"))
        if (stain := check_stain(rgb)) is not Stain.HE:
            assert stain is Stain.OTHER and may_lack_dye.intersection(path.parts), path
            alarms.append(path)
        if "brca_m2c" in path.parts:
            assert check_stain((243 - (243.0 - rgb) / 5).astype(np.uint8)) is Stain.HE, path
    assert len(alarms) < 0.02 * len(paths)


@pytest.mark.parametrize("name", ["os2_ki67_a.ome.tif", "os2_ki67_b.ome.tif"])
def test_real_immunostains(shared, name):
    rgb = tifffile.imread(shared / "data" / "slides" / name)
    rgb = rgb if rgb.shape[-1] == 3 else np.moveaxis(rgb, 0, -1)
    assert check_stain(rgb) is Stain.IMMUNOSTAIN


def test_nuclei_are_sought_only_in_he_unless_the_paper_is_followed():
    def detect(rgb, mpp):
        return nuclei_at(np.full((9, 2), 20), 1)

    brown = speckled((240, 240, 240), (150, 180, 215), (130, 85, 50))
    assert len(image_scene(brown, detect).nuclei) == 0
    assert len(image_scene(brown, detect, method=Method.named("paper")).nuclei) == 9
    found = answer(image_scene(dyed(DYES), detect, mpp=8), "What is the tissue area?")
    assert found.measured.area_mm2 == pytest.approx(0.75 * 0.96**2)


@pytest.mark.parametrize("kind", [Normalisation.MACENKO, Normalisation.VAHADANE])
def test_normalisation_finds_the_dyes_and_gives_the_targets(kind):
    normalise = Normaliser.fit(dyed(DYES), kind)
    assert ((normalise.stains * DYES).sum(axis=1) > 0.995).all()
    density = -np.log(normalise(dyed(DYES)) / 255)
    for quarter, target in zip((density[60:, :60], density[:60, 60:]), TARGET_STAINS, strict=True):
        colour = quarter.mean(axis=(0, 1))
        assert colour / np.linalg.norm(colour) == pytest.approx(target, abs=0.03)


def test_macenko_also_evens_out_strength():
    images = dyed(DYES), dyed(DYES, 0.6)
    strong, weak = (Normaliser.fit(rgb, Normalisation.MACENKO)(rgb).astype(int) for rgb in images)
    assert np.abs(strong - weak).mean() < 2


@pytest.mark.parametrize("kind", list(Normalisation))
@pytest.mark.parametrize("level", [0, 128, 255])
def test_an_image_without_two_stains_is_left_alone(kind, level):
    assert Normaliser.fit(np.full((50, 50, 3), level, np.uint8), kind) is None
