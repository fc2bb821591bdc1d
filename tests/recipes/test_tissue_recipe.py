import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from pathrag.tissue import CURRENT_FEATURES, load_tissue_model
from pathrag.tissue.extractor import TissueExtractor
from recipes.tissue.__main__ import choose, load_members, ship, shipped_member
from recipes.tissue.augmentation import densities
from recipes.tissue.calibration import Trial, described
from recipes.tissue.fields import LABEL_PX, LabelledField, draw_marks
from recipes.tissue.fitting import KindNet, allowed, cell_weights, fit, set_loss
from recipes.tissue.kinds import KINDS, label_of
from recipes.tissue.marks import LABELS, read_marks
from recipes.tissue.necrosis import ghost_of, with_dead_nuclei
from recipes.tissue.network import SHIPPED_FLOATS, TRUNKS
from recipes.tissue.patches import PatchMaker
from recipes.tissue.pretrained import narrowed
from recipes.tissue.self_training import guess, guessed_fields
from recipes.tissue.sources import Pyramid, Repository, Sources
from recipes.tissue.trunks import WIDE_BLOCKS, Trunk

COLOURS = {"carcinoma": (90, 50, 140), "stroma": (235, 160, 190), "glass": (242, 242, 242)}


@pytest.fixture(scope="module")
def fields():
    rng = np.random.default_rng(0)
    return [
        LabelledField(
            "atlas",
            slide,
            kind,
            rng.normal(colour, 3, (200, 200, 3)).astype(np.uint8),
            np.full((200 // LABEL_PX,) * 2, label_of(kind), np.int32),
        )
        for kind, colour in COLOURS.items()
        for slide in ("fistula", "keloid-scar")
    ]


def marks_of(tmp_path, text):
    (tmp_path / "case.txt").write_text(text)
    return read_marks([tmp_path / "case.txt"])


def test_empty_spaces_are_fat_inside_a_mark_of_fat_and_glass_elsewhere(tmp_path):
    pixels = np.full((400, 400, 3), 150, np.uint8)
    pixels[40:160, 40:160] = pixels[240:360, 240:360] = 245
    text = """view a/b
        stroma all
        fat outline 0,0 500,0 500,500 0,500  # the upper left
        none circle 50 900,100
        blood|immune line 40 0,900 400,900"""

    labels = draw_marks(pixels, marks_of(tmp_path, text)["a/b"])

    found = [labels[25, 25], labels[75, 75], labels[25, 75], labels[10, 90], labels[90, 20]]
    assert found == list(map(label_of, ("fat", "glass", "stroma", "none", "immune|blood")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stroma all", "line 1: .*must come first"),
        ("view a/b\ntumor all", "line 2: tumor is no kind"),
        ("view a/b\nfat outline 1,1 2,2", "line 2: Write"),
        ("view a/b\n\nfat circle", "line 3: Write"),
    ],
)
def test_a_wrong_mark_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        marks_of(tmp_path, text)


def test_every_mark_is_on_a_training_image(shared, tmp_path):
    views, sources = read_marks(LABELS.glob("*.txt")), Sources(shared / "data", tmp_path)

    assert sum(map(len, views.values())) > 2 * 1298
    for view in views:
        if "@" in view:
            assert view.split("@")[0].split(":")[0] in sources.cases
        elif not view.startswith("oral/"):
            assert view.split("/")[1] in sources.images(view.split("/")[0])


def test_a_square_of_a_deep_zoom_pyramid_is_joined_from_its_tiles(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 120, 3), np.uint8)
    folder = tmp_path / "case"
    (folder / "HE_files/7").mkdir(parents=True)
    size = '<Size Width="120" Height="100"/>'
    (folder / "HE.dzi").write_text(f'<Image Format="png" Overlap="1" TileSize="62">{size}</Image>')
    for row, column in np.ndindex(2, 2):
        tile = pixels[61 * row : 63 + 62 * row, 61 * column : 63 + 62 * column]
        Image.fromarray(tile).save(folder / f"HE_files/7/{column}_{row}.png")
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ["init"], ["add", "."], ["commit", "-m", "Add a pyramid"]:
        subprocess.run([*git, *words], check=True, capture_output=True)

    pyramid = Pyramid(Repository(tmp_path, "owner/case", "HEAD"), "HE", 0.5)

    assert np.array_equal(pyramid.square(60, 55, 30, 60), pixels[25:85, 30:90])
    with pytest.raises(FileNotFoundError, match="no clone of"):
        Repository(tmp_path, "owner/other", "HEAD")


def test_any_allowed_kind_satisfies_the_loss():
    possible = allowed(torch.tensor([label_of("stroma|muscle")]), [(kind,) for kind in KINDS])
    sure = torch.eye(len(KINDS))[:, None] * 8

    losses = {kind: set_loss(sure[i], possible).item() for i, kind in enumerate(KINDS)}

    assert losses["stroma"] == pytest.approx(losses["muscle"])
    assert losses["stroma"] < 0.2 < 5 < losses["necrosis"]


def test_a_thin_band_counts_for_more_than_the_nest_beside_it():
    labels = torch.full((1, 14, 14), label_of("carcinoma"))
    labels[0, 5], labels[0, 0] = label_of("stroma"), 0

    weights = cell_weights(labels, 14)[0, :, 0]

    assert weights[5] > 2 * weights[6] > weights[0] == 0


def test_narrowing_a_network_keeps_what_its_twin_channels_gave():
    torch.manual_seed(0)
    wide = Trunk([(2 * a, 2 * b, stride) for a, b, stride in WIDE_BLOCKS]).eval()
    for layer in wide.modules():
        if isinstance(layer, torch.nn.Conv2d):
            first, second = layer.weight.detach().chunk(2)
            second.copy_(first)
            first.abs_(), second.abs_()
    pixels = torch.rand(4, 3, 128, 128) * 7 - 2.7

    narrow = narrowed(wide, WIDE_BLOCKS, pixels).eval()

    with torch.no_grad():
        got, wanted = (trunk(pixels)[0].mean(dim=1) for trunk in (narrow, wide))
    assert torch.allclose(got, wanted, rtol=0.05)


def test_scenes_have_glass_where_their_labels_say_so(fields):
    maker = PatchMaker(fields, seed=0)
    pixels, labels = map(np.stack, zip(*(maker.scene(64) for _ in range(25)), strict=True))
    green = pixels[:, 4::8, 4::8, 1]

    assert (green[labels == label_of("glass")] > 170).mean() > 0.9
    assert np.median(green[labels == label_of("carcinoma")]) < 120


@pytest.mark.parametrize(
    ("probabilities", "possible", "wanted"),
    [
        ({"carcinoma": 0.5, "benign": 0.3, "stroma": 0.2}, "epithelium|stroma", "epithelium"),
        ({"carcinoma": 0.5, "stroma": 0.5}, "carcinoma|stroma", "none"),
        ({"carcinoma": 0.6, "other_tumour": 0.4}, "other_tumour|stroma", "other_tumour"),
        ({"carcinoma": 0.95, "stroma": 0.05}, "other_tumour|stroma", "none"),
        ({"necrosis": 0.8, "stroma": 0.2}, "necrosis|stroma", "none"),
    ],
    ids=["sure", "torn", "ruled out", "nothing likely is left", "rare"],
)
def test_a_guess_is_a_likely_class_that_the_slide_can_hold(probabilities, possible, wanted):
    row = torch.tensor([[[probabilities.get(kind, 0.0) for kind in KINDS]]])

    assert guess(row, np.full((1, 1), label_of(possible), np.int32)) == label_of(wanted)


def test_unlabelled_tissue_gets_only_a_tumour_that_its_slide_is_marked_with(fields):
    torn = KindNet(Trunk(WIDE_BLOCKS)).eval().requires_grad_(False)
    torn.kinds.weight.zero_()
    torn.kinds.bias.copy_(torch.tensor([9.0 * (k in ("carcinoma", "other_tumour")) for k in KINDS]))
    unlabelled = replace(fields[0], view="new", labels=fields[0].labels * 0)

    *_, guessed = guessed_fields({"torn": torn}, fields, [unlabelled])

    assert guessed.view == "new"
    assert (guessed.labels == label_of("carcinoma")).all()


def test_dead_tumour_has_far_less_chromatin_than_it_had_alive():
    rng, pixels = np.random.default_rng(0), np.full((112, 112, 3), (200, 150, 200), np.uint8)
    pixels[np.ix_(*[np.arange(112) % 14 < 9] * 2)] = COLOURS["carcinoma"]
    living = densities(pixels)

    dead = np.stack([with_dead_nuclei(ghost_of(living, rng), living, rng) for _ in range(20)])

    assert 0 < (dead[..., 0] > 0.7).mean() < (living[..., 0] > 0.7).mean() / 4


def test_abstaining_turns_wrong_into_unknown_and_is_right_for_another_tumour():
    trial = Trial(
        labels=np.array([2, 2, 3, 3], np.uint8),
        probability=np.array([0.9, 0.4, 0.45, 0.8], np.float32),
        confidence=np.array([0.9, 0.4, 0.45, 0.8], np.float32),
        exact=np.array([True, False, False, True]),
        right=np.array([True, False, False, True]),
        wants_unknown=np.array([False, False, True, False]),
        weights=np.ones(4),
    )

    assert trial.shares(0) == (0.5, 0, 0.5)
    assert trial.shares(0.5) == (0.75, 0.25, 0)
    assert np.interp([0.42, 0.85], *trial.calibration()).tolist() == [0, 1]


@pytest.mark.parametrize("name", TRUNKS)
def test_training_can_go_on_from_the_shipped_weights(name):
    kept = load_file(SHIPPED_FLOATS)[f"members.{name}.mix.0.weight"]

    assert torch.equal(shipped_member(name).member.mix[0].weight, kept.float())


@pytest.mark.slow
def test_every_stage_runs_and_writes_models_that_load(fields, tmp_path):
    torch.manual_seed(0)
    members = {name: KindNet(Trunk(blocks)) for name, blocks in TRUNKS.items()}
    for each in members.values():  # Stems are not trained, and ONNX would merge equal biases.
        torch.nn.init.normal_(each.member.trunk.stem[1].bias, std=0.1)
    fit(members, PatchMaker(fields, 0), 30, 2e-3, tmp_path / "members")
    members = load_members(tmp_path / "members")

    choose(members, fields, tmp_path / "trial", scenes=80)
    ship(members, fields, tmp_path / "weights", 80, tmp_path / "trial")

    tried, model = (
        load_tissue_model(tmp_path / folder / "default.safetensors")
        for folder in ("trial", "weights")
    )
    made = replace(CURRENT_FEATURES, folder=tmp_path / "weights")
    features, _ = described(fields[0], TissueExtractor(features=made))
    assert model.features == made.version != CURRENT_FEATURES.version
    assert model.card.calibration == tried.card.calibration != [[0, 1], [0, 1]]
    assert (model.estimate(features).labels == 2 + model.classes.index("Epithelium")).mean() > 0.5
