"""Train PKNet's region network, score it, and measure the paper's ablation on it.

python -m recipes.pknet.regions train DATA/data --clones CLONES -o pknet/regions.safetensors
python -m recipes.pknet.regions score DATA/data
python -m recipes.pknet.regions terms DATA/data
python -m recipes.pknet.regions ablate DATA/data --clones CLONES

`--part tune` scores on `train` splits, in the tuning wordings.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import BertModel

from pknet.card import read_card
from pknet.cell_maps import CellMaps
from pknet.config import Config, KnowledgeUse, regions
from pknet.data.samples import Sample
from pknet.evaluation import Report, evaluate
from pknet.knowledge import look_up
from pknet.model import Model, load_model, with_mapper
from pknet.networks import hub
from pknet.networks.paper import PKNet
from pknet.training.loop import train
from pknet.training.recipe import Recipe
from plugin_server.models.cell_maps import ImageMapper, features_of
from recipes.pknet import scenes
from recipes.pknet.compact import loss_printer, unchecked
from recipes.pknet.tissue_examples import DescribedScene, TissueExamples

BATCH, SCENES = 16, 80
RECIPE = Recipe(1, BATCH, 3e-3, 3e-3, weight_decay=0.02, cosine=True)


def cached(mapper: ImageMapper) -> Callable[[Image.Image, float], CellMaps]:
    """The fields live for the whole run, so each is mapped once."""
    made: dict[int, CellMaps] = {}

    def mapped(image: Image.Image, mpp: float) -> CellMaps:
        if id(image) not in made:
            made[id(image)] = mapper(image, mpp)
        return made[id(image)]

    return mapped


def loaded(weights: str) -> Model:
    card = read_card(weights)
    return load_model(unchecked(card), mapper=cached(ImageMapper(features_of(card))))


def fit(
    config: Config,
    bert: BertModel,
    examples: TissueExamples,
    output: Path,
    seed: int = 0,
    reports: int = 0,
) -> PKNet:
    torch.manual_seed(seed)
    network = PKNet(config, bert)
    train(
        network,
        examples,
        replace(RECIPE, seed=seed),
        output,
        cpu=True,
        on_step=loss_printer(reports),
    )
    return network


def show(title: str, report: Report) -> None:
    for group, own in report.rows["PKNet"].items():
        if group == "all" or title == "All":
            floors = [report.rows[row][group] for row in ("constant box", "shuffled text")]
            cells = [f"{it.accuracy:.1f} / {it.mean_iou:.1f}" for it in (own, *floors)]
            auroc = f"{report.presence_auroc or np.nan:.3f}" if group == "all" else ""
            name = f"{title} ({report.refused} refused)" if group == "all" else group
            print("", name, own.boxes, *cells, auroc, "", sep=" | ", flush=True)


def score(weights: str, data: Path, part: str) -> None:
    split = "test" if part == "test" else "train"
    model, cases = loaded(weights), []
    print("| Samples | Boxes | Acc / mIoU | Constant box | Shuffled text | Presence AUROC |")
    for name in scenes.DRAWN:
        if fields := list(scenes.drawn_fields(data, name, split, 112 if part == "test" else 40)):
            cases += (own := scenes.draw_cases(fields, part, 150, 75))
            show(name, evaluate(model, [sample for _, sample in own]))
    samples = [sample for _, sample in cases]
    show("All", evaluate(model, samples))
    show("Without a position", evaluate(model, [s for q, s in cases if not q.target.position]))
    show("With a relation", evaluate(model, [s for q, s in cases if q.target.relation]))
    show("With a size", evaluate(model, [s for q, s in cases if q.target.size]))
    plain = [replace(s, knowledge=tuple(map(str, look_up(s.expression)))) for s in samples]
    show("Without the restatement", evaluate(model, plain))


def term_samples(data: Path, part: str) -> dict[str, list[tuple[str, Sample]]]:
    split = "test" if part == "test" else "train"
    drawn = (it for name in ("wsss4luad", "bcss") for it in scenes.drawn_fields(data, name, split))
    return scenes.term_samples([*scenes.tile_fields(data, split), *drawn], part)


def score_terms(weights: str, data: Path, part: str) -> None:
    """Trained weights on the ablation's samples, with the knowledge that `ground` gives them."""
    model = loaded(weights)
    for key, pairs in term_samples(data, part).items():
        for name in ("Fat", "Necrosis", "Stroma"):
            own = [replace(sample, knowledge=None) for kind, sample in pairs if kind == name]
            if any(sample.box for sample in own):
                show(f"{name}, {key}", evaluate(model, own))


def ablate(
    config: Config,
    bert: BertModel,
    described: list[DescribedScene],
    data: Path,
    part: str,
    steps: int,
    seeds: int,
) -> None:
    samples, mapper = term_samples(data, part), cached(ImageMapper(scenes.FEATURES))
    with tempfile.TemporaryDirectory() as folder:
        for row, use in zip("abcd", KnowledgeUse, strict=True):
            # Without knowledge, a made-up noun would be mere noise.
            disguise, figures = use is not KnowledgeUse.NONE, defaultdict(list)
            examples = TissueExamples(
                described, steps * BATCH, 700, restate=False, disguise=disguise
            )
            for seed in range(seeds):
                output = Path(folder, f"{use}-{seed}.safetensors")
                network = fit(replace(config, knowledge=use), bert, examples, output, seed)
                model = Model(unchecked(read_card(output)), with_mapper(network, mapper))
                parts = {key: [sample for _, sample in pairs] for key, pairs in samples.items()}
                for name, sample in samples["held-out"]:
                    parts.setdefault(name, []).append(sample)
                for key, members in parts.items():
                    if any(sample.box for sample in members):
                        report = evaluate(model, members)
                        own = report.rows["PKNet"]["all"]
                        floor = report.rows["constant box"]["all"].mean_iou
                        figures[key, own.boxes, round(floor, 1)].append(
                            [own.accuracy, own.mean_iou]
                        )
            for (key, boxes, floor), runs in figures.items():
                accuracy, overlap = np.mean(runs, 0)
                each = ", ".join(f"{run[1]:.1f}" for run in runs)
                title = f"({row}) {use}, {key}, {boxes} boxes, constant box {floor}"
                print(f"{title}: Acc {accuracy:.1f}, mIoU {overlap:.1f} ({each})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["train", "score", "terms", "ablate"])
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--weights", help="to write, or to score")
    parser.add_argument("--steps", type=int, help="default: 5000 to train, 600 a run to ablate")
    parser.add_argument("--texts", type=int, default=3000, help="expressions to train on")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--part", choices=["tune", "test"], default="test")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the scenes between runs")
    parser.add_argument("--clones", type=Path, help="the git clones that the tissue recipe reads")
    args = parser.parse_args()
    if args.task in ("score", "terms"):
        (score if args.task == "score" else score_terms)(
            args.weights or "regions", args.data, args.part
        )
        return
    if args.task == "train" and not args.weights:
        parser.error("train needs -o")
    if not args.clones:
        parser.error(f"{args.task} needs --clones")
    with tempfile.TemporaryDirectory() as scratch:
        described = scenes.training_scenes(
            args.data, args.clones, SCENES, args.cache or Path(scratch)
        )
    print(f"The scenes were ready after {time.process_time():.0f} s.", flush=True)
    config = regions(scenes.FEATURES.version)
    bert = hub.pretrained_bert(config.text_encoder, config.text_revision)
    if args.task == "train":
        examples = TissueExamples(described, (args.steps or 5000) * BATCH, args.texts)
        fit(replace(config, restricted=True), bert, examples, Path(args.weights), reports=8)
    else:
        ablate(config, bert, described, args.data, args.part, args.steps or 600, args.seeds)


if __name__ == "__main__":
    main()
