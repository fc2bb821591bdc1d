import numpy as np
import pytest

from pathrag.tissue.surroundings import weigh_surroundings

CLASSES = "Tumor", "Benign", "Stroma", "Necrosis"
TUMOR, BENIGN, STROMA, NECROSIS = range(2, 6)


def weighed(*parts):
    """Each part is a window, and its chances by label. Later ones cover earlier ones."""
    chances = np.zeros((6, 80, 80), np.float32)
    for window, own in parts:
        for label in range(6):
            chances[label][window] = own.get(label, 0)
    weigh_surroundings(chances, CLASSES)
    assert chances.sum(axis=0) == pytest.approx(1, abs=1e-5)
    return chances


def test_doubtful_necrosis_joins_a_field_of_it_and_is_dropped_alone():
    labels = weighed(
        (np.s_[:], {STROMA: 1}),
        (np.s_[:, :20], {NECROSIS: 0.9, STROMA: 0.1}),
        (np.s_[:, 20:24], {NECROSIS: 0.3, STROMA: 0.7}),
        (np.s_[40:43, 60:63], {NECROSIS: 0.6, STROMA: 0.4}),
    ).argmax(axis=0)

    assert (labels[:, :24] == NECROSIS).all()
    assert (labels[:, 24:] == STROMA).all()


def test_a_doubtful_gland_stays_epithelium_and_is_named_as_its_neighbours_are():
    chances = weighed(
        (np.s_[:], {TUMOR: 0.8, BENIGN: 0.2}),
        (np.s_[38:42, 38:42], {TUMOR: 0.28, BENIGN: 0.32, STROMA: 0.4}),
    )

    assert (chances.argmax(axis=0) == TUMOR).all()


def test_epithelium_that_could_be_either_keeps_a_low_score():
    assert weighed((np.s_[:], {TUMOR: 0.52, BENIGN: 0.48})).max() < 0.6
