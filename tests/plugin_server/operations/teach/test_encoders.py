import dataclasses
import json

import numpy as np
import pytest

import plugin_server
from plugin_server.core.settings import EncoderSettings, load_settings
from plugin_server.engine import Engine
from plugin_server.errors import AccessError, RequestError
from plugin_server.models.encoders.catalogue import choose_encoder, offered_encoders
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
