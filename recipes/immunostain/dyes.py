"""Train the network that names a slide's dyes: `python -m recipes.immunostain.dyes`.

The training cases have three immunostains, one with two chromogens and two blue special stains.
Those are given other laboratories' colours, and H&E is repainted as more of each kind. A trial
without some of the slides is scored on them first.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import save_file
from torch import Tensor, nn

from pathrag.immunostain.colours import Floats, Rgb, is_pink
from pathrag.immunostain.dyes import WEIGHTS, Dyes, histogram_of
from recipes.immunostain import views
from recipes.immunostain.repainting import between
from recipes.nuclei.painting import STAINS
from recipes.tissue.look import add_folders
from recipes.tissue.sources import Sources

OTHER_SLIDES = dict.fromkeys(views.IMMUNOSTAINS, Dyes.HDAB) | {
    "pancreas-adenosquamous:CK7-p40": Dyes.RED_CHROMOGEN,
    "EAS12:EZN-ARB": Dyes.BLUE_SPECIAL,
    "helicobacterpylori:giemsa": Dyes.BLUE_SPECIAL,
}
SETS = "brca_m2c", "kather2016", "ebhi_seg", "osteosarcoma", "rings", "nuinsseg", "tnbc", "nucls"
_LEFT_OUT = "metaplasia:trypsin", "EAS12:EZN-ARB"
"""Of the trial, beside a quarter of the H&E."""
_REDS = np.array([[0.2, 0.85, 0.48], [0.14, 0.88, 0.42], [0.2, 0.92, 0.33]])
_RED_BROWN = np.array([0.33, 0.66, 0.67], np.float32)
"""DAB, as some scanners show it."""
_SPECIAL_BLUES = np.array([[0.83, 0.53, 0.16], [0.76, 0.62, 0.17], [0.87, 0.44, 0.22]])
_PIXELS, _HIDDEN, _BATCH = 4000, 48, 128


@dataclass(frozen=True)
class Source:
    """A slide or a set."""

    name: str
    dyes: Dyes
    views: list[Rgb]

    def pixels(self, rng: Generator) -> Floats:
        """The densities of some pixels from one view or several."""
        count = int(rng.choice([1, 2, 4, 8]))
        chosen = (self.views[n].reshape(-1, 3) for n in rng.integers(len(self.views), size=count))
        parts = [each[rng.integers(len(each), size=_PIXELS // count)] for each in chosen]
        return views.density_of(np.concatenate(parts))


class DyeNet(nn.Module):
    """What `dye_probabilities` runs, as logits."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(bins, _HIDDEN), nn.Linear(_HIDDEN, len(Dyes))

    def forward(self, histograms: Tensor) -> Tensor:
        kept = nn.functional.dropout(histograms, 0.15, self.training)
        logits: Tensor = self.head(self.hidden(kept).relu())
        return logits


def read_sources(sources: Sources, work: Path) -> list[Source]:
    """Views of every training case, and some of each set's training images."""
    found = []
    for slide, dyes in (dict.fromkeys(sources.cases, Dyes.HE) | OTHER_SLIDES).items():
        own = views.views_of(sources, slide, 12 if dyes is Dyes.HE else 60, 160, 1, work)
        found.append(Source(slide, dyes, own))
    for name in SETS:
        images = list(sources.images(name))
        some = (sources.picture(f"{name}/{it}", 1) for it in images[:: len(images) // 40 + 1])
        found.append(Source(name, Dyes.HE, [np.asarray(each) for each in some]))
    return found


def examples(sources: Sequence[Source], rounds: int) -> Iterator[tuple[str, Dyes, Floats]]:
    """Histograms, each with its class and the name of the source of its tissue."""
    rng = np.random.default_rng(0)
    of = {dyes: [it for it in sources if it.dyes is dyes] for dyes in Dyes}
    vectors = {it.name: views.own_vectors(it.views) for it in of[Dyes.HDAB]}
    often = np.array([3 if it.name in SETS else 1 for it in of[Dyes.HE]])
    for number in range(rounds):
        he = of[Dyes.HE][rng.choice(len(often), p=often / often.sum())]
        dab, double, blue = (of[it][number % len(of[it])] for it in list(Dyes)[1:])
        made = [(he.name, Dyes.HE, _faded(he.pixels(rng), rng)) for _ in range(2)]
        real = _restained(dab.pixels(rng), vectors[dab.name], rng)
        repainted = _as_immunostain(he.pixels(rng), rng)
        made += [(dab.name, Dyes.HDAB, real), (he.name, Dyes.HDAB, repainted)]
        made += [(he.name, Dyes.BLUE_SPECIAL, _as_special(he.pixels(rng), rng))]
        if number % 2:
            name, plain = (dab.name, real) if number % 4 == 1 else (he.name, repainted)
            made += [(name, Dyes.RED_CHROMOGEN, _with_red(plain, rng))]
        else:
            made += [(blue.name, Dyes.BLUE_SPECIAL, blue.pixels(rng) * between(0.5, 1.3, rng))]
            made += [(he.name, Dyes.HDAB, _as_immunostain(he.pixels(rng), rng))]
            if is_pink((pixels := double.pixels(rng)) / np.log(10)).mean() > 0.003:
                made += [(double.name, Dyes.RED_CHROMOGEN, pixels)]
        for name, dyes, density in made:
            yield name, dyes, histogram_of(_photographed(density, rng))


def train(histograms: Floats, labels: Sequence[Dyes], steps: int) -> DyeNet:
    """By cross-entropy."""
    torch.manual_seed(0)
    inputs, wanted = torch.from_numpy(histograms), torch.tensor(labels)
    network = DyeNet(inputs.shape[1])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    for step in range(steps):
        rows = torch.randint(len(inputs), (_BATCH,))
        optimiser.param_groups[0]["lr"] = 4e-3 * (1 - step / steps)
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(network(inputs[rows]), wanted[rows])
        loss.backward()
        optimiser.step()
    return network.eval()


def _faded(density: Floats, rng: Generator) -> Floats:
    """H&E with less or more of either dye, and a bluer or redder haematoxylin."""
    if rng.random() < 0.4:
        return density
    own = np.array([STAINS[0], [0.15, 0.9, 0.4]], np.float32)
    new = np.array([own[0] + rng.uniform(0, 0.5) * (views.some_vectors(rng)[0] - own[0]), own[1]])
    strengths = np.array([[between(0.5, 1.3, rng)], [between(0.4, 1.3, rng)]])
    return views.restained(density, own, new * strengths * between(0.3, 1.2, rng))


def _some_vectors(rng: Generator) -> Floats:
    """More often violet, and more often reddish, than those of the detector's training."""
    vectors = views.some_vectors(rng)
    toward = rng.random((2, 1), np.float32) ** 0.5 * (rng.random((2, 1)) < 0.4)
    return np.asarray(vectors + toward * (np.array([STAINS[0], _RED_BROWN]) - vectors), np.float32)


def _restained(density: Floats, own: Floats, rng: Generator) -> Floats:
    new = own if rng.random() < 0.3 else _some_vectors(rng)
    dab = between(0.4, 1.5, rng) * (rng.random() < 0.75)
    return views.restained(density, own, new * np.array([[between(0.6, 2, rng)], [dab]]))


def _as_immunostain(density: Floats, rng: Generator) -> Floats:
    """Nuclei keep their haematoxylin, and a share of the darker pixels gets DAB."""
    blue = views.counterstain_of(density)
    chromatin = blue / max(float(np.quantile(blue, 0.95)), 0.2)
    counter = np.minimum(chromatin, 1.6) ** rng.uniform(1.5, 2.8) * between(0.3, 1.3, rng)
    dab = density[:, 1].clip(0, 1) * rng.random(len(blue)) ** 2 * between(0.005, 0.3, rng)
    if rng.random() < 0.6:
        stained = rng.random(len(blue)) < between(0.004, 1, rng) * np.minimum(chromatin, 1)
        dab += stained * rng.random(len(blue)) * between(0.7, 7, rng)
    counter *= np.exp(-dab * rng.uniform(0, 1.2) ** 2)
    ghost = density[:, 1:2].clip(0, 1) * max(rng.uniform(-0.05, 0.12), 0)
    ghost += rng.uniform(0, 0.3) * np.maximum(dab[:, None] - 0.7, 0)  # Dense DAB is greyer.
    return np.asarray(np.column_stack([counter, dab]) @ _some_vectors(rng) + ghost)


def _as_special(density: Floats, rng: Generator) -> Floats:
    """One blue dye, in all that either dye of H&E stained. It turns violet in places."""
    amount = density[:, :2].clip(0) @ rng.dirichlet([3, 3])
    amount *= between(0.5, 2, rng) / max(float(np.quantile(amount, 0.9)), 0.3)
    colour = rng.dirichlet([0.7] * 3) @ _SPECIAL_BLUES + rng.normal(0, 0.02, 3)
    violet = rng.random((len(amount), 1)) ** rng.uniform(2, 12) * rng.uniform(0, 1.3)
    return np.asarray(amount[:, None] * (colour + violet * (STAINS[0] - colour)))


def _with_red(density: Floats, rng: Generator) -> Floats:
    tissue = density.mean(axis=1) > 0.08
    stained = tissue & (rng.random(len(density)) < between(0.01, 0.3, rng))
    amount = stained * rng.uniform(0.15, 1, len(density)) * rng.uniform(1.2, 3)
    return np.asarray(density + amount[:, None] * (rng.dirichlet([0.7] * 3) @ _REDS))


def _photographed(density: Floats, rng: Generator) -> Rgb:
    """Beside some glass and perhaps black ink, under some lamp, with a camera's colours."""
    if rng.random() < 0.6:
        density = np.vstack([density, np.zeros((int(rng.integers(_PIXELS // 4)), 3))])
    if rng.random() < 0.15:
        inked = rng.random((len(density), 1)) < between(0.003, 0.15, rng)
        ink = inked * rng.uniform(0, 2.5, inked.shape) * rng.normal(1, 0.05, 3)
        density = np.asarray(density + ink)
    grey = density.mean(axis=1, keepdims=True)
    bled = np.roll(density - grey, 1, axis=0)  # JPEG gives a pixel some of another's colour.
    mixed = density + (bled - density + grey) * rng.random(grey.shape) ** 3 * rng.uniform(0, 0.4)
    seen = (grey + (mixed - grey) * rng.uniform(0.65, 1.25)) * rng.normal(1, 0.03, 3)
    lamp, black = rng.uniform(215, 256) * rng.normal(1, 0.012, 3), rng.uniform(-25, 20)
    lamp *= rng.uniform(0.6, 0.9) if rng.random() < 0.08 else 1
    noise = rng.standard_normal(density.shape, np.float32) * rng.uniform(0, 2.5)
    return np.asarray((black + (lamp - black) * np.exp(-seen) + noise).clip(0, 255), np.uint8)


def _report(network: DyeNet, sources: Sequence[Source]) -> None:
    print("Single views of the slides left out, by the class that they are given:")
    for dyes in sorted({it.dyes for it in sources}):
        own = (view for it in sources if it.dyes is dyes for view in it.views)
        histograms = np.stack([histogram_of(view.reshape(-1, 3)) for view in own])
        given = network(torch.from_numpy(histograms)).argmax(dim=1)
        print(dyes.name, {it.name: int((given == it).sum()) for it in Dyes})


def main() -> None:
    """The command line."""
    parser = argparse.ArgumentParser(description="Train the network that names a slide's dyes.")
    parser.add_argument("-o", "--output", type=Path, default=WEIGHTS)
    parser.add_argument("--rounds", type=int, default=3000)
    parser.add_argument("--steps", type=int, default=2500)
    add_folders(parser)
    args = parser.parse_args()
    (work := args.work / "immunostain").mkdir(parents=True, exist_ok=True)
    sources = read_sources(Sources(args.data, args.clones), work)
    names, labels, histograms = map(np.array, zip(*examples(sources, args.rounds), strict=True))
    left_out = [it for it in sources if it.dyes is Dyes.HE][::4]
    left_out += [it for it in sources if it.name in _LEFT_OUT]
    seen = ~np.isin(names, [it.name for it in left_out])
    _report(train(histograms[seen], labels[seen].tolist(), args.steps), left_out)
    save_file(train(histograms, labels.tolist(), args.steps).state_dict(), args.output)


if __name__ == "__main__":
    main()
