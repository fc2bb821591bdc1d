"""The networks alone, on one thread, against a peer or their plain form in the same run.

PYTHONPATH=.venv/peers python -m benchmarks.networks     (`make bench` installs the peers)
"""

import runpy
import time
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import openslide
import torch
from torch.nn import functional

from benchmarks.gpu import released_network
from benchmarks.tables import publish
from pathrag.nuclei import DETECTOR_MPP
from pathrag.nuclei.detector import NucleiDetector
from pathrag.quality.readings import read_cells
from pathrag.tissue import TISSUE_MPP, load_tissue_model
from pathrag.tissue.extractor import TissueExtractor
from pknet.card import Card
from pknet.config import Config
from pknet.model import Model, Stages
from pknet.networks.layers import TransformerStack
from pknet.networks.resnet import _FrozenNorm
from pknet.prompt import make_prompt
from plugin_server.assets import DEMO_SLIDE


def least_times(*works, rounds=3):
    """Each takes its turn in every round, and is timed by the CPU time that it takes."""
    times = np.empty((rounds, len(works)))
    for at in np.ndindex(times.shape):
        start = time.process_time()
        works[at[1]]()
        times[at] = time.process_time() - start
    return times.min(axis=0)


def nuclei(image):
    """Both work at 0.5 µm/px. InstanSeg's is untrained, at the sizes of its training script.

    Ours is timed from pixels to contours, and InstanSeg's network without its step to outlines.
    """
    rgb = np.array(image.crop((0, 0, 512, 512)))
    # Importing the package would need its plotting and post-processing libraries too.
    source = Path(find_spec("instanseg").origin).parent / "utils/models/InstanSeg_UNet.py"
    peer = (
        runpy.run_path(source)["InstanSeg_UNet"](3, [[2, 2, 1]])
        .eval()
        .to(memory_format=torch.channels_last)
    )
    batch = torch.from_numpy(rgb).permute(2, 0, 1)[None].float()
    quantised, exact = NucleiDetector(), NucleiDetector(exact=True)
    theirs, floats, ours = least_times(
        lambda: peer(batch), lambda: exact.detect(rgb), lambda: quantised.detect(rgb), rounds=2
    )
    yield "Nuclei, with contours", "InstanSeg's network", theirs / ours
    print(f"In float32 the nuclei are {theirs / floats:.0f} times as fast as InstanSeg's network")
    tile = np.array(image)
    nuclei, checks = least_times(lambda: quantised.detect(tile), lambda: read_cells(tile), rounds=9)
    print(f"A tile's quality readings take {checks / nuclei:.2f} of the time of its nuclei")


def tissue(image):
    """The same area for both. The peer is an untrained ResNet-34 on 224 px patches at 0.5 µm/px."""
    from transformers import ResNetConfig, ResNetModel

    sizes = {"depths": [3, 4, 6, 3], "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    peer = ResNetModel(ResNetConfig(**sizes)).eval().to(memory_format=torch.channels_last)
    area = image.crop((0, 0, 4 * 224, 4 * 224))
    patches = np.array(area).reshape(4, 224, 4, 224, 3).swapaxes(1, 2).reshape(-1, 224, 224, 3)
    batch = torch.from_numpy(patches).permute(0, 3, 1, 2).float()
    extractor, model = TissueExtractor(), load_tissue_model("default")
    rgb = np.array(area.reduce(round(TISSUE_MPP / DETECTOR_MPP)))
    theirs, ours = least_times(
        lambda: peer(batch), lambda: model.classify(extractor.features_batch([rgb])[0])
    )
    yield "The tissue map", "ResNet-34 on patches of 112 µm", theirs / ours


def released(image):
    network = released_network()
    stages = Stages(Model(Card(Path(), "made", True, Config()), network))
    prompt = make_prompt(stages.card, "tumor cells with large nuclei", None)
    text, visual = stages.encode_text(prompt), stages.encode_images([image])
    encode = TransformerStack.forward

    def two_steps(norm, convolution, maps):
        values = norm.running_mean, norm.running_var, norm.weight, norm.bias
        return functional.batch_norm(convolution(maps.contiguous()), *values)

    def every_token(encoder, tokens, positions=None, real=None, keep=None):
        return encode(encoder, tokens, positions, real)[:, :keep]

    def plain():
        with (
            patch.object(_FrozenNorm, "forward", two_steps),
            patch.object(TransformerStack, "forward", every_token),
        ):
            return stages.locate(
                stages.encode_images([image]), stages.encode_text(prompt), [(1, 1)]
            )

    def first():
        return stages.locate(stages.encode_images([image]), text, [(1, 1)])

    slow, new, again = least_times(plain, first, lambda: stages.locate(visual, text, [(1, 1)]))
    apart = np.abs(np.subtract(plain()[0].box_xyxy, first()[0].box_xyxy)).max()
    print(f"Released PKNet: boxes differ from its plain pass's by {apart:.0e} of the side")
    yield "The authors' PKNet", "Its plain pass", slow / new
    yield "The same, for a second expression", "Its plain pass", slow / again


@torch.inference_mode()
def main():
    torch.set_num_threads(1)
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        image = slide.read_region((700, 1700), 0, (1024, 1024)).convert("RGB")
    rows = (*nuclei(image), *tissue(image), *released(image))
    header = "Network", "Compared with", "Times as fast"
    publish("networks", header, [(*names, f"{ratio:.1f}") for *names, ratio in rows])


if __name__ == "__main__":
    main()
