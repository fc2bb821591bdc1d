from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import pknet
from pknet.boxes import iou
from pknet.model import Stages
from pknet.networks import small
from pknet.prompt import make_prompt


@pytest.fixture(scope="module")
def corner(skin):
    """Epidermis in the lower right quarter, and glass elsewhere."""
    image = Image.new("RGB", (384, 384), (243, 243, 243))
    image.paste(skin.crop((150, 100, 342, 292)), (192, 192))
    return image


def overlap(a, b):
    return float(iou(torch.tensor(a), torch.tensor(b)))


def test_the_box_is_on_the_cells(compact, corner):
    result = compact.ground(corner, "epithelial cells")

    assert result.present
    assert overlap(result.box_xyxy, (192, 192, 384, 384)) > 0.4
    assert result.knowledge[0].startswith("epithelial cells - ")


def test_a_position_chooses_between_two_of_a_kind(compact, skin):
    image = Image.new("RGB", (768, 768), (243, 243, 243))
    for at in 48, 528:
        image.paste(skin.crop((150, 100, 342, 292)), (at, at))

    for place, at in ("upper left", 48), ("lower right", 528):
        box = compact.ground(image, f"epidermis in the {place}").box_xyxy
        assert box == pytest.approx([at + 96] * 4, abs=96 + 16)


@pytest.mark.parametrize("expression", ["lymphocytes", "tumour cells", "stroma", "dense nuclei"])
@pytest.mark.parametrize("colour", ["white", (236, 232, 238), "black"])
def test_nothing_is_present_on_a_blank_image(compact, expression, colour):
    assert not compact.ground(Image.new("RGB", (256, 256), colour), expression).present


def test_a_finer_image_gives_the_same_box_in_its_own_pixels(compact, corner):
    box = compact.ground(corner, "epithelium").box_xyxy

    finer = compact.ground(corner.resize((768, 768)), "epithelium", mpp=0.25).box_xyxy

    assert overlap(finer, [2 * at for at in box]) > 0.85


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (301, 17)])
@pytest.mark.parametrize("mode", ["RGBA", "L", "P", "I;16"])
def test_any_image_gives_a_box_within_it(compact, size, mode):
    left, top, right, bottom = compact.ground(Image.new(mode, size), "stroma").box_xyxy

    assert 0 <= left <= right <= size[0]
    assert 0 <= top <= bottom <= size[1]


@pytest.mark.parametrize(("expression", "named"), [(" ", "empty"), ("a red bicycle", "bicycle")])
def test_a_text_with_no_known_subject_is_refused(compact, skin, expression, named):
    with pytest.raises(pknet.ExpressionError, match=named):
        compact.ground(skin, expression)


@pytest.mark.parametrize("expression", ["tumour cells", "hepatocytes", "a glomerulus", "necrosis"])
def test_what_skin_lacks_is_absent(compact, skin, expression):
    assert not compact.ground(skin, expression).present


def test_only_knowledge_that_was_read_is_reported(compact, skin):
    sentences = ["Nuclei - " + "very " * 50 + "dark.", "Never reached."]

    assert compact.ground(skin, "stroma", sentences).knowledge == (sentences[0],)
    assert compact.ground(skin, "stroma", []).knowledge == ()


def test_a_batch_gives_what_single_images_give(compact, skin, corner):
    stages = Stages(compact)
    text = stages.encode_text(make_prompt(stages.card, "epithelium"))

    images = skin, corner.crop((64, 0, 384, 384)), corner
    found = stages.locate(stages.encode_images(images), text, [each.size for each in images])

    for image, located in zip(images, found, strict=True):
        assert located.box_xyxy == pytest.approx(compact.ground(image, "epithelium").box_xyxy, 1e-3)


def test_large_images_are_described_in_blocks_without_seams(skin, monkeypatch):
    earlier = pknet.load(Path(__file__).parents[1] / "release/0.1.0/trained.safetensors")
    backbone, pixels = earlier._network.visual.backbone, np.asarray(skin)[None, :301]
    whole = backbone.describe(pixels)
    monkeypatch.setattr(small, "_BLOCK_PX", 192)

    assert (backbone.describe(pixels) - whole).abs().mean() < 0.01


@torch.inference_mode()
def test_a_sweep_gives_the_match_and_presence_of_a_single_image(compact, skin):
    stages = Stages(compact)
    text = stages.encode_text(make_prompt(stages.card, "epithelium"))
    visual = stages.encode_images([skin])
    (located,) = stages.locate(visual, text, [skin.size])

    match, presence = compact._network.match_and_presence(visual, text)[0].sigmoid()

    assert match.numpy() == pytest.approx(located.match, abs=1e-5)
    assert presence[0, 0].item() == pytest.approx(located.presence, abs=1e-5)
