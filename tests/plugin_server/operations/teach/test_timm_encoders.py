import dataclasses
import json
from importlib import import_module
from importlib.util import find_spec

import h5py
import numpy as np
import openslide
import pytest
from PIL import Image

from plugin_server.errors import WorkerError
from plugin_server.models.encoders import catalogue
from plugin_server.models.encoders.presets import PRESETS
from plugin_server.runs.export.run import export_run
from tests.plugin_server.operations.teach.drawing import classes_at, square

pytestmark = [pytest.mark.slow, pytest.mark.extras]

RESNET = "timm/resnet18.a1_in1k"
ONE_TILE = 1024, 1024, 512, 512
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
H_OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)


@pytest.fixture(scope="module")
def timm():
    if not find_spec("timm"):
        pytest.skip("needs the extra timm; run `make test-extras`")
    return import_module("timm")


@pytest.fixture(scope="module")
def patch(demo_slide):
    """The first of ONE_TILE."""
    with openslide.OpenSlide(demo_slide) as slide:
        return slide.read_region(ONE_TILE[:2], 0, (256, 256)).convert("RGB")


def as_input(image, mean, deviation):
    import torch

    return torch.tensor((np.asarray(image) / 255 - mean) / deviation).float().permute(2, 0, 1)[None]


def assert_alike(found, expected):
    expected = expected.detach().numpy()
    assert np.linalg.norm(found - expected) < 0.002 * np.linalg.norm(expected)


def test_a_hub_model_gives_timms_own_vectors(timm, run_cli, demo_slide, patch, tmp_path):
    region = ",".join(map(str, ONE_TILE))
    done = run_cli("embed", demo_slide, "--encoder", RESNET, "--region", region, "-o", "skin.h5")

    assert done.returncode == 0, done.stderr
    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=0).eval()
    expected = model(as_input(patch.resize((224, 224), Image.BICUBIC), *IMAGENET))[0]
    with h5py.File(tmp_path / "skin.h5") as file:
        assert (file["features"].shape, tuple(file["coords"][0])) == ((4, 512), ONE_TILE[:2])
        assert_alike(file["features"][0], expected)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("uni2", 681),
        ("virchow2", 631),
        ("h-optimus-0", 1135),
        ("h-optimus-1", 1135),
        ("prov-gigapath", 1135),
    ],
)
def test_a_presets_network_has_its_published_size(timm, name, millions):
    from accelerate import init_empty_weights

    from plugin_server.models.encoders.timm_format import build

    with init_empty_weights():
        model = build(next(each for each in PRESETS if each.name == name).timm)

    assert round(sum(each.numel() for each in model.parameters()) / 1e6) == millions


@pytest.fixture
def small_copy(timm, tmp_path, monkeypatch):
    """Make a preset's network narrow and shallow, and save random weights for it in a folder."""
    import torch

    from plugin_server.models.encoders.timm_format import build

    def make(name):
        preset = next(each for each in PRESETS if each.name == name)
        arguments = {**preset.timm.arguments, "depth": 1, "embed_dim": 48, "num_heads": 2}
        network = dataclasses.replace(preset.timm, arguments=arguments)
        small = dataclasses.replace(preset, timm=network, dimensions=None)
        monkeypatch.setattr(catalogue, "PRESETS", [small])
        model = build(network).eval()
        torch.manual_seed(0)
        for weights in model.parameters():
            torch.nn.init.normal_(weights, std=0.2)
        (tmp_path / "weights").mkdir()
        torch.save(model.state_dict(), tmp_path / "weights/pytorch_model.bin")
        return model, f"{name}={tmp_path / 'weights'}"

    return make


@pytest.mark.parametrize(
    ("name", "scaling", "is_cropped", "first_patch_token"),
    [
        ("uni2", IMAGENET, False, None),
        ("virchow2", IMAGENET, True, 5),
        ("h-optimus-0", H_OPTIMUS, True, None),
        ("prov-gigapath", IMAGENET, True, None),
    ],
)
def test_a_preset_sees_and_pools_a_patch_as_published(
    small_copy, client, demo_slide, patch, name, scaling, is_cropped, first_patch_token
):
    import torch

    model, encoder = small_copy(name)

    found = client.embed(demo_slide, encoder=encoder, region=ONE_TILE)

    seen = (
        patch.crop((16, 16, 240, 240)) if is_cropped else patch.resize((224, 224), Image.BILINEAR)
    )
    tokens = model.forward_features(as_input(seen, *scaling))[0]
    mean = [tokens[first_patch_token:].mean(dim=0)] if first_patch_token else []
    assert found.summary.encoder == name
    assert_alike(found.vectors[0], torch.cat([tokens[0], *mean]))


def test_a_copy_of_a_preset_is_taught_with_and_scans(
    small_copy, client, demo_slide, write_slide, tissue, tmp_path
):
    _, encoder = small_copy("virchow2")
    epidermis, dermis = (1250, 1080), (1060, 1400)
    examples = [square(epidermis, "epidermis"), square(dermis, "dermis", 60)]

    taught = client.teach(demo_slide, examples, encoder=encoder, region=ONE_TILE).summary
    (tmp_path / "skin.safetensors").write_bytes(taught.content)
    mapped = client.tissue(demo_slide, tissue_model=tmp_path / "skin.safetensors", region=ONE_TILE)
    scan = client.scan(write_slide(tissue).parent, tmp_path / "run", embed=True, encoder=encoder)

    assert (classes_at(mapped.features, dermis), scan.done) == (["dermis"], 1)
    export_run(tmp_path / "run", "stamp", tmp_path / "stamp")
    with h5py.File(tmp_path / "stamp/slide.h5") as file:
        assert (file["feats"].shape[1], file.attrs["extractor"]) == (96, "slidequery virchow2")


@pytest.mark.parametrize(
    ("saved", "fault"),
    [
        ({"init_values": 1e-5}, "ls1.gamma and 1 more, which"),
        ({"qkv_bias": False}, "lacks blocks.0.attn.qkv.bias"),
        ({"mlp_ratio": 2}, "in another shape"),
    ],
)
def test_weights_of_another_network_are_refused(timm, client, demo_slide, tmp_path, saved, fault):
    from safetensors.torch import save_file

    name, arguments = "vit_tiny_patch16_224", {"depth": 1, "num_classes": 0}
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = timm.create_model(name, **arguments, **saved)
    save_file(model.state_dict(), tmp_path / "model.safetensors")

    with pytest.raises(WorkerError, match=fault):
        client.embed(demo_slide, encoder=str(tmp_path), region=ONE_TILE)
