"""Train the shipped compact PKNet, score it, and measure the paper's ablation at that size.

python benchmarks/pknet_compact.py train ../shared/data/brca_m2c -o pknet/compact.safetensors
python benchmarks/pknet_compact.py score ../shared/data/brca_m2c
python benchmarks/pknet_compact.py ablate ../shared/data/brca_m2c
"""

import argparse
import re
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import pknet
from pathrag.nuclei import CLASSES, SHIPPED_WEIGHTS
from pathrag.nuclei.dataset import read_fields
from pathrag.nuclei.network import load_network
from pknet.card import read_card
from pknet.config import Config, Convolution, KnowledgeUse, compact
from pknet.data.samples import Sample
from pknet.derived.crops import draw_samples
from pknet.derived.mosaics import MosaicExamples
from pknet.derived.questions import WORDINGS
from pknet.derived.regions import TypedImage
from pknet.evaluation import Report, evaluate
from pknet.knowledge import CellType
from pknet.model import Model
from pknet.networks import hub
from pknet.networks.paper import PKNet
from pknet.networks.small import SmallBackbone
from pknet.positions import split_position
from pknet.training.loop import Step, train
from pknet.training.recipe import Recipe

RELATION = re.compile("|".join(rf" {w} " for lists in WORDINGS["links"].values() for w in lists[2]))
BATCH = 16
RECIPE = Recipe(1, BATCH, 2e-3, 2e-3, weight_decay=0.02, cosine=True)
SUMS = {"narrow16": ("down16", "context"), "up8": ("down8", "narrow16")}
SUMS |= {"up4": ("down4", "narrow8")}
"""The stages of the nuclei network that read a sum of two maps, the finer one first."""


def scenes(folder: Path, part: str) -> list[TypedImage]:
    return [
        TypedImage(
            field.image, field.xy_px, [CellType(CLASSES[number]) for number in field.classes]
        )
        for field in read_fields(folder, part)
    ]


def copy_of_nuclei_network() -> tuple[Config, SmallBackbone]:
    """Rewrite the nuclei network as a `SmallBackbone`, so that PKNet carries its own copy."""
    nuclei = load_network(SHIPPED_WEIGHTS).network
    wiring, state, ends = [], {}, {}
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


class Trainer:
    """Holds what the runs share: the frozen encoders, and what they made of the data."""

    def __init__(self, folder: Path, steps: int) -> None:
        self.config, self.backbone = copy_of_nuclei_network()
        self.bert = hub.pretrained_bert(self.config.text_encoder, self.config.text_revision)
        fields = scenes(folder, "fit")
        self.examples = MosaicExamples(fields, self.backbone, self.config, steps * BATCH)

    def run(self, output: Path, resume: bool = False, **changes: object) -> PKNet:
        torch.manual_seed(RECIPE.seed)
        network = PKNet(replace(self.config, restricted=True, **changes), self.bert)
        network.visual.backbone.frozen.load_state_dict(self.backbone.frozen.state_dict())
        recent, start = [], time.process_time()

        def log(step: Step) -> None:
            recent.append(list(step.losses.values()))
            if step.done % max(step.total // 8, 1) == 0:
                means = zip(step.losses, np.mean(recent, 0), strict=True)
                terms = ", ".join(f"{name} {value:.3f}" for name, value in means)
                print(f"step {step.done}, {time.process_time() - start:.0f} s: {terms}", flush=True)
                recent.clear()

        train(network, self.examples, RECIPE, output, resume=resume, on_step=log)
        return network


def show(title: str, report: Report) -> None:
    scores = {name: row["all"] for name, row in report.rows.items()}
    rows = "; ".join(f"{n} {s.accuracy:.1f} / {s.mean_iou:.1f}" for n, s in scores.items())
    counts = f"{scores['PKNet'].boxes} boxes, {report.absent} absent, {report.refused} refused"
    print(f"{title} ({counts}), Acc / mIoU: {rows}; AUROC {report.presence_auroc:.3f}", flush=True)


def score(model: Model, samples: list[Sample]) -> None:
    show("All", evaluate(model, samples))
    placeless = [sample for sample in samples if not split_position(sample.expression)[1]]
    show("Without position words", evaluate(model, placeless))
    related = [sample for sample in samples if RELATION.search(sample.expression)]
    show("With a relation", evaluate(model, related))
    show("Given no knowledge", evaluate(model, [replace(s, knowledge=()) for s in samples]))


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
        show("Tuning patients", evaluate(pknet.load(args.weights), samples))
        return
    samples = draw_samples(scenes(args.data, args.part), args.part, 600, 300)
    if args.task == "score":
        score(pknet.load(args.weights), samples)
        return
    trainer = Trainer(args.data, args.steps or 1000)
    with tempfile.TemporaryDirectory() as folder:
        for row, use in zip("abcd", KnowledgeUse, strict=True):
            output = Path(folder, f"{use}.safetensors")
            network = trainer.run(output, knowledge=use)
            show(f"({row}) {use}", evaluate(Model(read_card(output), network), samples))


if __name__ == "__main__":
    main()
