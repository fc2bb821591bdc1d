"""Build the `paper` network from DETR and BERT, and overfit it to three samples.

    python benchmarks/pknet_paper.py

The images are crops of the demo slide. The boxes are arbitrary: the run shows only that the
network can learn, so that a fault in its wiring or its loss would show. It has every layer of
the paper size, with no dropout and a canvas of 256 pixels, so that a CPU takes minutes.
"""

import argparse
import tempfile
from pathlib import Path

import openslide

import pknet
import plugin_server
from pknet.config import Config
from pknet.data.samples import ImageFile, Sample
from pknet.evaluation import evaluate
from pknet.training.examples import SampleExamples
from pknet.training.loop import Step, train
from pknet.training.recipe import Recipe
from pknet.training.start import new_network

SLIDE = Path(plugin_server.__file__).parent / "assets" / "CMU-1-Small-Region.svs"
CASES = [
    ((900, 700), "squamous epithelium in the upper right", (260, 30, 480, 250)),
    ((1000, 1800), "keratin plug in the lower left", (20, 230, 300, 470)),
    ((1400, 2400), "collagen bundles in the lower right", (290, 330, 500, 490)),
]


def log(step: Step) -> None:
    if step.done == 1 or step.done % 10 == 0:
        print(f"step {step.done}: box loss {step.losses['box']:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--grid", type=int, default=8, help="20 is the full canvas of 640 pixels")
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, openslide.OpenSlide(SLIDE) as slide:
        samples = []
        for number, (corner, expression, box) in enumerate(CASES):
            path = Path(folder, f"{number}.png")
            slide.read_region(corner, 0, (512, 512)).save(path)
            samples.append(Sample(ImageFile(path, (512, 512)), expression, box))
        network = new_network(Config(grid=args.grid, dropout=0))
        output = Path(folder, "paper.safetensors")
        print(f"{sum(p.numel() for p in network.parameters()) / 1e6:.0f} million parameters")
        recipe = Recipe(args.steps, 3, 2e-5, 1.5e-4, cosine=True, precision=args.precision)
        train(network, SampleExamples(samples, network), recipe, output, on_step=log)
        for name, row in evaluate(pknet.load(output), samples).rows.items():
            print(f"{name}: mIoU {row['all'].mean_iou:.1f}")


if __name__ == "__main__":
    main()
