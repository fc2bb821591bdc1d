"""The authors' network, against the reference's outputs for synthetic weights."""

import argparse
import json

import numpy as np
import pytest
import torch
from PIL import Image

import pknet
import plugin_server
from pknet import checkpoint
from pknet.model import Stages
from pknet.prompt import make_prompt


@pytest.fixture(scope="module")
def state(shared):
    manifest = json.loads((shared / "reference/pknet-released-state.json").read_text())
    tensors = {}
    for key, entry in manifest.items():
        if alias := entry.get("alias_of"):
            tensors[key] = tensors[alias]
            continue
        fill = entry["fill"]
        noise = np.random.RandomState(fill["seed"]).uniform(-1, 1, entry["shape"])
        tensors[key] = torch.from_numpy((fill["offset"] + fill["scale"] * noise).astype("float32"))
    return tensors


@pytest.fixture(scope="module")
def path(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "best.pth"
    torch.save(
        {"model": state, "epoch": 89, "args": argparse.Namespace(lr=1e-4, sizes=[640])}, path
    )
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def model(path):
    return pknet.load(path)


def golden_case(shared, number):
    case = json.loads((shared / "reference/pknet-released-golden.json").read_text())[number]
    knowledge = case["knowledge"]
    # The reference repeats a short list's last sentence. We pad with nothing, as its data did.
    knowledge += knowledge[-1:] * (3 - len(knowledge))
    return case, Image.open(shared / "reference" / case["image"]), knowledge


@pytest.mark.parametrize("number", range(4))
@torch.inference_mode()
@pytest.mark.slow
def test_every_stage_matches_the_reference(shared, model, number):
    case, image, knowledge = golden_case(shared, number)
    arrays = np.load(shared / "reference/pknet-released-golden.npz")
    network, stages = model._network, Stages(model)
    prompt = make_prompt(stages.card, case["expression"], knowledge)

    def check(name, value, tolerance=1e-4):
        np.testing.assert_allclose(value, arrays[f"case{number}_{name}"], rtol=0, atol=tolerance)

    check("token_ids", network.language.token_ids(prompt.expression, prompt.knowledge), 0)
    check("canvas", network.visual.backbone.prepare([image], None)[0, :, ::32, ::32])
    visual, text = stages.encode_images([image]), stages.encode_text(prompt)
    check("visual", visual[0, ::25, :8])
    check("words", text.words[0, ::10, :8])
    check("phrase", text.phrase[0])
    weighted = network.relevance(visual, text)
    check("weighted", weighted[0, ::25, :8])
    wide = weighted @ network.prototypes.conv_head.weight.flatten(1).T
    check("prototype_index", network.prototypes.nearest(wide)[0], 0)
    check("box_cxcywh", network.fuse(visual, text).boxes[0], 1e-5)
    check("box_xyxy", stages.locate(visual, text, [image.size])[0].box_xyxy, 0.02)


@pytest.mark.slow
def test_ground_gives_the_golden_box_and_distrusts_one_that_ignores_the_tissue(shared, model):
    case, image, knowledge = golden_case(shared, 0)

    result = model.ground(image, case["expression"], knowledge)

    assert result.box_xyxy == pytest.approx(case["box_xyxy"], abs=0.02)
    assert result.knowledge == tuple(knowledge[:3])
    assert result.score < 0.2
    assert not result.present


@pytest.mark.slow
def test_an_expression_that_is_cut_short_is_reported(shared, model):
    case, *_ = golden_case(shared, 3)
    stages = Stages(model)

    prompt = stages.as_read(make_prompt(stages.card, case["expression"]))

    assert "too long" in prompt.notes[-1]
    assert len(prompt.knowledge) == 3


@pytest.mark.slow
def test_missing_keys_are_named_as_the_authors_name_them(state, path, monkeypatch):
    lost = "bbox_regression.layer.prototypelearner.prototype.embed"
    changed = {key: value for key, value in state.items() if key != lost} | {"extra": torch.ones(1)}
    monkeypatch.setattr(checkpoint, "_unpickle", lambda _: changed)

    with pytest.raises(pknet.CheckpointError, match=rf"missing keys \({lost}\).*\(extra\)"):
        pknet.load(path)


@pytest.mark.slow
def test_unexpected_keys_are_a_warning(state, path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_unpickle", lambda _: state | {"reason_bert.x": torch.ones(1)})

    with pytest.warns(UserWarning, match=r"1 unexpected keys \(reason_bert.x\)"):
        pknet.load(path)


@pytest.mark.slow
def test_on_a_slide_boxes_that_ignore_the_tissue_do_not_pass(path, skin, tmp_path, monkeypatch):
    skin.resize((96, 96), box=(100, 100, 292, 292)).save(tmp_path / "skin.png")
    monkeypatch.setenv("SLIDEQUERY_PKNET_THRESHOLD", "0")

    with plugin_server.connect() as client:
        result = client.find(tmp_path / "skin.png", "keratin pearl", weights=path, mpp=1.0)

    assert result.summary.model.startswith("pknet-released-")
    assert any("lung" in note for note in result.summary.notes)
    for feature in result.features:
        figures = feature["properties"]["measurements"]
        assert figures["Score"] == pytest.approx(
            figures["Agreement"] * figures["Evidence"], abs=1e-3
        )
        assert figures["Score"] < 0.3
