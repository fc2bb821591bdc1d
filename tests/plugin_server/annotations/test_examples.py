import json

import pytest

from plugin_server.annotations.examples import read_examples

AREA = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]}


def ours(**metadata):
    return {f"slidequery.{key}": value for key, value in {"kind": "hit", **metadata}.items()}


@pytest.mark.parametrize(
    ("kind", "more", "meaning"),
    [
        ({"names": ["Tumor", "Grade 3"]}, {"name": "mine"}, ("Tumor: Grade 3", False)),
        (None, {"name": " Ne\u0301crose\tsèche "}, ("Nécrose sèche", False)),
        ({"name": "بخش\u200cچرب"}, {}, ("بخش\u200cچرب", False)),
        ({"name": "Other"}, {}, ("Other", False)),
        ({"name": "Ignore*"}, {}, ("", True)),
        ({"name": "Region*"}, {}, None),
        ({"name": "Tumor"}, {"objectType": "detection"}, None),
        ({"name": "Rejected"}, {"name": "Tumor"}, ("Tumor", True)),
        ({"name": "Rejected"}, {"metadata": ours(**{"class": "Fat"})}, ("Fat", True)),
        ({"name": "Fat"}, {"metadata": ours(review="rejected")}, ("Fat", True)),
        ({"name": "Fat"}, {"metadata": ours(**{"class": "Fat"})}, None),
        ({"name": "Evidence"}, {"metadata": ours(kind="evidence", review="accepted")}, None),
        ({"name": "Tumor"}, {"metadata": ours(kind="measurements")}, None),
        ({"name": "Mucus"}, {"metadata": ours(**{"class": "Fat"})}, ("Mucus", False)),
        (
            {"name": "Match"},
            {"metadata": ours(review="accepted", expression="pus")},
            ("pus", False),
        ),
    ],
)
def test_what_an_annotation_teaches(kind, more, meaning):
    feature = {"type": "Feature", "geometry": AREA, "properties": {"classification": kind, **more}}

    drawn = read_examples(json.dumps(feature), classified=True, names_as_classes=True)

    assert [(each.name, each.rejected) for each in drawn.examples] == [meaning] * bool(meaning)
    assert drawn.left_out.total() == (meaning is None)
