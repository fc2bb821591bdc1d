"""Scores PKNet on the atlas's test cases, and on RefPath's expressions.

    python -m benchmarks.pknet_atlas DATA [--clones FOLDER] [--weights FILE]

Each case's fields are laid out as a slide, and searched for each mark's description as a user would
search. The test boxes need the clones of the test cases. With the shipped weights, the tables go
into docs/pknet-model.md.
"""

import argparse
import os
import tempfile
from collections import Counter
from pathlib import Path

import shapely
from shapely.geometry import shape

import plugin_server
from benchmarks.accuracy import tool
from benchmarks.tables import publish
from pknet import ExpressionError
from pknet.card import read_card
from pknet.checkpoint import read_network
from pknet.coverage import LEAST_HITS
from plugin_server.core.settings import load_settings
from plugin_server.operations.find.pknet.choice import read_query
from plugin_server.training.datasets import AnnotationSource
from plugin_server.training.grounding import run_scoring
from recipes.pknet.fields import circle_fields
from recipes.pknet.refpath import write_set
from recipes.pknet.scoring import mark_scores
from recipes.pknet.structures import LABELS
from recipes.tissue.sources import Sources, read_table

SENTENCE = "Main tumor region shows densely packed cells with stained nuclei"
OUTCOMES = {
    "holds its class": "Best hit for {} descriptions holds a mark of that class",
    "holds its structure": "It holds a mark of that very structure",
    "holds no mark": "It holds no mark",
    "nothing found": "Nothing is found",
    "refused": "The description is refused",
}


def score_marks(client, folder, options):
    tally = Counter()
    for slide in sorted(folder.glob("*.tiff")):
        marks = read_table(slide.with_suffix(".csv"))
        for asked in (mark for mark in marks if mark["class"] != "Glass"):
            tally["marks"] += 1
            try:
                best = client.find(slide, asked["description"], top=1, **options).features
            except plugin_server.SlideQueryError:
                tally["refused"] += 1
                continue
            tally["nothing found"] += not best
            boxes = [shape(hit["geometry"]) for hit in best]
            points = (shapely.Point(float(mark["x"]), float(mark["y"])) for mark in marks)
            held = [m for m, at in zip(marks, points, strict=True) if boxes and boxes[0].covers(at)]
            tally["holds no mark"] += bool(boxes and not held)
            for column in "class", "structure":
                tally[f"holds its {column}"] += any(mark[column] == asked[column] for mark in held)
    return [
        (words.format(tally["marks"]), f"{tally[name] / tally['marks']:.1%}")
        for name, words in OUTCOMES.items()
        if tally[name] or name != "refused"
    ]


def choose_marks(card, sources):
    """An easier test, of the match alone: one of the case's marks must be chosen."""
    scores = mark_scores(read_network(card).eval(), circle_fields(sources))
    return [
        ("Made to choose among the marks, it picks that class", f"{scores.chosen_tissue:.1%}"),
        ("It picks that very structure", f"{scores.chosen_name:.1%}"),
    ]


def count_refusals(card, path):
    expressions, refused = path.read_text("utf-8").splitlines(), 0
    for expression in expressions:
        try:
            read_query(card, expression)
        except ExpressionError:
            refused += 1
    return "RefPath's expressions refused", f"{refused} of {len(expressions):,}"


def subject_rows(card):
    """The record that the weights carry, of the structures that the tissue map does not name."""
    rows = {"Unasked": [], "Over half right": [], "Mostly wrong": []}
    records = (it for it in card.coverage.subjects.values() if not it.is_tissue)
    for it in sorted(records, key=lambda it: -it.right / max(it.hits, 1)):
        if it.hits >= LEAST_HITS:
            rank = 0 if it.is_reliable else 1 if 2 * it.right > it.hits else 2
            least = f" (from a confidence of {it.least_confidence:g})" * bool(it.least_confidence)
            [*rows.values()][rank].append(f"{it.terms[0]} {it.right}/{it.hits}{least}")
    return [(name, ", ".join(each)) for name, each in rows.items() if each]


def publish_boxes(report, write):
    groups = next(iter(report.rows.values()))
    header = [f"{figure}, {group}" for group in groups for figure in ("Acc", "mIoU")]
    rows = [
        (name, *(f"{it:.1f}" for score in row.values() for it in (score.accuracy, score.mean_iou)))
        for name, row in report.rows.items()
    ]
    publish("pknet-boxes", ["", *header], rows, write=write)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clones", type=Path, default=".work/clones")
    parser.add_argument("--weights", type=Path)
    arguments = parser.parse_args()
    data, card = arguments.data, read_card(arguments.weights)
    options = {"grounder": "pknet", "weights": arguments.weights}
    write = not arguments.weights
    publish("pknet-subjects", ["Group", "Right hits"], subject_rows(card), write=write)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["SLIDEQUERY_CACHE"] = str(folder / "cache")
        tool(data, "atlas.py", "make", folder / "marks")
        with plugin_server.connect() as client:
            rows = score_marks(client, folder / "marks", options)
            [row] = (it for it in read_table(data / "data/bcss/index.csv") if it["split"] == "test")
            [image] = (data / "data/bcss/images").glob(f"{row['image']}.*")
            hits = client.find(image, SENTENCE, mpp=float(row["mpp"]), **options).features
            rows.append(("Boxes for a sentence on tumour, in the bcss field", len(hits)))
        sources = Sources(data / "data", arguments.clones, "test")
        rows += choose_marks(card, sources)
        boxes = AnnotationSource([write_set(sources, LABELS / "test", folder / "boxes")])
        report = run_scoring(boxes, card, True, load_settings(), print, lambda event: None)
    rows.append(("Presence AUROC on the boxed fields", f"{report.presence_auroc:.3f}"))
    rows.append(count_refusals(card, data / "reference/refpath-expressions.txt"))
    publish("pknet-searches", ["Test", "Result"], rows, write=write)
    publish_boxes(report, write)


if __name__ == "__main__":
    main()
