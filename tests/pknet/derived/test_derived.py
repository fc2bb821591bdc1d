import numpy as np
import pytest
from PIL import Image

from pathrag.nuclei import CLASSES
from pathrag.nuclei.dataset import read_fields
from pknet.derived import mosaics
from pknet.derived.crops import draw_samples
from pknet.derived.questions import WORDINGS, draw_question
from pknet.derived.regions import TypedImage
from pknet.evaluation import evaluate
from pknet.knowledge import CellType, read_expression


@pytest.fixture(scope="module")
def scene():
    """Lymphocytes fill the upper left quarter, and epithelium the right half. Each is a dot."""
    points = np.mgrid[8:512:16, 8:512:16].reshape(2, -1).T.astype(float)
    points = points[(points[:, 0] > 256) | (points[:, 1] < 256)]
    types = [CellType.EPITHELIAL if x > 256 else CellType.LYMPHOCYTE for x, _ in points]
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
    (target,) = read_expression(expression).targets

    assert scene.answer(target, (0, 0, 64, 64)).box == (box and pytest.approx(box, abs=2))


def test_labels_move_with_the_pixels_of_a_mosaic(scene):
    mosaic = mosaics.mosaic([scene] * 6, np.random.default_rng(0))

    x, y = mosaic.xy_px.astype(int).T
    assert np.asarray(mosaic.image)[y, x].max() < 100


def test_test_wordings_are_kept_out_of_training():
    nouns = [WORDINGS["nouns"][kind] for kind in CellType]
    for fit, tune, test in [*nouns, *WORDINGS["links"].values(), *WORDINGS["density"].values()]:
        assert not set(test) & {*fit, *tune}


def test_the_glossary_reads_the_training_wordings_as_they_are_meant():
    rng = np.random.default_rng(0)

    assert np.mean([draw_question("fit", rng).is_read_as_meant() for _ in range(200)]) > 0.95


def test_the_shipped_weights_beat_both_baselines_on_unseen_patients(shared, compact):
    fields = read_fields(shared / "data/brca_m2c", "test")
    scenes = [
        TypedImage(f.image, f.xy_px, [CellType(CLASSES[c]) for c in f.classes]) for f in fields
    ]

    report = evaluate(compact, draw_samples(scenes, "test", 100, 40))

    pknet, *baselines = (row["all"].mean_iou for row in report.rows.values())
    assert pknet > max(baselines) + 15  # a small sample; the benchmark scores six times as many
    assert report.presence_auroc > 0.85
