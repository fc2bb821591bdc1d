"""Check a GPU's floats against the CPU's int8, and print its rate and utilisation.

python benchmarks/gpu.py [--device cuda:0] [--tiff FILE] [--seconds 10]

It runs from a checkout with only torch, transformers, onnx, onnxruntime, numpy, scipy, Pillow and
tifffile, and downloads nothing.
The nuclei and tissue weights are those that ship; PKNet's are made from a seed.
The ground and quality layers have no network, and always run on the CPU.
"""

import argparse
import copy
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tifffile
import torch
from scipy import ndimage
from scipy.spatial import KDTree

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from pathrag.nuclei.detector import NucleiDetector
from pathrag.tissue import load_tissue_model
from pathrag.tissue.extractor import TissueExtractor
from pknet.networks.released import ReleasedNet

SAME_NUCLEI = SAME_TISSUE = 0.995
CONTOUR_TOLERANCE_UM = 0.25
BOX_TOLERANCE = 0.005
"""As a share of the tile's side."""


def released_network():
    """With weights made from a seed, which take as long as real ones."""
    with torch.device("meta"):
        network = ReleasedNet()
    noise = torch.Generator().manual_seed(0)

    def made(name, shape):
        values = torch.randn(shape, generator=noise)
        if len(shape) > 1:
            return values / shape[1:].numel() ** 0.5
        return values / 50 + (not name.endswith(("running_mean", "bias")) and "bias_" not in name)

    state = {name: made(name, value.shape) for name, value in network.state_dict().items()}
    network.load_state_dict(state, assign=True)
    return network.eval()


def drawn_tile(side, rng):
    """Grainy ovals of haematoxylin, of several sizes, on eosin."""
    y, x = np.indices((32, 32)) - 15.5
    ovals = np.zeros((side, side))
    for top, left in rng.integers(side - 32, size=(side**2 // 1200, 2)):
        turned, short = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi)), rng.uniform(4, 8)
        inside = np.hypot(turned.real / rng.uniform(1, 1.9), turned.imag) < short
        ovals[top : top + 32, left : left + 32][inside] = rng.uniform(0.9, 2)
    grain = 1 + ndimage.gaussian_filter(rng.normal(0, 0.7, ovals.shape), 1)
    haematoxylin = ndimage.gaussian_filter(ovals, 0.8)[..., None] * [0.65, 0.7, 0.29]
    return (
        (255 * np.exp(-(haematoxylin + np.array([0.1, 0.4, 0.2])) * grain[..., None]))
        .clip(0, 255)
        .astype(np.uint8)
    )


def tiles_of(path, side):
    image = tifffile.imread(path)
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or min(image.shape[:2]) < side:
        raise SystemExit(f"{path} must be 8-bit RGB, and {side} px or more a side.")
    corners = islice(np.ndindex(len(image) // side, image.shape[1] // side), 4)
    return [image[row * side :, column * side :][:side, :side].copy() for row, column in corners]


@contextmanager
def utilisation(device):
    """Gives a list that ends up with nvidia-smi's samples, in per cent."""
    samples = []
    if device.type != "cuda" or not shutil.which("nvidia-smi"):
        yield samples
        return
    card = f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}"
    query = "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "200"
    with subprocess.Popen(["nvidia-smi", card, *query], stdout=subprocess.PIPE, text=True) as watch:
        try:
            yield samples
        finally:
            watch.terminate()
            samples += [int(line) for line in watch.stdout if line.strip().isdigit()]


def print_rate(name, work, tiles, device, seconds):
    """`work` handles that many tiles, and returns only when its results have left the device."""
    work()
    with utilisation(device) as samples:
        start, done = time.perf_counter(), 0
        while not done or time.perf_counter() - start < seconds:
            work()
            done += tiles
        rate = done / (time.perf_counter() - start)
    busy = f"{np.mean(samples):.0f}%" if samples else "not available"
    print(f"{name}: {rate:.1f} tiles a second; utilisation {busy}")


def in_floats(device):
    """To the networks, "cpu" means int8 and "cpu:0" floats."""
    return "cpu:0" if device.type == "cpu" else str(device)


def check_nuclei(tiles, device, batch, seconds):
    plain = NucleiDetector().detect_batch(tiles)
    fast = NucleiDetector(device=in_floats(device))
    many = list(islice(cycle(tiles), batch))
    same = total = 0
    for found, wanted in zip(fast.detect_batch(many), cycle(plain)):
        if len(found):
            apart, nearest = KDTree(found.xy_um).query(wanted.xy_um)
            edges = abs(found.contours_um()[nearest] - wanted.contours_um()).mean(axis=(1, 2))
            alike = (found.classes[nearest] == wanted.classes) & (edges < CONTOUR_TOLERANCE_UM)
            same += ((apart < 0.5) & alike).sum()
        total += max(len(found), len(wanted))
    share = same / max(total, 1)
    print(f"Nuclei: {share:.1%} of {total:,} have int8's place, class and contour")
    print_rate("Nuclei, measured too", lambda: fast.detect_batch(many), batch, device, seconds)
    return share >= SAME_NUCLEI


def check_tissue(tiles, device, batch, seconds):
    halved = [tile[::2, ::2].copy() for tile in tiles]
    fast = TissueExtractor(in_floats(device))
    model, many = load_tissue_model("default"), list(islice(cycle(halved), batch))
    wanted, found = (
        np.stack([model.classify(features)[0] for features in extractor.features_batch(halved)])
        for extractor in (TissueExtractor(), fast)
    )
    share = (found == wanted).mean()
    print(f"Tissue: {share:.1%} of {found.size:,} cells have int8's class")
    print_rate("Tissue features", lambda: fast.features_batch(many), batch, device, seconds)
    return share >= SAME_TISSUE


@torch.inference_mode()
def check_pknet(tiles, device, batch, seconds):
    plain = released_network()
    fast = copy.deepcopy(plain).to(device)
    ids = torch.randint(1000, 9000, (160,), generator=torch.Generator().manual_seed(0))
    for network in (plain, fast):  # the tokeniser would be a download
        network.language.token_ids = lambda *_: ids * (torch.arange(160) % 40 < 25)
    pixels = torch.from_numpy(np.stack(tiles[:batch])).permute(0, 3, 1, 2)
    canvases = torch.nn.functional.interpolate(pixels / 58 - 2, 640, mode="bilinear")
    many = canvases[torch.arange(batch) % len(canvases)]

    def boxes(network, visual, text):
        return network.fuse(visual, text.repeated(len(visual))).boxes.cpu()

    wanted = boxes(plain, plain.visual(canvases), plain.language([""], [[]]))
    text, visual = fast.language([""], [[]]), fast.visual(many.to(device))
    apart = (boxes(fast, visual, text)[: len(wanted)] - wanted).abs().max().item()
    print(f"Released PKNet: boxes differ from the CPU's by {apart:.1e} of the side at most")
    for name, work in {
        "Released PKNet": lambda: boxes(fast, fast.visual(many.to(device)), text),
        "Released PKNet, second expression": lambda: boxes(fast, visual, text),
    }.items():
        print_rate(name, work, batch, device, seconds)
    return apart <= BOX_TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--device", type=torch.device, default="cuda:0", help="cpu tries the script"
    )
    parser.add_argument("--tiff", type=Path, help="H&E at 0.5 um/px, uncompressed or Deflate")
    parser.add_argument("--side", type=int, default=1120, help="of a tile, in pixels")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=10, help="for each rate")
    args = parser.parse_args()
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device. Install a CUDA build of it, or give --device")
    rng = np.random.default_rng(0)
    drawn = (drawn_tile(args.side, rng) for _ in range(3))
    tiles = tiles_of(args.tiff, args.side) if args.tiff else list(drawn)
    checks = check_nuclei, check_tissue, check_pknet
    passed = [check(tiles, args.device, args.batch, args.seconds) for check in checks]
    if not all(passed):
        raise SystemExit(f"{args.device} disagrees with the CPU. Set SLIDEQUERY_DEVICE=cpu.")
    print(f"{args.device} agrees with the CPU.")


if __name__ == "__main__":
    main()
