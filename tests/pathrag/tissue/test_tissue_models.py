import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import openslide
import pytest
from PIL import Image, ImageFilter
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import plugin_server
from pathrag.tissue import (
    CURRENT_FEATURES,
    FIRST_CLASS_LABEL,
    GLASS_LABEL,
    REACH_CELLS,
    SHIPPED_MODELS,
    UNKNOWN_LABEL,
    TissueModelError,
    feature_set,
    load_tissue_model,
)
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.features import FIRST_FEATURES

SKIN = Path(plugin_server.__file__).parent / "assets" / "CMU-1-Small-Region.svs"


@pytest.fixture(scope="module")
def extractor():
    return TissueExtractor()


@pytest.fixture(scope="module")
def skin():
    """Epidermis, dermis and glass at 1 µm a pixel."""
    with openslide.OpenSlide(SKIN) as slide:
        return np.asarray(slide.read_region((480, 1664), 0, (1280, 1280)).convert("RGB").reduce(2))


@pytest.fixture(scope="module")
def features(extractor, skin):
    return extractor.features_batch([skin])[0]


def share(model, labels, name):
    return (labels == FIRST_CLASS_LABEL + model.classes.index(name)).mean()


def test_the_shipped_models_have_their_classes_and_fit_the_shipped_network():
    default, colon = (load_tissue_model(name) for name in ("default", "colon"))

    assert default.classes == (
        *("Epithelium", "Stroma", "Muscle", "Immune cells", "Necrosis", "Fat"),
        *("Blood", "Mucus", "Keratin", "Neural", "Bone", "Artefact"),
    )
    assert colon.classes == ("Tumor", "Benign", *default.classes[1:])
    assert default.features == colon.features == CURRENT_FEATURES.version
    assert default.version != colon.version


def test_skin_is_epithelium_on_stroma_beside_glass(features):
    model = load_tissue_model("default")

    labels, scores = model.classify(features)

    assert share(model, labels[6:22, 40:46], "Epithelium") > 0.9
    assert share(model, labels[68:76, 7:11], "Epithelium") > 0.9  # a thin ridge
    assert share(model, labels[55:70, 22:40], "Stroma") > 0.95
    assert (labels[:20, :10] == GLASS_LABEL).all()
    assert share(model, labels, "Necrosis") < 0.01
    assert 0 < scores.min() <= scores.max() <= 1


@pytest.mark.parametrize("name", SHIPPED_MODELS)
@pytest.mark.parametrize("colour", [(255, 255, 255), (242, 242, 242), (222, 220, 226)])
def test_glass_of_any_brightness_is_glass(extractor, name, colour):
    (features,) = extractor.features_batch([np.full((160, 160, 3), colour, np.uint8)])

    assert (load_tissue_model(name).classify(features)[0] == GLASS_LABEL).all()


def test_cells_that_were_never_read_are_glass():
    labels, _ = load_tissue_model("default").classify(
        np.tile(CURRENT_FEATURES.glass, (200, 140, 1))
    )

    assert (labels == GLASS_LABEL).all()


def test_tissue_in_another_stain_is_unknown(extractor, skin):
    dermis = skin[400:592, 160:352]

    for features in extractor.features_batch([255 - dermis, dermis[..., [1, 0, 1]]]):
        assert (load_tissue_model("default").classify(features)[0] == UNKNOWN_LABEL).mean() > 0.9


def test_coloured_noise_is_no_kind_of_tissue(extractor):
    model = load_tissue_model("default")
    noise = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)

    labels, _ = model.classify(extractor.features_batch([noise.repeat(4, 0).repeat(4, 1)])[0])

    assert (labels == UNKNOWN_LABEL).mean() + share(model, labels, "Artefact") > 0.9


@pytest.mark.parametrize(
    "spoil",
    [
        lambda image: image.filter(ImageFilter.GaussianBlur(4)),
        lambda image: image.point(lambda level: round(244 * (max(level, 1) / 244) ** 0.08)),
    ],
    ids=["blurred", "faded"],
)
def test_tissue_that_cannot_be_read_is_given_no_class(extractor, skin, spoil):
    spoiled = np.asarray(spoil(Image.fromarray(skin[400:592, 160:352])))

    labels, _ = load_tissue_model("default").classify(extractor.features_batch([spoiled])[0])

    assert (labels >= FIRST_CLASS_LABEL).mean() < 0.05


def test_the_features_of_0_2_can_still_be_made_and_classified(skin):
    first = feature_set("75c1834e49b9cc79")
    assert first is FIRST_FEATURES

    (features,) = TissueExtractor("cuda", first).features_batch([skin])

    labels, _ = load_tissue_model(first.folder / "default.safetensors").classify(features)
    assert features.shape == (80, 80, 32)
    assert (labels[:20, :10] == GLASS_LABEL).all()
    assert (labels[55:70, 22:40] != GLASS_LABEL).all()
    assert feature_set("0" * 16) is None


def test_the_weights_in_the_package_are_under_25_mb():
    root = Path(plugin_server.__file__).parents[1]
    files = [f for name in ("pathrag", "pknet") for f in (root / name).rglob("*.*")]

    assert sum(f.stat().st_size for f in files if f.suffix in (".onnx", ".safetensors")) < 25e6


def test_a_tile_with_its_halo_has_the_labels_of_the_whole_image(extractor, skin, features):
    model, (tile,) = (
        load_tissue_model("default"),
        extractor.features_batch([skin[208:560, 112:464]]),
    )

    own, whole = (model.classify(each)[0] for each in (tile[6:-6, 6:-6], features[32:64, 20:52]))

    assert (own == whole).mean() > 0.99


@pytest.mark.xfail(strict=True, reason="the networks see a little beyond the halo")
def test_a_tile_with_its_halo_has_the_features_of_the_whole_image(extractor, skin, features):
    (tile,) = extractor.features_batch([skin[208:560, 112:464]])

    difference = np.abs(tile[6:-6, 6:-6].astype(int) - features[32:64, 20:52])
    assert difference.max() <= 1
    assert difference.mean() < 0.01


def test_a_window_with_its_margin_has_the_labels_of_the_whole_map(features):
    model, wide = load_tissue_model("colon"), np.tile(features, (2, 2, 1))
    core = np.s_[REACH_CELLS:-REACH_CELLS, REACH_CELLS:-REACH_CELLS]
    window = np.s_[77:161, 83:158]

    whole, part = model.classify(wide), model.classify(wide[window])

    assert np.array_equal(part[0][core], whole[0][window][core])
    assert part[1][core] == pytest.approx(whole[1][window][core], abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_skipping_glass_that_was_never_read_changes_nothing(features, seed, monkeypatch):
    model, rng = load_tissue_model("default"), np.random.default_rng(seed)
    sparse = np.tile(CURRENT_FEATURES.glass, (200, 230, 1))
    for top, left in rng.integers(190, size=(seed, 2)):
        place = sparse[top : top + 25, left : left + 25]
        place[:] = features[20:, 20:][: len(place), : place.shape[1]]

    quick = model.classify(sparse)
    monkeypatch.setattr(
        "pathrag.tissue.ensemble._without_repeats",
        lambda block, margin: (block, np.arange(len(block) - 2 * margin)),
    )
    plain = model.classify(sparse)

    assert np.array_equal(quick[0], plain[0])
    assert quick[1] == pytest.approx(plain[1], abs=1e-4)


def test_a_batch_for_a_gpu_gives_each_image_its_own_features(skin):
    images = [
        skin[at : at + side, 100:164] for at, side in ((0, 64), (200, 50), (400, 96), (90, 64))
    ]
    floats = TissueExtractor("cpu:0")

    together = floats.features_batch(images)

    for image, found in zip(images, together, strict=True):
        assert np.abs(floats.features_batch([image])[0].astype(int) - found).mean() < 0.002


@pytest.mark.parametrize("version", [CURRENT_FEATURES, FIRST_FEATURES])
def test_regrouped_stems_give_the_features_of_the_file(skin, version, monkeypatch):
    images = [skin[320:, :320], skin[400:416, 100:116], skin[300:337, 50:250]]
    quick = TissueExtractor(features=version).features_batch(images)
    monkeypatch.setattr("pathrag.tissue.stems.with_quick_stems", lambda model: model)

    plain = TissueExtractor(features=version).features_batch(images)

    assert all(map(np.array_equal, quick, plain))


def test_floats_for_a_gpu_give_the_features_of_int8(extractor, skin):
    image, model = skin[320:, :320], load_tissue_model("default")

    whole, exact = (e.features_batch([image])[0] for e in (extractor, TissueExtractor("cpu:0")))

    assert np.abs(whole.astype(int) - exact).mean() < 0.002
    assert (model.classify(whole)[0] == model.classify(exact)[0]).mean() > 0.999


@pytest.mark.parametrize("size", [(1, 1), (8, 9), (37, 100)])
def test_every_cell_that_an_image_touches_has_a_row(extractor, skin, size):
    (features,) = extractor.features_batch([skin[: size[0], : size[1]]])

    assert features.shape == (-(-size[0] // 8), -(-size[1] // 8), CURRENT_FEATURES.width)
    assert load_tissue_model("default").classify(features)[0].shape == features.shape[:2]


def test_an_image_that_is_not_rgb_bytes_is_refused(extractor):
    with pytest.raises(ValueError, match="RGB bytes"):
        extractor.features_batch([np.zeros((32, 32, 4), np.uint8)])


def test_mapping_on_a_cpu_never_loads_torch():
    script = (
        "import sys, pathrag.tissue as t, pathrag.tissue.outlines, pathrag.tissue.extractor as e;"
        "e.TissueExtractor(); t.load_tissue_model('default'); sys.exit('torch' in sys.modules)"
    )

    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_saved_model_loads_from_its_path(tmp_path, features):
    shipped = load_tissue_model("default")
    dataclasses.replace(shipped, card=dataclasses.replace(shipped.card, name="copy")).save(
        tmp_path / "copy.safetensors"
    )

    loaded = load_tissue_model(tmp_path / "copy.safetensors")

    assert loaded.name == "copy"
    assert np.array_equal(loaded.classify(features)[0], shipped.classify(features)[0])


@pytest.mark.parametrize(
    ("metadata", "arrays", "reason"),
    [
        ({"format": "pt"}, {}, "holds something else"),
        ({"format_version": "3"}, {}, "another release"),
        ({"card": '{"classes": ["Only"]}'}, {}, "damaged"),
        ({}, {"1.output_bias": np.full((14, 1, 1), np.nan, np.float32)}, "damaged"),
        ({}, {"0.output_bias": np.zeros((7, 1, 1), np.float32)}, "damaged"),
    ],
)
def test_a_foreign_or_altered_file_is_refused(tmp_path, metadata, arrays, reason):
    with safe_open(SHIPPED_MODELS["default"], "numpy") as file:
        metadata = file.metadata() | metadata
    save_file(load_file(SHIPPED_MODELS["default"]) | arrays, tmp_path / "model", metadata)

    with pytest.raises(TissueModelError, match=reason):
        load_tissue_model(tmp_path / "model")


def test_a_missing_or_cut_file_is_refused_with_the_choices(tmp_path):
    (tmp_path / "cut").write_bytes(SHIPPED_MODELS["default"].read_bytes()[:5000])

    with pytest.raises(TissueModelError, match=r"no such model.*default or colon"):
        load_tissue_model("lung")
    with pytest.raises(TissueModelError, match="damaged"):
        load_tissue_model(tmp_path / "cut")
