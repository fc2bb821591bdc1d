"""Train the shipped compact PKNet, score it, and measure the paper's ablation at that size.

python -m recipes.pknet.compact train ../shared/data/brca_m2c -o pknet/compact.safetensors
python -m recipes.pknet.compact score ../shared/data/brca_m2c
python -m recipes.pknet.compact ablate ../shared/data/brca_m2c
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from pathrag.nuclei import DEFAULT_MODEL, SHIPPED_MODELS
from pathrag.nuclei.network import load_network
from pknet.card import Card, read_card
from pknet.config import Config, Convolution, KnowledgeUse, compact
from pknet.data.samples import Sample
from pknet.evaluation import Report, evaluate
from pknet.model import Model, load_model
from pknet.networks import hub
from pknet.networks.paper import PKNet
from pknet.networks.small import SmallBackbone
from pknet.positions import split_position
from pknet.scope import CELL_CLASSES
from pknet.training.loop import Step, train
from pknet.training.recipe import Recipe
from recipes.nuclei.dataset import EPITHELIAL, LYMPHOCYTE, STROMAL, read_fields
from recipes.pknet.crops import draw_samples
from recipes.pknet.mosaics import MosaicExamples
from recipes.pknet.nuclei_truth import TypedImage
from recipes.pknet.questions import WORDINGS

RELATION = re.compile("|".join(rf" {w} " for lists in WORDINGS["links"].values() for w in lists[2]))
BATCH = 16
RECIPE = Recipe(1, BATCH, 2e-3, 2e-3, weight_decay=0.02, cosine=True)
SUMS = {"narrow16": ("down16", "context"), "up8": ("down8", "narrow16")}
SUMS |= {"up4": ("down4", "narrow8")}
"""The stages of the nuclei network that read a sum of two maps, the finer one first."""


def scenes(folder: Path, part: str) -> list[TypedImage]:
    names = dict(zip((EPITHELIAL, LYMPHOCYTE, STROMAL), CELL_CLASSES, strict=True))
    return [
        TypedImage(field.image, field.xy_px, [names[label] for label in field.classes])
        for field in read_fields(folder, part)
    ]


def copy_of_nuclei_network() -> tuple[Config, SmallBackbone]:
    """Rewrite the nuclei network as a `SmallBackbone`, so that PKNet carries its own copy."""
    nuclei = load_network(SHIPPED_MODELS[DEFAULT_MODEL]).network
    wiring: list[Convolution] = []
    ends: dict[str, int] = {}
    state = {}
    for name, stage in nuclei.named_children():
        for at, layer in enumerate(m for m in stage.modules() if isinstance(m, nn.Conv2d)):
            summed = at == 0 and name in SUMS
            sources = tuple(ends[source] for source in SUMS[name]) if summed else (len(wiring),)
            kept = [0, 3, 4, 5] if name == "head" else range(layer.out_channels)  # no offsets
            for key, value in layer.state_dict().items():
                state[f"{len(wiring)}.{key}"] = value[list(kept)]
            shape = layer.kernel_size[0], layer.stride[0], layer.dilation[0]
            wiring.append(Convolution(sources, len(kept), *shape, relu=layer is not stage))
        ends[name] = len(wiring)
    config = compact(tuple(wiring))
    backbone = SmallBackbone(config)
    backbone.frozen.load_state_dict(state)
    probe = torch.rand(1, 3, 64, 64) * 255
    expected = nuclei(probe)[:, [0, 3, 4, 5]]
    torch.testing.assert_close(backbone.layers(probe)[-1], expected, atol=1e-3, rtol=1e-3)
    return config, backbone


def loss_printer(reports: int = 8) -> Callable[[Step], None]:
    """A callback that prints the mean losses `reports` times in a run."""
    recent, start = [], time.process_time()

    def log(step: Step) -> None:
        recent.append(list(step.losses.values()))
        if reports and step.done % max(step.total // reports, 1) == 0:
            means = zip(step.losses, np.mean(recent, 0), strict=True)
            terms = ", ".join(f"{name} {value:.3f}" for name, value in means)
            print(f"step {step.done}, {time.process_time() - start:.0f} s: {terms}", flush=True)
            recent.clear()

    return log


class Trainer:
    """Holds what the runs share: the frozen encoders, and what they made of the data."""

    def __init__(self, folder: Path, steps: int) -> None:
        self.config, self.backbone = copy_of_nuclei_network()
        self.bert = hub.pretrained_bert(self.config.text_encoder, self.config.text_revision)
        fields = scenes(folder, "fit")
        self.examples = MosaicExamples(fields, self.backbone, self.config, steps * BATCH)

    def run(self, output: Path, resume: bool = False, **changes: Any) -> PKNet:
        torch.manual_seed(RECIPE.seed)
        network = PKNet(replace(self.config, restricted=True, **changes), self.bert)
        network.visual.backbone.get_submodule("frozen").load_state_dict(
            self.backbone.frozen.state_dict()
        )
        train(network, self.examples, RECIPE, output, resume=resume, on_step=loss_printer())
        return network


def show(title: str, report: Report) -> None:
    scores = {name: row["all"] for name, row in report.rows.items()}
    rows = "; ".join(f"{n} {s.accuracy:.1f} / {s.mean_iou:.1f}" for n, s in scores.items())
    counts = f"{scores['PKNet'].boxes} boxes, {report.absent} absent, {report.refused} refused"
    print(f"{title} ({counts}), Acc / mIoU: {rows}; AUROC {report.presence_auroc:.3f}", flush=True)


def unchecked(card: Card) -> Card:
    """The card of the same weights, which refuses no word, so that held-out wordings are scored."""
    details = {key: value for key, value in card.details.items() if key != "terms"}
    return replace(card, config=replace(card.config, restricted=False), details=details)


def score(card: Card, samples: list[Sample]) -> None:
    model = load_model(unchecked(card))
    show("All", evaluate(model, samples))
    placeless = [sample for sample in samples if not split_position(sample.expression)[1]]
    show("Without position words", evaluate(model, placeless))
    related = [sample for sample in samples if RELATION.search(sample.expression)]
    show("With a relation", evaluate(model, related))
    plain = [replace(sample, knowledge=None) for sample in samples]
    show("With the knowledge of `ground`", evaluate(model, plain))
    show("Given no knowledge", evaluate(model, [replace(s, knowledge=()) for s in samples]))
    show("With the knowledge and the refusals of `ground`", evaluate(load_model(card), plain))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["train", "score", "ablate"])
    parser.add_argument("data", type=Path, help="the brca_m2c folder")
    parser.add_argument("-o", "--weights", type=Path, help="to write, or to score")
    parser.add_argument("--steps", type=int, help="default: 7000 to train, 1000 a row to ablate")
    parser.add_argument("--part", choices=["tune", "test"], default="test")
    parser.add_argument("--resume", action="store_true")
    args = parser.parse_args()

    if args.task == "train":
        if not args.weights:
            parser.error("train needs -o")
        Trainer(args.data, args.steps or 7000).run(args.weights, args.resume)
        samples = draw_samples(scenes(args.data, "tune"), "tune", 300, 150)
        show("Tuning patients", evaluate(load_model(unchecked(read_card(args.weights))), samples))
        return
    samples = draw_samples(scenes(args.data, args.part), args.part, 600, 300)
    if args.task == "score":
        score(read_card(args.weights), samples)
        return
    trainer = Trainer(args.data, args.steps or 1000)
    with tempfile.TemporaryDirectory() as folder:
        for row, use in zip("abcd", KnowledgeUse, strict=True):
            output = Path(folder, f"{use}.safetensors")
            network = trainer.run(output, knowledge=use)
            show(f"({row}) {use}", evaluate(Model(unchecked(read_card(output)), network), samples))


if __name__ == "__main__":
    main()
