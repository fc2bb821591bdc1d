from dataclasses import replace

import numpy as np
import pytest

from pathrag.tissue import CURRENT_FEATURES, TissueModelError, load_tissue_model
from pathrag.tissue.teaching.cells import KINDS, NUCLEI_WIDTH, CellPlanes
from pathrag.tissue.teaching.fitting import DescribedExample, assess, teach_head
from pathrag.tissue.teaching.kinds import (
    NETWORKS,
    channels_of,
    kind_head_shapes,
    shipped_kind_heads,
)
from pathrag.tissue.teaching.likeness import block_sums, likeness, looks_of
from pathrag.tissue.teaching.model import TaughtCard, TaughtModel

NO_REST = np.zeros((0, KINDS.stop), np.float32)


def channels(kind):
    """A made-up kind of tissue has one channel of its own in each network."""
    return [channels_of(network).start + kind for network in range(NETWORKS)]


def cells(kind, seed, count=40, strength=15):
    """Descriptions of a made-up kind of tissue."""
    rows = np.random.default_rng([kind, seed]).normal(0, 0.3, (count, KINDS.stop))
    rows[:, channels(kind)] += strength
    return rows.astype(np.float32)


def examples(kinds, each=3, slide=0):
    return [
        DescribedExample(cells(kind, seed + 10 * slide), label, slide=slide)
        for label, kind in enumerate(kinds)
        for seed in range(each)
    ]


def called(head, rows):
    return set(head.labels_of(rows).tolist())


def test_each_class_is_learnt_and_other_tissue_is_none_of_them():
    head = teach_head(examples([0, 1, 2]), NO_REST, 3)

    assert [called(head, cells(kind, 99)) for kind in range(4)] == [{0}, {1}, {2}, {3}]


def test_tissue_on_which_the_networks_disagree_is_unknown():
    head = teach_head(examples([0, 1]), NO_REST, 2)
    torn = cells(0, 99, strength=0)
    torn[:, [channels(0)[0], channels(1)[1]]] += 15
    boundless = replace(head, reaches=head.reaches * 100)

    assert called(boundless, torn) == {2}
    assert called(boundless, cells(0, 99)) == {0}


def test_a_border_between_two_classes_has_no_unknown_rim():
    head = teach_head(examples([0, 1]), NO_REST, 2)
    first, second = (cells(kind, 99, 20 * 21).reshape(20, 21, -1) for kind in (0, 1))
    share = np.interp(range(21), [8, 12], [0, 1]).astype(np.float32)[:, None]

    labels, scores = head.decide(first + (second - first) * share, np.ones((20, 21), bool))

    assert set(labels.ravel().tolist()) == {0, 1}
    assert scores[:, 6].max() < 0.7 < 0.9 < scores[:, [0, -1]].min()


def test_a_class_reaches_further_when_its_examples_differ():
    def reach(difference):
        drawn = [cells(0, n) + cells(n, n, strength=difference) for n in range(1, 5)]
        taught = [*(DescribedExample(rows, 1) for rows in drawn), *examples([7])]
        return teach_head(taught, NO_REST, 2).reaches[-1]

    assert reach(30) > 1.3 * reach(0)


def test_one_class_is_not_taught_against_its_own_kind_in_the_rest_of_the_slide():
    near = cells(0, 50) + cells(1, 50, strength=11)
    rest = np.concatenate([cells(0, 60, 300), near, near + 0.01, cells(2, 61)])

    head = teach_head(examples([0]), rest, 1)

    assert called(head, cells(0, 99)) == {0}
    assert called(head, near) == called(head, cells(2, 99)) == {1}


def test_a_lone_class_keeps_close_to_examples_that_are_alike():
    head = teach_head(examples([0]), cells(1, 60, 300, strength=30), 1)

    assert called(head, cells(0, 99)) == {0}
    assert called(head, cells(0, 50) + cells(5, 50, strength=11)) == {1}


@pytest.mark.parametrize("kinds", [[0], [0, 1]])
def test_a_rejected_result_corrects_the_model_and_spares_the_rest(kinds):
    mimic = cells(0, 50)
    mimic[:, channels(5)] += 5
    taught, none = examples(kinds), len(kinds)
    assert called(teach_head(taught, NO_REST, none), mimic) == {0}

    head = teach_head([*taught, DescribedExample(mimic, 0, rejected=True)], NO_REST, none)

    assert called(head, mimic + cells(0, 51, strength=0) / 3) == {none}
    assert called(head, cells(0, 99)) == {0}


def test_scores_show_which_classes_cannot_be_told_apart():
    twins = [DescribedExample(cells(1, 20 + seed), 2) for seed in range(3)]

    result = assess([*examples([0, 1]), *twins], NO_REST, 3)

    assert result.left_out == "annotations"
    assert result.scores[0] == pytest.approx(1)
    assert max(result.scores[1:]) < 0.8
    assert result.confusion[1, 2] > 0 == result.confusion[1, 0]


def test_whole_slides_are_left_out_where_there_are_several():
    result = assess([*examples([0, 1, 2]), *examples([0, 7], slide=1)], NO_REST, 3)

    assert result.left_out == "slides"
    assert result.scores == [pytest.approx(1), pytest.approx(0), None]


def test_two_examples_are_too_few_to_score():
    result = assess(examples([0, 1], each=2), NO_REST, 2)

    assert (result.left_out, result.scores) == ("", [None, None])


@pytest.fixture(scope="module")
def model():
    card = TaughtCard(
        classes=[{"name": "Nécrose"}, {"name": "Tumor: grade 3"}],
        features=CURRENT_FEATURES.version,
        nuclei={"name": "any", "version": "1"},
    )
    return TaughtModel(card, teach_head(examples([0, 1]), NO_REST, 2), shipped_kind_heads())


def test_a_model_survives_its_file(model, tmp_path):
    (tmp_path / "model").write_bytes(model.to_bytes())

    loaded = load_tissue_model(tmp_path / "model")

    assert (loaded.classes, loaded.version) == (("Nécrose", "Tumor: grade 3"), model.version)


def test_a_model_does_not_depend_on_the_shipped_heads(model, tmp_path):
    other = {name: np.ones(shape, np.float32) for name, shape in kind_head_shapes().items()}
    (tmp_path / "model").write_bytes(replace(model, kind_heads=other).to_bytes())

    loaded = load_tissue_model(tmp_path / "model")

    assert all((array == 1).all() for array in loaded.kind_heads.values())


@pytest.mark.parametrize("name", ["metrics", "landmarks", "coefficients", "prototypes", "reaches"])
def test_an_array_of_the_wrong_shape_is_refused(model, tmp_path, name):
    head = replace(model.head, **{name: getattr(model.head, name)[..., None]})
    (tmp_path / "model").write_bytes(replace(model, head=head).to_bytes())

    with pytest.raises(TissueModelError, match="weights are damaged"):
        load_tissue_model(tmp_path / "model")


def test_a_change_to_any_byte_is_noticed_or_harmless(model, tmp_path):
    content, rng, refused = model.to_bytes(), np.random.default_rng(0), 0
    for place in [*rng.integers(0, 700, 40), *rng.integers(0, len(content), 20)]:
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        (tmp_path / "model").write_bytes(damaged)
        try:
            assert load_tissue_model(tmp_path / "model").version == model.version
        except TissueModelError:
            refused += 1
    assert refused > 50


def test_labels_do_not_depend_on_which_rows_are_asked_for(model):
    rng, shape = np.random.default_rng(0), (150, 40)
    features = rng.integers(126, 131, (*shape, CURRENT_FEATURES.width), np.uint8)
    features[:70, :, channels(0)] += 10
    features[70:, :, channels(1)] += 10
    nuclei = np.zeros((*shape, NUCLEI_WIDTH), np.float32)
    planes = CellPlanes(features, nuclei, nuclei[..., :0])

    whole, part = model.classify(planes, slice(0, 150)), model.classify(planes, slice(60, 140))

    np.testing.assert_array_equal(whole[0][60:140], part[0])
    np.testing.assert_allclose(whole[1][60:140], part[1], atol=1e-4)


def test_likeness_falls_with_distance_and_yields_to_a_rejected_look():
    features = np.full((4, 48, CURRENT_FEATURES.width), 128, np.uint8)
    features[:, 16:, 0] += 3
    features[:, 32:, 0] += 12
    looks = looks_of(block_sums(features))
    same, near, far = looks[0, [1, 5, 10]]

    scores = likeness(looks, same[None], looks[0, :0])[0, [1, 5, 10]]

    assert scores[0] == pytest.approx(1)
    assert scores[0] > scores[1] > 0.5 > scores[2]
    assert likeness(looks, same[None], np.stack([near, far]))[0, [1, 5]].tolist() == [1, 0]
