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
from pathrag.nuclei import SHIPPED_WEIGHTS
from pathrag.nuclei.eight_bit import EightBitNetwork
from pathrag.nuclei.network import load_network
from pknet.card import Card
from pknet.config import Config
from pknet.model import Model, Stages
from pknet.networks.layers import Encoder
from pknet.networks.resnet import _FrozenNorm
from pknet.prompt import make_prompt
from plugin_server.assets import DEMO_SLIDE


def least_times(*works, rounds=4):
    """Each takes its turn in every round, so that a busy spell falls on all of them."""
    times = np.empty((rounds, len(works)))
    for at in np.ndindex(times.shape):
        start = time.perf_counter()
        works[at[1]]()
        times[at] = time.perf_counter() - start
    return times.min(axis=0)


def nuclei(image):
    """Both work at 0.5 µm/px. InstanSeg's is untrained, at the sizes of its training script."""
    trained = load_network(SHIPPED_WEIGHTS)
    network = trained.network
    eight_bit, rgb = EightBitNetwork(trained), np.array(image.crop((0, 0, 512, 512)))
    # Importing the package would need its plotting and post-processing libraries too.
    source = Path(find_spec("instanseg").origin).parent / "utils/models/InstanSeg_UNet.py"
    peer = (
        runpy.run_path(source)["InstanSeg_UNet"](3, [[2, 2, 1]])
        .eval()
        .to(memory_format=torch.channels_last)
    )
    batch = torch.from_numpy(rgb).permute(2, 0, 1)[None].float()
    theirs, floats, ours = least_times(
        lambda: peer(batch), lambda: network(batch), lambda: eight_bit(rgb)
    )
    print(f"Nuclei network: {theirs / ours:.0f} times as fast as InstanSeg's", end=" ")
    print(f"({theirs / floats:.0f} times in float32)")


def released(image):
    network = released_network()
    stages = Stages(Model(Card(Path(), "made", True, Config()), network))
    prompt = make_prompt(stages.card, "tumor cells with large nuclei", None)
    text, visual = stages.encode_text(prompt), stages.encode_images([image])
    encode = Encoder.forward

    def two_steps(norm, convolution, maps):
        values = norm.running_mean, norm.running_var, norm.weight, norm.bias
        return functional.batch_norm(convolution(maps.contiguous()), *values)

    def every_token(encoder, tokens, positions=None, real=None, keep=None):
        return encode(encoder, tokens, positions, real)[:, :keep]

    def plain():
        with (
            patch.object(_FrozenNorm, "forward", two_steps),
            patch.object(Encoder, "forward", every_token),
        ):
            return stages.locate(
                stages.encode_images([image]), stages.encode_text(prompt), [(1, 1)]
            )

    def first():
        return stages.locate(stages.encode_images([image]), text, [(1, 1)])

    slow, new, again = least_times(plain, first, lambda: stages.locate(visual, text, [(1, 1)]))
    apart = np.abs(np.subtract(plain()[0].box_xyxy, first()[0].box_xyxy)).max()
    print(
        f"Released PKNet, a tile: {slow / new:.1f} times as fast as its plain pass, "
        f"{slow / again:.0f} times for a second expression; boxes differ by {apart:.0e} of the side"
    )


@torch.inference_mode()
def main():
    torch.set_num_threads(1)
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        image = slide.read_region((700, 1700), 0, (1024, 1024)).convert("RGB")
    nuclei(image)
    released(image)


if __name__ == "__main__":
    main()
