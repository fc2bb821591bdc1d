import dataclasses
import json

import numpy as np
import pytest

import plugin_server
from plugin_server.core.settings import EncoderSettings, load_settings
from plugin_server.engine import Engine
from plugin_server.errors import AccessError, RequestError
from plugin_server.models.encoders.catalogue import (
    choose_encoder,
    offered_encoders,
    with_absolute_folder,
)
from plugin_server.operations.find.similarity.prompts import prompts_for, text_scores
from tests.plugin_server.operations.teach.drawing import classes_at, square

ONE_TILE = 1024, 1024, 512, 512
UNMEASURABLE = "Leishmania amastigotes"


def test_a_client_may_choose_only_the_configured_encoders_and_learns_no_path(tmp_path):
    (tmp_path / "ours").mkdir()
    settings = EncoderSettings(
        encoders=f"Phikon-v2, {tmp_path / 'ours'}", text_encoder="vinid/plip"
    )

    assert offered_encoders(settings) == ["built-in", "phikon-v2", "ours", "plip"]
    assert choose_encoder("", settings, False) is None
    assert choose_encoder("owkin/phikon-v2", settings, False).name == "phikon-v2"
    assert choose_encoder("ours", settings, False).preset.source == str(tmp_path / "ours")
    for name in ("midnight", str(tmp_path / "ours")):
        with pytest.raises(AccessError, match="does not offer"):
            choose_encoder(name, settings, False)
    with pytest.raises(RequestError, match="There is no encoder"):
        choose_encoder("midnihgt", settings, True)


def test_a_folder_with_other_weights_is_another_encoder(tmp_path):
    identities = set()
    for content in (b"one", b"two", b"one"):
        (tmp_path / "model.safetensors").write_bytes(content)
        identities.add(choose_encoder(str(tmp_path), EncoderSettings(), True).identity)

    assert len(identities) == 2


def test_a_preset_takes_its_weights_from_a_folder(tmp_path, monkeypatch):
    (tmp_path / "w").mkdir()
    monkeypatch.chdir(tmp_path)
    settings = EncoderSettings(encoders="UNI2=w")

    copy = choose_encoder("uni2", settings, False)

    assert (copy.name, copy.preset.dimensions) == ("uni2", 1536)
    assert with_absolute_folder("UNI2=w") == copy.address == f"uni2={tmp_path / 'w'}"
    assert [with_absolute_folder(name) for name in ("uni2", "w")] == ["uni2", str(tmp_path / "w")]
    others = (choose_encoder(name, settings, True) for name in ("w", "virchow2=w"))
    assert copy.identity not in [each.identity for each in others]
    with pytest.raises(AccessError):
        choose_encoder("uni2=w", settings, False)
    with pytest.raises(RequestError, match="no folder"):
        choose_encoder("uni2=elsewhere", settings, True)
    (tmp_path / "w").rename(tmp_path / "UNI2-h")
    assert choose_encoder("UNI2-h", EncoderSettings(), True).identity == copy.identity


def test_a_text_must_beat_every_contrast_but_its_own_synonym():
    phrases = np.eye(len(prompts_for("")) // 2, dtype=np.float32)
    phrases[1] = phrases[0] + phrases[1] / 10

    scores = text_scores(phrases[[1, 2]], phrases.repeat(2, axis=0), 100)

    assert scores.tolist() == pytest.approx([1, 0])


def test_without_a_text_encoder_the_text_is_refused(client, demo_slide):
    assert "text" not in client.capabilities().grounders
    with pytest.raises(RequestError):
        client.find(demo_slide, UNMEASURABLE)
    with pytest.raises(RequestError, match="Set text_encoder"):
        client.find(demo_slide, UNMEASURABLE, grounder="text")


@pytest.fixture(scope="module")
def with_encoders():
    settings = load_settings(encoders="dinov2-small", text_encoder="siglip-base")
    with plugin_server.Client(Engine(settings)) as client:
        yield client


@pytest.mark.slow
def test_a_model_is_taught_and_used_with_dinov2(with_encoders, demo_slide):
    epidermis, dermis, options = (1250, 1080), (1060, 1400), {"region": ONE_TILE}
    examples = [square(epidermis, "epidermis"), square(dermis, "dermis", 60)]

    taught = with_encoders.teach(demo_slide, examples, encoder="dinov2-small", **options).summary

    features = with_encoders.tissue(demo_slide, tissue_model=taught.model, **options).features
    assert classes_at(features, epidermis) + classes_at(features, dermis) == ["epidermis", "dermis"]
    assert with_encoders.embed(demo_slide, encoder="dinov2-small", **options).vectors.shape == (
        4,
        384,
    )


@pytest.mark.slow
def test_siglip_takes_refused_text_and_is_marked_unvalidated(with_encoders, demo_slide):
    summary = with_encoders.find(demo_slide, UNMEASURABLE, region=ONE_TILE).summary

    assert summary.grounder == "text"
    assert summary.notes[0].startswith("Unvalidated")
    assert "not trained on pathology" in summary.notes[1]
    assert (
        with_encoders.find(demo_slide, "lymphocytes", region=ONE_TILE).summary.grounder == "cells"
    )


@pytest.mark.slow
def test_each_presets_architecture_is_pooled_as_it_says(tmp_path):
    """With tiny random weights, which stand for checkpoints that cannot be downloaded in a test."""
    import torch
    import transformers

    from plugin_server.errors import WorkerError
    from plugin_server.models.encoders.network import load_encoder
    from plugin_server.models.encoders.presets import PRESETS, EncoderPreset

    tiny = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    towers = {"text_config": tiny, "vision_config": tiny | {"patch_size": 32}}
    siglip = {**towers, "vision_config": tiny | {"image_size": 448, "patch_size": 14}}
    cases = {
        "midnight": (transformers.Dinov2Config(**tiny, use_swiglu_ffn=True), 16),
        "phikon-v2": (transformers.Dinov2Config(**tiny, patch_size=16), 8),
        "plip": (transformers.CLIPConfig(**towers, projection_dim=6), 6),
        "medsiglip": (transformers.SiglipConfig(**siglip), 8),
    }
    for preset in (each for each in PRESETS if each.name in cases):
        config, dimensions = cases[preset.name]
        transformers.AutoModel.from_config(config).save_pretrained(tmp_path / preset.name)
        local = dataclasses.replace(preset, source=str(tmp_path / preset.name))
        with pytest.raises(WorkerError, match=f"gives {dimensions} numbers"):
            load_encoder(local, "cpu", lambda _: None)
        local = dataclasses.replace(local, dimensions=None)
        assert load_encoder(local, "cpu", lambda _: None).dimensions == dimensions

    # A folder without a preset says for itself how it sees images, and may lack its pooler.
    folder, patch = tmp_path / "vit", np.full((256, 256, 3), 255, np.uint8)
    vit = transformers.ViTModel(transformers.ViTConfig(**tiny, image_size=32), False).eval()
    vit.save_pretrained(folder)
    stated = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    plain = EncoderPreset(name="vit", source=str(folder))
    expected = vit(torch.full((1, 3, 32, 32), 2.0)).last_hidden_state[0, 0].detach()
    found = load_encoder(plain, "cpu", lambda _: None).encode_images([patch])[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)

    transformers.ViTConfig(**tiny | {"num_hidden_layers": 2}, image_size=32).save_pretrained(folder)
    with pytest.raises(WorkerError, match="its checkpoint lacks"):
        load_encoder(plain, "cpu", lambda _: None)


@pytest.mark.slow
def test_weights_that_the_network_would_not_use_are_refused_but_a_classifier_is_not(
    client, demo_slide, tmp_path
):
    """Hibou calls itself DINOv2, and has register tokens that only its own code reads."""
    import torch
    import transformers
    from safetensors.torch import load_file, save_file

    from plugin_server.errors import WorkerError

    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2ForImageClassification(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 28}')
    weights = load_file(path := tmp_path / "model.safetensors")
    assert client.embed(demo_slide, encoder=str(tmp_path), region=ONE_TILE).vectors.shape == (4, 8)

    for name, value, fault in [
        ("dinov2.embeddings.register_tokens", torch.ones(1, 4, 8), "register_tokens, which"),
        ("dinov2.layernorm.bias", torch.ones(9), "layernorm.bias in another shape"),
        ("dinov2.layernorm.bias", torch.full((8,), torch.nan), "not numbers"),
    ]:
        save_file({**weights, name: value}, path, {"format": "pt"})
        with pytest.raises(WorkerError, match=fault):
            client.embed(demo_slide, encoder=str(tmp_path), region=ONE_TILE)


@pytest.mark.slow
def test_half_precision_gives_the_same_vectors_or_is_left_for_float32(tissue):
    """A GPU's arithmetic, on the CPU."""
    from plugin_server.models.encoders.network import load_encoder

    preset = choose_encoder("dinov2-small", EncoderSettings(), True).preset
    network = load_encoder(dataclasses.replace(preset, side_px=56), "cpu", lambda _: None)
    patches = [tissue[:256, :256], tissue[256:, 256:]]
    exact = np.array(network.encode_images(patches))
    np.testing.assert_allclose(network.encode_images(patches[1:])[0], exact[1], atol=1e-3)

    network.in_half = True
    error = np.linalg.norm(network.encode_images(patches) - exact) / np.linalg.norm(exact)
    assert network.in_half and 0 < error < 0.01

    network._model.embeddings.patch_embeddings.projection.weight.data *= 1e7
    assert np.isfinite(network.encode_images(patches)).all() and not network.in_half
