from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from pknet.card import read_card
from pknet.evaluation import evaluate
from pknet.model import load_model
from pknet.scope import CELL_CLASSES
from plugin_server.errors import RequestError
from plugin_server.operations.find.pknet.targets import read_target
from recipes.pknet import mosaics
from recipes.pknet.compact import scenes, unchecked
from recipes.pknet.crops import draw_samples
from recipes.pknet.nuclei_truth import TypedImage
from recipes.pknet.questions import WORDINGS, draw_question


@pytest.fixture(scope="module")
def scene():
    """Lymphocytes fill the upper left quarter, and epithelium the right half. Each is a dot."""
    points = np.mgrid[8:512:16, 8:512:16].reshape(2, -1).T.astype(float)
    points = points[(points[:, 0] > 256) | (points[:, 1] < 256)]
    types = ["Epithelium" if x > 256 else "Immune cells" for x, _ in points]
    image = Image.new("RGB", (512, 512), "white")
    for x, y in points.astype(int):
        image.paste("black", (x - 3, y - 3, x + 3, y + 3))
    return TypedImage(image, points, types)


@pytest.mark.parametrize(
    ("expression", "box"),
    [
        ("lymphocytes", (0, 0, 32, 36)),
        ("tumour in the lower half", (29, 32, 64, 64)),
        ("lymphocytes near tumour", (18, 0, 32, 36)),
        ("stroma", None),
        ("lymphocytes on the right", None),
    ],
)
def test_regions_follow_the_labels(scene, expression, box):
    _, target = read_target(read_card().config, expression)

    assert scene.answer(target, (0, 0, 64, 64)).box == (box and pytest.approx(box, abs=2))


def test_labels_move_with_the_pixels_of_a_mosaic(scene):
    mosaic = mosaics.mosaic([scene] * 6, np.random.default_rng(0))

    x, y = mosaic.xy_px.astype(int).T
    assert np.asarray(mosaic.image)[y, x].max() < 100


def test_test_wordings_are_kept_out_of_training():
    nouns = [WORDINGS["nouns"][kind] for kind in CELL_CLASSES]
    for fit, tune, test in [*nouns, *WORDINGS["links"].values(), *WORDINGS["density"].values()]:
        assert not set(test) & {*fit, *tune}


def test_a_training_wording_is_given_its_own_subject_and_place_or_is_refused():
    rng, config, read = np.random.default_rng(0), read_card().config, []
    for question in (draw_question("fit", rng) for _ in range(200)):
        with suppress(RequestError):
            read.append((read_target(config, question.expression)[1], question.target))

    assert len(read) > 120
    for own, meant in read:
        assert (own.classes, own.dense, own.position) == (
            meant.classes,
            meant.dense,
            meant.position,
        )
        assert own.subject == meant.subject


def test_the_shipped_weights_beat_both_baselines_on_unseen_patients(shared):
    samples = draw_samples(scenes(shared / "data/brca_m2c", "test"), "test", 100, 40)

    report = evaluate(load_model(unchecked(read_card())), samples)

    own, *baselines = (row["all"].mean_iou for row in report.rows.values())
    assert own > max(baselines) + 15  # a small sample; the benchmark scores six times as many
    assert report.presence_auroc > 0.85
