"""How a shipped model decides, shown with heads that pass their channels through as logits."""

import numpy as np
import pytest

from pathrag.tissue import FIRST_CLASS_LABEL, GLASS_LABEL, UNKNOWN_LABEL, head
from pathrag.tissue.ensemble import EnsembleCard, EnsembleModel
from pathrag.tissue.features import FEATURE_ZERO

CLASSES = "Epithelium", "Stroma", "Muscle"
EPITHELIUM, STROMA, MUSCLE = range(FIRST_CLASS_LABEL, FIRST_CLASS_LABEL + 3)
LABELS = 5


def model(**card):
    shapes = head.array_shapes(LABELS, LABELS)
    own = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    own["own"][:LABELS] = own["output"][:, :LABELS] = np.eye(LABELS)
    weights = {f"{number}.{name}": array for number in (0, 1) for name, array in own.items()}
    weights["novelty_scale"] = np.full((2 * LABELS, 1, 1), 0.02, np.float32)
    weights["prototypes"] = np.zeros((1, 2 * LABELS), np.float32)
    members = [(0, LABELS), (LABELS, 2 * LABELS)]
    return EnsembleModel(
        EnsembleCard(
            name="test",
            classes=CLASSES,
            features="",
            members=members,
            steps=(1, 3, 9),
            least_confidence=0.6,
            **card,
        ),
        weights,
    )


def cells(first, second, strength=10):
    features = np.full((20, 20, 2 * LABELS), FEATURE_ZERO, np.uint8)
    features[..., [first, LABELS + second]] += strength
    return features


def test_members_that_agree_name_the_class():
    labels, scores = model().classify(cells(STROMA, STROMA))

    assert (labels == STROMA).all()
    assert scores.min() > 0.99


def test_members_that_are_each_sure_of_another_class_give_unknown():
    assert (model().classify(cells(STROMA, EPITHELIUM))[0] == UNKNOWN_LABEL).all()


def test_the_border_of_two_plain_tissues_has_no_unknown_rim():
    joined = np.hstack([cells(STROMA, STROMA), cells(EPITHELIUM, EPITHELIUM)])
    joined[:, 20] = cells(STROMA, EPITHELIUM)[:, 0]

    assert set(np.unique(model().classify(joined)[0])) == {STROMA, EPITHELIUM}


def test_doubt_within_a_family_lowers_the_score_and_keeps_a_class():
    labels, scores = model(families=[("Stroma", "Muscle")]).classify(cells(STROMA, MUSCLE))

    assert set(np.unique(labels)) <= {STROMA, MUSCLE}
    assert scores == pytest.approx(0.5, abs=0.01)


def test_features_far_from_all_training_tissue_are_unknown_however_sure_the_heads():
    assert (model().classify(cells(STROMA, STROMA, 60))[0] == UNKNOWN_LABEL).all()
    assert (model().classify(cells(GLASS_LABEL, GLASS_LABEL, 60))[0] == GLASS_LABEL).all()


def test_a_score_is_read_off_the_calibration():
    _, scores = model(calibration=([0, 0.9], [0, 0.8])).classify(cells(STROMA, STROMA))

    assert scores == pytest.approx(0.8)
