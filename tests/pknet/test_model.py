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
    assert result.knowledge[0] == "Look for - epithelial cells"


def test_position_words_count(compact, corner):
    assert compact.ground(corner, "epithelium in the lower right").present
    assert not compact.ground(corner, "epithelium in the upper left").present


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


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        (" ", "empty"),
        ("mitotic figures", "mitotic figures"),
        ("a red bicycle", "bicycle"),
        ("enlarged tumour nuclei", "enlarged"),
        ("scattered lymphocytes", "scattered"),
        ("tumour or stroma", "several"),
        ("lymphocytes far from tumour", "far from"),
        ("tumour cells with mitoses", "mitoses"),
        ("small tumour cells", "small"),
        ("adenocarcinoma", "adenocarcinoma"),
        ("nuclei", "nuclei"),
        ("lymphocytes near tumour in stroma", "several"),
    ],
)
def test_the_shipped_weights_refuse_what_they_never_learned(compact, skin, expression, named):
    with pytest.raises(pknet.ExpressionError, match=named):
        compact.ground(skin, expression)


def test_tumour_is_said_to_be_any_epithelium(compact, skin):
    assert any("benign" in note for note in compact.ground(skin, "tumour cells").notes)


def test_only_knowledge_that_was_read_is_reported(compact, skin):
    sentences = ["Nuclei - " + "very " * 50 + "dark.", "Never reached."]

    assert compact.ground(skin, "stroma", sentences).knowledge == (sentences[0],)
    assert compact.ground(skin, "stroma", []).knowledge == ()


@pytest.mark.parametrize(
    ("expression", "meaning"),
    [
        (
            "crowded immune cells beside the carcinoma, top left",
            "dense lymphocytes near epithelial cells, upper left",
        ),
        ("small dark lymphocytes in stroma", "lymphocytes among stromal cells"),
        ("densely packed nuclei on the right", "dense nuclei, right part"),
    ],
)
def test_the_restatement_is_worded_as_in_training(compact, expression, meaning):
    assert make_prompt(Stages(compact).card, expression).knowledge[0] == f"Look for - {meaning}"


def test_a_batch_gives_what_single_images_give(compact, skin, corner):
    stages = Stages(compact)
    text = stages.encode_text(make_prompt(stages.card, "epithelium"))

    found = stages.locate(stages.encode_images([skin, corner]), text, [skin.size] * 2)

    for image, located in zip((skin, corner), found, strict=True):
        assert located.box_xyxy == pytest.approx(compact.ground(image, "epithelium").box_xyxy, 1e-3)


def test_large_images_are_described_in_blocks_without_seams(compact, skin, monkeypatch):
    backbone, pixels = compact._network.visual.backbone, np.asarray(skin)[None, :301]
    whole = backbone.describe(pixels)
    monkeypatch.setattr(small, "_BLOCK_PX", 192)

    assert (backbone.describe(pixels) - whole).abs().mean() < 0.01
