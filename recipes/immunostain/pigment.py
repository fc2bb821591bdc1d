"""Train the network that tells pigment from DAB: `python -m recipes.immunostain.pigment`.

Real ink, carbon and brown pigments are lifted from H&E slides, and laid on real and on repainted
immunostains. Real DAB is lifted and laid in the same way, so that the laying gives nothing away.
The training cases have next to no melanin, so that is painted.
"""

import argparse
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from safetensors.torch import save_file
from scipy import ndimage
from torch import Tensor, nn

from pathrag.immunostain.colours import Floats, Rgb, StainVectors
from pathrag.immunostain.pigment import DILATIONS, STEP_PX, STRIDES, WEIGHTS, inputs_of
from pathrag.nuclei import DETECTOR_MPP
from pathrag.nuclei.network import load_network
from recipes.immunostain import views
from recipes.immunostain.__main__ import START, outlined
from recipes.immunostain.repainting import between, cut, melanin, photographed, repainted
from recipes.nuclei.augmentation import scanned
from recipes.nuclei.dataset import NucleiField, read_fields
from recipes.nuclei.painting import CROP_PX, smooth_noise
from recipes.tissue.look import add_folders
from recipes.tissue.muon import Muon
from recipes.tissue.sources import Sources

KEPT_BACK = "EAS7"
"""A case with ink and haemosiderin, which is never trained on."""
_SHARES = {"ink": 0.42, "carbon": 0.14, "granules": 0.18, "lipofuscin": 0.2, "haemosiderin": 0.06}
_MELANIN = np.array([[0.5, 0.57, 0.65], [0.38, 0.57, 0.73]])
"""Its colour lies between these."""
_EOSIN = np.array([0.3, 1, 0.5], np.float32)
_WIDTH, _BATCH, _RATE = 32, 24, 6e-3


class PigmentNet(nn.Module):
    """What `pigment_probabilities` runs, as logits."""

    def __init__(self) -> None:
        super().__init__()
        self.shrinking = nn.ModuleList(
            nn.Conv2d(_WIDTH if number else 3, _WIDTH, stride, stride)
            for number, stride in enumerate(STRIDES)
        )
        self.widening = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=step, dilation=step) for step in DILATIONS
        )
        self.head = nn.Conv2d(_WIDTH, 1, 1)

    def forward(self, values: Tensor) -> Tensor:
        for layer in self.shrinking:
            values = layer(values).relu()
        for layer in self.widening:
            values = values + layer(values).relu()
        logits: Tensor = self.head(values)
        return logits[:, 0]


@dataclass(frozen=True)
class Material:
    """What examples are made of. Views are densities."""

    fields: Sequence[NucleiField]
    immunostains: Sequence[tuple[Floats, Floats]]
    """Views, each with its slide's stain vectors."""
    pigments: dict[str, list[Floats]]


def read_material(sources: Sources, work: Path, kept_back: bool = False) -> Material:
    """With the pigments of the training cases, or else of the one that is kept back."""
    teacher = load_network(START)
    sets = (read_fields(sources.data / name, "train") for name in ("brca_m2c", "tnbc", "nuinsseg"))
    fields = [outlined(field, teacher) for part in sets for field in part[:: len(part) // 40 + 1]]
    immunostains = []
    for slide in views.IMMUNOSTAINS:
        own = views.views_of(sources, slide, 100, 128, DETECTOR_MPP, work)
        own.sort(key=lambda rgb: -(rgb[..., 2] < 100).mean())  # The brownest count four times.
        vectors = views.own_vectors(own)
        immunostains += [(views.density_of(rgb), vectors) for rgb in own + own[:15] * 3]
    listed = tomllib.loads(Path(__file__).with_name("pigments.toml").read_text("utf-8"))
    pigments = {
        kind: [
            views.density_of(np.asarray(sources.picture(view, DETECTOR_MPP)))
            for view in named
            if view.startswith(KEPT_BACK) == kept_back
        ]
        for kind, named in listed.items()
    }
    return Material(fields, immunostains, {kind: it for kind, it in pigments.items() if it})


def example(material: Material, rng: Generator) -> tuple[Rgb, Floats]:
    """A crop, and for each of the network's squares the target and its weight."""
    shares = np.array([_SHARES[kind] for kind in material.pigments])
    kind = str(rng.choice(list(material.pigments), p=shares / shares.sum()))
    source = _square(material.pigments[kind][rng.integers(len(material.pigments[kind]))], rng)
    pigment, draw = _lifted(source) * np.float32(between(0.5, 1.5, rng)), rng.random()
    if kind != "ink" or rng.random() < 0.5:
        pigment *= 1 + np.float32(rng.uniform(0, 0.12)) * np.array([-1, 0, 1], np.float32)
    if draw < 0.14:
        ground = _in_own_tissue(source, kind, rng)
    else:
        if draw < 0.55:
            ground = _real(material, rng)
        else:
            crop = repainted(
                cut(material.fields[int(rng.integers(len(material.fields)))], (), rng), rng
            )
            ground = crop.density
            if draw > 0.82 and len(crop.xy_px):
                colour = (rng.dirichlet([1, 1]) @ _MELANIN).astype(np.float32)
                kind, pigment = "melanin", melanin(crop, rng)[..., None] * colour
        if rng.random() < 0.2:
            ground = ground + _lifted(_real(material, rng))
        if rng.random() < (0.25 if kind == "melanin" else 0.6):
            pigment = pigment * 0
        elif rng.random() < 0.5:
            pigment *= np.clip(smooth_noise(4, rng) * 8 - 3.5, 0, 1)[..., None]
    rgb = scanned(photographed(ground + pigment, rng), rng).astype(np.uint8)
    return rgb, _targets(StainVectors().unmixed(ground)[1], pigment.mean(axis=2), kind)


def train(images: Rgb, targets: Floats, steps: int) -> PigmentNet:
    """On crops that are turned, and shown against glass that is a little misjudged."""
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), PigmentNet()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    kernels = [each for each in network.parameters() if each.ndim == 4 and len(each) > 1]
    others = [each for each in network.parameters() if each.ndim < 4 or len(each) == 1]
    optimisers = Muon(kernels, 0.05), torch.optim.AdamW(others, weight_decay=0)
    for step in range(1, steps + 1):
        rows, turns = rng.integers(len(images), size=_BATCH), int(rng.integers(4))
        glass = rng.uniform(222, 248) * rng.normal(1, 0.01, 3).astype(np.float32)
        inputs = torch.from_numpy(inputs_of(images[rows], glass)).permute(0, 3, 1, 2)
        logits = network(inputs.rot90(turns, (2, 3)).contiguous(memory_format=torch.channels_last))
        wanted, weights = torch.from_numpy(targets[rows]).rot90(turns, (2, 3)).unbind(1)
        network.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(logits, wanted, weights)
        loss.backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _RATE * min(step / 50, 1 - step / steps)
            optimiser.step()
    return network


def examples(material: Material, count: int, seed: int) -> tuple[Rgb, Floats]:
    """So many of `example`, stacked."""
    rng = np.random.default_rng(seed)
    images, targets = zip(*(example(material, rng) for _ in range(count)), strict=True)
    return np.stack(images), np.stack(targets)


def _square(view: Floats, rng: Generator) -> Floats:
    row, column = rng.integers(len(view) - CROP_PX + 1, size=2)
    square = np.rot90(view[row : row + CROP_PX, column : column + CROP_PX], int(rng.integers(4)))
    return square[::-1] if rng.random() < 0.5 else square


def _real(material: Material, rng: Generator) -> Floats:
    view, own = material.immunostains[int(rng.integers(len(material.immunostains)))]
    new = own if rng.random() < 0.5 else views.some_vectors(rng)
    strengths = np.array([[between(0.6, 1.8, rng)], [between(0.6, 1.5, rng)]], np.float32)
    return views.restained(_square(view, rng), own, new * strengths)


def _lifted(density: Floats) -> Floats:
    """What is black or brown, and neither pink nor blue."""
    red, green, blue = np.moveaxis(density, 2, 0)
    mean = np.maximum((red + green + blue) / 3, 0.01)
    pink = np.maximum(green - (red + blue) / 2, 0)
    own = np.clip((0.26 - pink / mean) / 0.12, 0, 1)
    own *= np.clip((0.14 - (red - blue) / mean) / 0.1, 0, 1)
    own *= np.clip((mean - 0.1) / 0.15, 0, 1)
    return np.asarray((density - pink[..., None] * _EOSIN) * own[..., None])


def _in_own_tissue(density: Floats, kind: str, rng: Generator) -> Floats:
    """The tissue around a pigment, counterstained. An inked edge often takes up DAB too."""
    tissue = np.maximum(density - _lifted(density), 0)
    counter = np.minimum(views.counterstain_of(tissue), 1.5) ** 1.5 * between(0.1, 0.9, rng)
    smear = np.minimum(density[..., 1], 1.2) * smooth_noise(4, rng) ** 2 * between(0.2, 3, rng)
    smear *= kind == "ink" and rng.random() < 0.6
    return np.asarray(np.stack([counter, smear], axis=2) @ views.some_vectors(rng), np.float32)


def _targets(dab: Floats, pigment: Floats, kind: str) -> Floats:
    """Ink spoils all that is near it. Places that are neither brown nor black count for little."""
    dab, pigment = (
        it.reshape(CROP_PX // STEP_PX, STEP_PX, -1, STEP_PX).mean(axis=(1, 3))
        for it in (dab.clip(0), pigment)
    )
    near, around = (ndimage.gaussian_filter(pigment, sigma) for sigma in (0.7, 2))
    is_spoilt: NDArray[np.bool_] = (near > 0.06) & (near > 0.25 * dab)
    is_spoilt |= (around > 0.06) & (kind == "ink")
    weights = np.clip(2 * (dab + pigment), 0.05, 1) * (is_spoilt | (near < 0.02))
    return np.stack([is_spoilt, weights]).astype(np.float32)


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(description="Train the network that finds pigment.")
    parser.add_argument("-o", "--output", type=Path, default=WEIGHTS)
    parser.add_argument("--crops", type=int, default=8000)
    parser.add_argument("--steps", type=int, default=2500)
    add_folders(parser)
    args = parser.parse_args()
    (work := args.work / "immunostain").mkdir(parents=True, exist_ok=True)
    sources = Sources(args.data, args.clones)
    network = train(*examples(read_material(sources, work), args.crops, 0), args.steps)
    save_file({name: it.contiguous() for name, it in network.state_dict().items()}, args.output)
    images, targets = examples(read_material(sources, work, kept_back=True), 400, 1)
    with torch.no_grad():
        logits = network(torch.from_numpy(inputs_of(images, (235,) * 3)).permute(0, 3, 1, 2))
    for name, wanted in (f"pigment, of {KEPT_BACK} or painted", 1), ("DAB", 0):
        found = logits.numpy()[(targets[:, 0] == wanted) & (targets[:, 1] > 0.8)] > 0
        print(f"Of the squares of {name}, {found.mean():.1%} are taken for pigment.")


if __name__ == "__main__":
    main()
