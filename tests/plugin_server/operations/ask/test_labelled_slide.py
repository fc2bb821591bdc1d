"""Against the labels of BRCA-M2C's test fields, laid out as one slide."""

import csv
import subprocess
import sys
from collections import Counter

import pytest


@pytest.fixture(scope="module")
def labelled(shared, tmp_path_factory):
    slide = tmp_path_factory.mktemp("labelled") / "test.tiff"
    tool, data = shared / "tools" / "make_slide.py", shared / "data" / "brca_m2c"
    subprocess.run([sys.executable, tool, data, slide, "--split", "test"], check=True)
    with slide.with_suffix(".csv").open(newline="") as file:
        return slide, [(float(r["x"]), float(r["y"]), r["class"]) for r in csv.DictReader(file)]


def test_the_count_of_lymphocytes_is_within_15_percent(client, labelled):
    slide, labels = labelled
    counted = client.ask(slide, "How many lymphocytes are there?").summary.measured.counts
    expected = sum(name == "Lymphocyte" for *_, name in labels)
    assert counted["Lymphocyte"] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(
    ("question", "kind", "factor"),
    [
        ("Is there inflammation?", "Lymphocyte", 2),
        ("What do the tumour cells look like?", "Epithelial", 1),
        ("Describe the stroma.", "Stromal", 1),
    ],
)
def test_patches_hold_more_of_the_asked_type_than_controls(
    client, labelled, question, kind, factor
):
    slide, labels = labelled

    def share(**method):
        said = client.ask(slide, question, vlm="none", assume_tumour=True, **method).summary
        boxes = [e.box for e in said.evidence]
        held = Counter(
            name
            for x, y, name in labels
            if any(0 <= x - box.x < box.width and 0 <= y - box.y < box.height for box in boxes)
        )
        return held[kind] / held.total()

    assert share() > factor * max(share(preset="paper"), share(retrieval="random", patches=12))
