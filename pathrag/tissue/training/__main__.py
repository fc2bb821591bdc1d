"""Trains the tissue network and the shipped models, and writes them to one folder."""

import argparse
import logging
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.features import features_version
from pathrag.tissue.network import TissueNet
from pathrag.tissue.training.export import with_projection, write_network
from pathrag.tissue.training.fields import LabelledField, read_fields
from pathrag.tissue.training.fitting import batches, fit_network
from pathrag.tissue.training.heads import fit_models
from pathrag.tissue.training.pretrained import from_imagenet, narrowed
from pathrag.tissue.training.scenes import SceneMaker

_log = logging.getLogger("pathrag.tissue.training")
_WIDE_PATCH_PX = 176


def write_models(
    body: TissueNet, fields: list[LabelledField], out: Path, scene_count: int, steps: int
) -> None:
    """The stages after the network's own training: its two files, then each model's file."""
    torch.manual_seed(1)  # so that --trained gives the files that the whole run gives
    maker = SceneMaker(fields, seed=1)
    images, labels = zip(*(maker.scene(_WIDE_PATCH_PX) for _ in range(scene_count)), strict=True)
    write_network(with_projection(body, list(images[:100])), list(images[:40]), out)
    features = np.stack(TissueExtractor(weights=out).features_batch(images))
    for model in fit_models(features, np.stack(labels), features_version(out), steps):
        model.save(out / f"{model.name}.safetensors")


def main() -> None:
    """Runs every stage."""
    parser = argparse.ArgumentParser("python -m pathrag.tissue.training", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="the folder to write to")
    parser.add_argument("--steps", type=int, default=12000, help="steps of the network's training")
    parser.add_argument("--scenes", type=int, default=900, help="scenes to fit the models on")
    parser.add_argument("--validate", action="store_true", help="leave out a tenth of the fields")
    parser.add_argument("--trained", type=Path, help="a checkpoint to use in place of training")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    _log.setLevel(logging.INFO)
    torch.manual_seed(0)
    try:
        fields = read_fields(arguments.data)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. docs/tissue-model.md lists the data sets.")
    fields = [field for field in fields if not (arguments.validate and field.held_out)]
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.trained:
        body = TissueNet()
        body.load_state_dict(load_file(arguments.trained))
    else:
        scenes = SceneMaker(fields, seed=0)
        samples = torch.cat([pixels for pixels, _ in islice(batches(scenes), 12)])
        body = narrowed(from_imagenet(), samples)
        checkpoint = arguments.out / "checkpoint.safetensors"
        fit_network(body, scenes, arguments.steps, checkpoint)
    write_models(body.eval(), fields, arguments.out, arguments.scenes, steps=arguments.scenes * 2)
    _log.info("Wrote the network and the models to %s", arguments.out)


if __name__ == "__main__":
    main()
