from dataclasses import replace

import numpy as np
import pytest
import torch

from pknet.card import read_card
from pknet.checkpoint import read_network
from pknet.networks.paper import PKNet
from recipes.pknet.batches import BatchMaker
from recipes.pknet.fields import Field, Thing
from recipes.pknet.fitting import fit
from recipes.pknet.scoring import box_scores, judged_hits, mark_scores
from recipes.pknet.structures import read_wordings
from recipes.pknet.subjects import subject_of, subjects
from recipes.pknet.truth import truths
from recipes.tissue.kinds import label_of

BOX = 6, 30, 22, 44


@pytest.fixture(scope="module")
def fields():
    """A nerve in stroma, which the first channels show: as a box, as a circle, and unmarked."""
    features, labels = (
        np.full((1, 64, 64, 64), 128, np.uint8),
        np.full((64, 64), label_of("stroma")),
    )
    features[:, 30:44, 6:22, :8], labels[30:44, 6:22] = 136, label_of("neural")
    nerve = Thing("nerve", subjects()["nerve"], BOX, ("a wavy bundle", "nerve at the left"))
    absent = Thing("islet", subjects()["islet"], None, ("an islet",))
    plain = Field("a", "a@1,1,512", features, labels.astype(np.int32))
    circle = replace(nerve, is_circle=True)
    return [replace(plain, things=(nerve, absent)), replace(plain, things=(circle,)), plain]


@pytest.mark.parametrize(
    ("name", "kinds", "subject"),
    [
        ("arteriole", "none", "artery"),
        ("fat cell", "none", "fat"),
        ("fat necrosis", "necrosis", "necrosis"),
        ("red cells in vein", "blood", "blood"),
        ("ground-glass hepatocytes", "parenchyma", "hepatocytes"),
        ("hyalinised fibrosis", "stroma", "stroma"),
        ("schwannoma", "other_tumour", "other tumour"),
    ],
)
def test_names_come_to_their_subject(name, kinds, subject):
    assert subject_of(name, label_of(kinds)).name == subject


def test_the_tables_name_what_exists():
    assert read_wordings().keys() <= subjects().keys()
    assert all(each.lineage and each.label for each in subjects().values())
    assert subjects()["nerve"].glossary_terms == ["nerve"]


def test_absence_is_inferred_only_where_there_is_ground_for_it(fields):
    boxed, _, unmarked = (dict(zip(subjects(), each, strict=True)) for each in truths(fields))

    assert boxed["nerve"][36, 14] > 0 > boxed["nerve"][5, 50]
    assert boxed["neural tissue"][36, 14] > 0 > boxed["stroma"][36, 14]
    assert (boxed["islet"] < 0).all() and (unmarked["glomerulus"] < 0).all()
    assert unmarked["vessel"][5, 50] < unmarked["vessel"][29, 14] < 0
    assert boxed["nerve"][5, 50] < unmarked["nerve"][5, 50]


def test_marked_tissue_is_the_one_subject_of_its_kind_in_the_case(fields):
    def truth(kind, *names):
        things = tuple(Thing(name, subjects()[name], BOX, ()) for name in names)
        marked = replace(fields[2], labels=np.full((64, 64), label_of(kind), np.int32))
        planes = truths([marked, replace(marked, things=things)])[0]
        return dict(zip(subjects(), planes[:, 5, 50], strict=True))

    pancreas, skin = truth("parenchyma", "acini"), truth("squamous")

    assert pancreas["acini"] > 0 > pancreas["hepatocytes"]
    assert truth("parenchyma", "acini", "adrenal cortex")["acini"] == 0
    assert skin["squamous epithelium"] > 0 > skin["gland"]
    assert truth("benign")["gland"] == 0


def test_boxes_and_positions_follow_each_turn_of_a_field(fields):
    maker = BatchMaker(fields, truths(fields), 0)
    for batch in (maker.batch() for _ in range(8)):
        for text in (each for each in batch.texts if each.box is not None):
            planes = batch.planes[text.field]
            rows, columns = (planes[0] > planes[0].min()).nonzero().T
            seen = torch.tensor([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert text.box.tolist() == pytest.approx((seen / planes.shape[1]).tolist())
            assert "left" not in text.expression or text.box[0] < 0.5
            assert "right" not in text.expression or text.box[2] > 0.5


def test_a_name_that_is_kept_out_is_in_no_text(fields):
    kept_out = BatchMaker(fields, truths(fields), 0, ["nerve"]).expressions

    assert "an islet" in kept_out
    assert not {"a wavy bundle", "a nerve", "nerve bundle"} & kept_out


@pytest.mark.slow
def test_a_new_network_learns_the_box_and_the_absence(fields):
    torch.manual_seed(0)
    network = PKNet(read_card().config, read_network(read_card()).language.bert)

    fit(network, BatchMaker(fields, truths(fields), 0), 40)

    scores = box_scores(network, fields)
    assert scores.mean_iou > 60 and scores.presence_auroc == 1
    hits = judged_hits(network, fields[:1], truths(fields)[:1])
    assert [hit.is_right for hit in hits["nerve"]] == [True]
    middle = {"features": fields[1].features[:, 12:60, :48], "labels": fields[1].labels[12:60, :48]}
    middle["features"] = np.roll(middle["features"], 10, axis=2)
    assert mark_scores(network, [replace(fields[1], **middle)]).its_name == 1
