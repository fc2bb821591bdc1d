"""How much of the asked cell type the retrieved patches hold, by the labels of a test slide.

    python -m benchmarks.retrieval DATA

The slide is a mosaic of the test fields of `brca_m2c`. "By question" is the lowest of three
model-written questions, and "Random" the mean of many draws of patches on tissue. The paper's
patches are up to half of the slide's side, so on a slide they are near its average.
"""

import argparse
import csv
import os
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.accuracy import make_slide
from benchmarks.tables import publish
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


def compare(slide: Path) -> None:
    with slide.with_suffix(".csv").open(newline="") as file:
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
                slide, question, vlm="none", preset=preset, assume_tumour=True
            ).summary
            places = (evidence.box for evidence in summary.evidence)
            return [Box(at.x, at.y, at.x + at.width, at.y + at.height) for at in places]

        with engine.study(SlideRequest(slide=str(slide)), Job(trusted=True)) as study:
            scene = scene_of(study, Normalisation.NONE)
        drawn = [retrieve(scene, Method(retrieval=Retrieval.RANDOM, seed=n)) for n in range(DRAWS)]

        table = []
        for name, questions in QUESTIONS.items():
            ours = [share(patches(question), name) for question in questions]
            shares = (
                min(ours),
                share(patches(questions[0], "paper"), name),
                np.mean([share(boxes, name) for boxes in drawn]),
                np.mean(classes == name),
            )
            table.append((name, *(f"{value:.0%}" for value in shares)))
        header = "Asked about", "By question", "The paper's way", "Random", "Whole slide"
        publish("patches", header, table)

        for name, question in COUNTING.items():
            found = client.ask(slide, question).summary.measured.counts[name]
            labelled = int((classes == name).sum())
            print(f"{question} {found:,}, of {labelled:,} labelled: {found / labelled - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SLIDEQUERY_CACHE"] = folder
        compare(make_slide(data, "brca_m2c", "test", Path(folder)))


if __name__ == "__main__":
    main()
