import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from pathrag.immunostain import dyes, pigment
from pathrag.immunostain.colours import StainVectors
from pathrag.nuclei.contours import directions
from pathrag.nuclei.detector import NucleiDetector
from recipes.immunostain import dyes as dye_recipe
from recipes.immunostain import pigment as pigment_recipe
from recipes.immunostain.__main__ import train
from recipes.immunostain.repainting import repainted
from recipes.nuclei.dataset import CORNERS, UNTYPED, NucleiField
from recipes.nuclei.painting import CROP_PX, STAINS, Canvas

XY_PX = np.indices((6, 6)).reshape(2, -1).T * 24.0 + 12
INSIDE = np.hypot(*(np.indices((CROP_PX, CROP_PX)) % 24 - 11.5)) < 7
DENSITY = (INSIDE[..., None] * STAINS[0] + 0.4 * STAINS[1]).astype(np.float32)
LABELS = np.full(len(XY_PX), UNTYPED)


def test_brown_is_laid_in_nuclei_in_some_crops_and_around_them_in_others():
    crop = Canvas(DENSITY, XY_PX, LABELS, np.tile(7 * directions(CORNERS), (len(XY_PX), 1, 1)))
    ratios = []
    for seed in range(40):
        painted = repainted(crop, np.random.default_rng(seed))
        _, dab = StainVectors().unmixed(painted.density)
        ratios.append(dab[INSIDE].mean() - dab[~INSIDE].mean())
    assert np.sum(np.array(ratios) > 0.1) >= 10
    assert np.sum(np.array(ratios) < -0.02) >= 2


def test_training_on_points_writes_a_detector_that_finds_them(tmp_path):
    rgb = (255 * np.exp(-DENSITY)).astype(np.uint8)
    field = NucleiField("discs", Image.fromarray(rgb), XY_PX.astype(np.float32), LABELS)
    train({"brca_m2c": [field]}, (), 2, tmp_path, output := tmp_path / "model.safetensors")
    assert len(NucleiDetector(output).detect(rgb)) == len(XY_PX)


def test_the_shipped_checks_give_in_numpy_what_they_were_trained_to():
    rgb = np.random.default_rng(0).integers(40, 240, (64, 96, 3), np.uint8)
    histogram = torch.from_numpy(dyes.histogram_of(rgb.reshape(-1, 3)))
    finder, namer = pigment_recipe.PigmentNet(), dye_recipe.DyeNet(len(histogram)).eval()
    finder.load_state_dict(load_file(pigment.WEIGHTS))
    namer.load_state_dict(load_file(dyes.WEIGHTS))
    inputs = torch.from_numpy(pigment.inputs_of(rgb, (240,) * 3)).permute(2, 0, 1)[None]
    with torch.no_grad():
        found, named = finder(inputs)[0].sigmoid().numpy(), namer(histogram).softmax(0).numpy()
    assert pigment.pigment_probabilities(rgb, (240,) * 3) == pytest.approx(found, abs=1e-4)
    assert dyes.dye_probabilities(rgb.reshape(-1, 3)) == pytest.approx(named, abs=1e-4)


def test_laid_ink_is_marked_and_the_network_learns_it():
    rgb = (255 * np.exp(-DENSITY)).astype(np.uint8)
    outlines = np.tile(7 * directions(CORNERS), (len(XY_PX), 1, 1))
    field = NucleiField("discs", Image.fromarray(rgb), XY_PX, LABELS, outlines_px=outlines)
    blue = (INSIDE[..., None] * STAINS[0]).astype(np.float32)
    vectors = np.array([StainVectors.haematoxylin, StainVectors.dab], np.float32)
    material = pigment_recipe.Material([field], [(blue, vectors)], {"ink": [blue * 0 + 2]})
    images, targets = pigment_recipe.examples(material, 24, 0)
    inked = targets[:, 0] > 0
    assert 0.1 < inked.mean() < 0.9
    inputs = torch.from_numpy(pigment.inputs_of(images, (235,) * 3)).permute(0, 3, 1, 2)
    logits = pigment_recipe.train(images, targets, 60)(inputs).detach().numpy()
    assert logits[inked].mean() > logits[~inked].mean() + 0.5
