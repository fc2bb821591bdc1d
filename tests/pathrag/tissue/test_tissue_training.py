import tomllib
from importlib.resources import files

import numpy as np
import pytest
import torch

from pathrag.tissue import features_version, load_tissue_model
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.kinds import KINDS, label_of
from pathrag.tissue.network import TissueNet
from pathrag.tissue.training.__main__ import write_models
from pathrag.tissue.training.fields import LabelledField, draw_marks
from pathrag.tissue.training.fitting import allowed, fit_network, set_loss
from pathrag.tissue.training.scenes import SceneMaker

COLOURS = {"squamous": (110, 60, 140), "collagen": (230, 140, 180), "blood": (190, 30, 40)}


@pytest.fixture(scope="module")
def fields():
    rng = np.random.default_rng(0)
    return [
        LabelledField(
            "atlas_fields",
            kind,
            rng.normal(colour, 8, (150, 150, 3)).astype(np.uint8),
            np.full((150, 150), label_of(kind), np.uint16),
        )
        for kind, colour in COLOURS.items()
    ]


def test_empty_spaces_are_fat_inside_a_mark_of_fat_and_glass_elsewhere():
    pixels = np.full((200, 200, 3), 150, np.uint8)
    pixels[20:80, 20:80] = pixels[120:180, 120:180] = 245

    labels = draw_marks(pixels, ["collagen all", "fat 0,0 50,0 50,50 0,50", "none 90,10 5"])

    found = [labels[50, 50], labels[150, 150], labels[5, 5], labels[20, 180]]
    assert found == [label_of(kind) for kind in ("fat", "glass", "collagen", "none")]


def test_every_model_labelled_mark_names_kinds_and_has_a_shape():
    text = (files("pathrag.tissue.training") / "model_labels.toml").read_text("utf-8")
    marks = [m for s in tomllib.loads(text)["regions"].values() for i in s.values() for m in i]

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
