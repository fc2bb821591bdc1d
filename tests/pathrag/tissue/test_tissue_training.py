import tomllib
from importlib.resources import files

import numpy as np
import pytest
import torch

from pathrag.tissue import features_version, load_tissue_model
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.kinds import KINDS, label_of
from pathrag.tissue.network import WIDTHS, TissueNet
from pathrag.tissue.training.__main__ import write_models
from pathrag.tissue.training.around_nuclei import around_nuclei
from pathrag.tissue.training.fields import LabelledField, draw_marks
from pathrag.tissue.training.fitting import allowed, fit_network, set_loss
from pathrag.tissue.training.pretrained import narrowed
from pathrag.tissue.training.scenes import SceneMaker

COLOURS = {
    ("atlas_fields", "squamous"): (110, 60, 140),
    ("atlas_fields", "collagen"): (230, 140, 180),
    ("atlas_fields", "blood"): (190, 30, 40),
    ("breast nuclei", "tumour|benign"): (100, 50, 150),
    **{("atlas_fields", kind): (90, 60, 160) for kind in ("inflamed", "necrosis|lymphoid")},
    **{
        ("kather2016", kind): (70, 40, 120)
        for kind in ("tumour", "lymphoid", "necrosis", "necrosis|blood", "collagen|inflamed")
    },
}


@pytest.fixture(scope="module")
def fields():
    rng = np.random.default_rng(0)
    return [
        LabelledField(
            source,
            "one slide",
            rng.normal(colour, 8, (150, 150, 3)).astype(np.uint8),
            np.full((150, 150), label_of(kind), np.uint16),
        )
        for (source, kind), colour in COLOURS.items()
    ]


def test_empty_spaces_are_fat_inside_a_mark_of_fat_and_glass_elsewhere():
    pixels = np.full((200, 200, 3), 150, np.uint8)
    pixels[20:80, 20:80] = pixels[120:180, 120:180] = 245

    labels = draw_marks(pixels, ["collagen all", "fat 0,0 50,0 50,50 0,50", "none 90,10 5"])

    found = [labels[50, 50], labels[150, 150], labels[5, 5], labels[20, 180]]
    assert found == [label_of(kind) for kind in ("fat", "glass", "collagen", "none")]


def test_every_model_labelled_mark_names_kinds_and_has_a_shape():
    text = (files("pathrag.tissue.training") / "model_labels.toml").read_text("utf-8")
    table = tomllib.loads(text)
    sets = [*table["regions"].values(), table["corrections"]]
    marks = [mark for images in sets for image in images.values() for mark in image]

    assert len(marks) > 200
    for kinds, *shape in map(str.split, marks):
        assert set(kinds.split("|")) <= {*KINDS, "none"}
        assert shape == ["all"] or (len(shape) >= 2 and ("," in shape[-1]) == (len(shape) > 2))


def test_any_allowed_kind_satisfies_the_loss():
    possible = allowed(torch.tensor([label_of("collagen|muscle")]), [(kind,) for kind in KINDS])
    sure = torch.eye(len(KINDS))[:, None] * 8

    losses = {kind: set_loss(sure[i], possible).item() for i, kind in enumerate(KINDS)}

    assert losses["collagen"] == pytest.approx(losses["muscle"])
    assert losses["collagen"] < 0.2 < 5 < losses["necrosis"]


def test_a_thin_pink_band_between_two_nests_is_labelled_stroma():
    rng = np.random.default_rng(0)
    pixels = rng.normal((130, 90, 170), 6, (160, 200, 3)).astype(np.uint8)
    pixels[:, 62:78] = pixels[:, 150:] = 235, 130, 180
    points = np.zeros((4, 160, 200), np.float32)
    points[0, 5::10, 7:60:10] = points[0, 5::10, 83:150:10] = 1

    labels = around_nuclei(pixels, points)

    assert (labels[:, 67:73] == label_of("collagen")).all()
    assert (labels[:, 5:55] == label_of("tumour|benign")).all()


def test_narrowing_a_network_keeps_what_its_twin_channels_gave():
    torch.manual_seed(0)
    wide, pixels = TissueNet([(2 * a, 2 * b) for a, b in WIDTHS]).eval(), torch.rand(4, 3, 128, 128)
    for layer in wide.modules():
        if isinstance(layer, torch.nn.Conv2d) and layer is not wide.kinds:
            first, second = layer.weight.detach().chunk(2)
            second.copy_(first)
            first.abs_(), second.abs_()

    narrow = narrowed(wide, pixels * 400).eval()

    with torch.no_grad():
        got, wanted = (net.layers(pixels * 400)[1].mean(dim=1) for net in (narrow, wide))
    assert torch.allclose(got, wanted, rtol=0.05)


def test_scenes_have_glass_where_their_labels_say_so(fields):
    maker = SceneMaker(fields, seed=0)
    pixels, labels = map(np.stack, zip(*(maker.scene(64) for _ in range(25)), strict=True))
    green = pixels[:, 4::8, 4::8, 1]

    assert (green[labels == label_of("glass")] > 170).mean() > 0.9
    assert np.median(green[labels == label_of("squamous")]) < 120


@pytest.mark.slow
def test_every_stage_of_training_runs_and_writes_models_that_load(fields, tmp_path):
    torch.manual_seed(0)
    body = TissueNet()

    fit_network(body, SceneMaker(fields, seed=0), 2, tmp_path / "checkpoint.safetensors")
    write_models(body, fields, tmp_path, scene_count=6, steps=60)

    model = load_tissue_model(tmp_path / "default.safetensors")
    (features,) = TissueExtractor(weights=tmp_path).features_batch([fields[1].pixels])
    assert model.features == features_version(tmp_path) != features_version()
    assert (model.classify(features)[0] == 2 + model.classes.index("Stroma")).mean() > 0.5
