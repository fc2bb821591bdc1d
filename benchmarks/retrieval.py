"""How much of the asked cell type the retrieved patches hold, by the labels of a test slide.

    python -m benchmarks.retrieval test.tiff test.csv

The CSV has a row for each labelled nucleus, with `x` and `y` in slide pixels and its `class`.
The questions are model-written.
"""

import argparse
import csv
from contextlib import closing
from pathlib import Path

import numpy as np

from pathrag.method import Method, Normalisation, Retrieval
from pathrag.retrieval import retrieve
from pathrag.scene import Box
from plugin_server import Client
from plugin_server.api.requests import SlideRequest
from plugin_server.core.jobs import Job
from plugin_server.core.settings import load_settings
from plugin_server.engine import Engine
from plugin_server.operations.ask.scenes import scene_of

QUESTIONS = {
    "Lymphocyte": [
        "Is there inflammation?",
        "Describe the lymphocytic infiltrate.",
        "Are TILs present?",
    ],
    "Epithelial": [
        "What do the tumour cells look like?",
        "Is this a carcinoma?",
        "Describe the epithelium.",
    ],
    "Stromal": ["Describe the stroma.", "Is there fibrosis?", "Are there fibroblasts?"],
}
COUNTING = {
    "Lymphocyte": "How many lymphocytes are there?",
    "Epithelial": "How many epithelial cells are there?",
    "Stromal": "How many stromal cells are there?",
}
DRAWS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slide")
    parser.add_argument("labels", type=Path)
    args = parser.parse_args()
    with args.labels.open(newline="") as file:
        rows = list(csv.DictReader(file))
    xy = np.array([(row["x"], row["y"]) for row in rows], float)
    classes = np.array([row["class"] for row in rows])

    def share(boxes: list[Box], name: str) -> float:
        inside = np.any([box.holds(xy) for box in boxes], axis=0)
        return float((classes[inside] == name).sum() / max(inside.sum(), 1))

    with closing(Engine(load_settings())) as engine:
        client = Client(engine)

        def patches(question: str, preset: str = "default") -> list[Box]:
            summary = client.ask(
                args.slide, question, vlm="none", preset=preset, assume_tumour=True
            ).summary
            places = (evidence.box for evidence in summary.evidence)
            return [Box(at.x, at.y, at.x + at.width, at.y + at.height) for at in places]

        with engine.study(SlideRequest(slide=args.slide), Job(trusted=True)) as study:
            scene = scene_of(study, Normalisation.NONE)
        drawn = [retrieve(scene, Method(retrieval=Retrieval.RANDOM, seed=n)) for n in range(DRAWS)]

        print("| Asked about | By question | Paper's ranking | Random | Whole slide |")
        print("| --- | --- | --- | --- | --- |")
        for name, questions in QUESTIONS.items():
            ours = [share(patches(question), name) for question in questions]
            shares = (
                min(ours),
                share(patches(questions[0], "paper"), name),
                np.mean([share(boxes, name) for boxes in drawn]),
                np.mean(classes == name),
            )
            print(f"| {name} | {' | '.join(f'{value:.0%}' for value in shares)} |")

        print("\n| Question | Answer | Labels | Error |\n| --- | --- | --- | --- |")
        for name, question in COUNTING.items():
            found = client.ask(args.slide, question).summary.measured.counts[name]
            labelled = int((classes == name).sum())
            print(f"| {question} | {found:,} | {labelled:,} | {found / labelled - 1:+.1%} |")


if __name__ == "__main__":
    main()
