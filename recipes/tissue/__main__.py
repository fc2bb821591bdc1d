"""Trains the tissue network and the shipped models.

train    trains the members on the labels, without the held-out cases
extend   lets them label more tissue, and trains them further on both; it may be repeated
choose   writes WORK/trial: models without those cases, calibrated and scored on them
refit    as extend, on every case
ship     writes WORK/weights from the refitted members, with the calibration of WORK/trial

CLONES holds a git clone of each of these repositories on GitHub:

pathologyatlas/CASE, for each training case of the atlas's cases.csv and of more_cases.csv
vflorenc/AI4ALL-PCam, at 1907292c
atlan-antillia/EfficientNet-Histopathologic-Oral-Cancer, at 91e63ad9

Training uses bfloat16 where the processor has it, and has no GPU path.
"""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from pathrag.tissue import load_tissue_model
from pathrag.tissue.constants import WEIGHTS
from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.features import FeatureSet
from recipes.tissue.calibration import Trial, described
from recipes.tissue.export import with_projection, write_network
from recipes.tissue.fields import LabelledField, read_fields
from recipes.tissue.fitting import KindNet, batches, fit
from recipes.tissue.heads import fit_models
from recipes.tissue.look import add_folders
from recipes.tissue.network import SHIPPED_FLOATS, TRUNKS, load_feature_net, normalised
from recipes.tissue.patches import PatchMaker
from recipes.tissue.pretrained import pretrained_trunk
from recipes.tissue.self_training import guessed_fields, read_unlabelled
from recipes.tissue.sources import Sources
from recipes.tissue.trunks import Trunk

_SCHEDULES = {"train": (3_000, 2.5e-3), "extend": (3_500, 2e-3), "refit": (3_000, 1.2e-3)}
"""The steps of each stage, and its highest learning rate."""
_NAMING = 500, 1e-3
_LEAST_CONFIDENCE = 0.7
"""The lowest step of 0.05 at which under a tenth of the held-out tissue is named wrongly."""
_SCENES, _SCENE_PX = 1400, 224


def load_members(checkpoint: Path) -> dict[str, KindNet]:
    """The members as `fit` saved them."""
    members = {name: KindNet(Trunk(blocks)).eval() for name, blocks in TRUNKS.items()}
    torch.nn.ModuleDict(members).load_state_dict(load_file(checkpoint))
    return members


def shipped_member(name: str) -> KindNet:
    """A member of the shipped network. Its layer that names kinds is new, and soon learned."""
    network = KindNet(Trunk(TRUNKS[name]))
    shipped = load_feature_net(SHIPPED_FLOATS, "cpu")
    network.member.load_state_dict(shipped.members[name].state_dict())
    return network


def make_models(
    members: dict[str, KindNet], fields: Sequence[LabelledField], out: Path, scenes: int
) -> tuple[FeatureSet, list[EnsembleModel]]:
    """Writes the network's files to `out`, and fits the models on the features that they give."""
    out.mkdir(parents=True, exist_ok=True)
    patches = PatchMaker(fields, seed=1)
    network = with_projection(members, patches, scenes // 2)
    features = write_network(network, [patches.scene(128)[0] for _ in range(40)], out)
    images, labels = zip(*(patches.scene(_SCENE_PX, 1) for _ in range(scenes)), strict=True)
    rows = np.stack(TissueExtractor(features=features).features_batch(images))
    return features, fit_models(rows, np.stack(labels), features, scenes // 2)


def choose(
    members: dict[str, KindNet], fields: Sequence[LabelledField], out: Path, scenes: int
) -> None:
    """Writes calibrated models that never saw the held-out cases, and prints how they do there."""
    features, models = make_models(members, [f for f in fields if not f.held_out], out, scenes)
    extractor = TissueExtractor(features=features)
    held_out = [described(field, extractor) for field in fields if field.held_out]
    for model in models:
        trial = Trial.of(model, held_out)
        curve = trial.calibration()
        card = replace(model.card, calibration=curve, least_confidence=_LEAST_CONFIDENCE)
        replace(model, card=card).save(out / f"{model.name}.safetensors")
        print(f"\n{model.name}\n{trial.table()}\nCalibration: {curve}")


def ship(
    members: dict[str, KindNet],
    fields: Sequence[LabelledField],
    out: Path,
    scenes: int,
    calibrated: Path,
) -> None:
    """Writes the files for `pathrag/tissue/weights`, with the cards of the `calibrated` folder."""
    for model in make_models(members, fields, out, scenes)[1]:
        tried = load_tissue_model(calibrated / f"{model.name}.safetensors")
        assert isinstance(tried, EnsembleModel)
        card = replace(tried.card, features=model.features)
        replace(model, card=card).save(out / f"{model.name}.safetensors")


def _train(arguments: argparse.Namespace, sources: Sources, fields: list[LabelledField]) -> None:
    stage, work = arguments.stage, arguments.work
    unlabelled = [] if stage == "train" else read_unlabelled(sources, fields, work)
    if stage != "refit":
        fields, unlabelled = ([f for f in each if not f.held_out] for each in (fields, unlabelled))
    if stage == "train":
        pixels = normalised(next(batches(PatchMaker(fields, 0), 24))[0])
        members = {name: KindNet(pretrained_trunk(name, pixels)) for name in TRUNKS}
    elif arguments.shipped:
        members = {name: shipped_member(name) for name in TRUNKS}
        fit(members, PatchMaker(fields, 0), *_NAMING, work / "naming.safetensors")
    else:
        members = load_members(work / "train.safetensors")
    if stage != "train":
        fields = [*fields, *guessed_fields(members, fields, unlabelled)]
    steps, rate = _SCHEDULES[stage]
    steps = arguments.steps or steps
    checkpoint = work / ("refit.safetensors" if stage == "refit" else "train.safetensors")
    fit(members, PatchMaker(fields, seed=steps), steps, rate, checkpoint)


def main() -> None:
    """Runs one stage."""
    parser = argparse.ArgumentParser(
        "python -m recipes.tissue",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stage", choices=["train", "extend", "choose", "refit", "ship"])
    parser.add_argument("--steps", type=int, help="of training")
    parser.add_argument("--scenes", type=int, default=_SCENES, help="to fit the models on")
    parser.add_argument("--shipped", action="store_true", help="build on the shipped weights")
    add_folders(parser)
    arguments = parser.parse_args()
    stage, work = arguments.stage, arguments.work
    if arguments.shipped and stage not in ("refit", "ship"):
        parser.error("The shipped weights have seen every case. Only refit and ship take them.")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("recipes").setLevel(logging.INFO)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    work.mkdir(parents=True, exist_ok=True)
    sources = Sources(arguments.data, arguments.clones)
    try:
        fields = read_fields(sources, work)
        if stage in _SCHEDULES:
            _train(arguments, sources, fields)
            return
        members = load_members(work / f"{'train' if stage == 'choose' else 'refit'}.safetensors")
    except FileNotFoundError as error:
        parser.error(f"{error} --help lists the sources and the stages.")
    if stage == "choose":
        choose(members, fields, work / "trial", arguments.scenes)
    else:
        calibrated = WEIGHTS if arguments.shipped else work / "trial"
        ship(members, fields, work / "weights", arguments.scenes, calibrated)


if __name__ == "__main__":
    main()
