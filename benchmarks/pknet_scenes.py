"""The scenes that the region network is trained on, and the fields that it is scored on."""

import csv
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.pknet_compact import scenes as labelled_nuclei
from pathrag.nuclei import DEFAULT_MODEL
from pathrag.tissue import TISSUE_MPP, features_version, kinds
from pathrag.tissue.training.fields import read_fields
from pathrag.tissue.training.scenes import SceneMaker
from pknet.cell_maps import CELL_UM, CLASSES
from pknet.data.samples import Sample
from pknet.derived.mosaics import mosaic
from pknet.derived.questions import pick
from pknet.derived.regions import MPP
from pknet.derived.tissue_examples import DescribedScene
from pknet.derived.tissue_questions import WORDINGS, draw_tissue_question
from pknet.derived.tissue_truth import NO_CLASS, TissueTruth, bits_of
from pknet.knowledge import look_up
from pknet.networks.regions import describe
from pknet.scope import class_in
from plugin_server.models.cell_maps import ImageMapper

EPITHELIUM, IMMUNE, STROMA, NECROSIS, FAT = map(bits_of, CLASSES)
NOT_GLAND = STROMA | IMMUNE | NECROSIS | NO_CLASS
LAYOUTS = (176, 4), (240, 3), (144, 5), (352, 2)
"""The side of a patch in µm, and how many patches a scene is wide."""
NUCLEI_MOSAICS = 6
DRAWN = {
    "ebhi_seg": (1.2, {0: NOT_GLAND} | dict.fromkeys(range(1, 7), EPITHELIUM)),
    "wsss4luad": (1.0, {0: NO_CLASS, 1: EPITHELIUM, 2: STROMA}),
    "bcss": (0.3, {1: EPITHELIUM, 2: STROMA, 4: NECROSIS, 254: STROMA}),
}  # fmt: skip
"""For each set with drawn regions, its µm per pixel and what its labels stand for."""
TILES = {"tumour": EPITHELIUM, "normal_mucosa": EPITHELIUM, "stroma": STROMA, "fat": FAT}
TILES |= {"lymphoid": IMMUNE}
CLEAR_LEAD, MOST_DOUBT = 2, 0.2


def class_bits(labels):
    """From the tissue network's sets of kinds to sets of classes."""
    bits = np.zeros(labels.shape, np.uint8)
    for name, members in kinds.DEFAULT_CLASSES.items():
        bits[labels & kinds.label_of("|".join(members)) > 0] |= (
            bits_of(name) if name in CLASSES else NO_CLASS
        )
    bits[labels & kinds.label_of("inflamed") > 0] |= IMMUNE
    return bits


def composed(data, count):
    """Yield images, their µm per pixel and their truth, all from `train` splits."""
    maker = SceneMaker(read_fields(data), seed=16)
    for number in range(count):
        pixels, labels = maker.scene(*LAYOUTS[number % len(LAYOUTS)])
        yield Image.fromarray(pixels), TISSUE_MPP, TissueTruth.of_labels(class_bits(labels))
    fields, rng = labelled_nuclei(data / "brca_m2c", "fit"), np.random.default_rng(0)
    cell_px = round(CELL_UM / MPP)
    for _ in range(NUCLEI_MOSAICS):
        scene = mosaic(fields, rng)
        image = scene.image.crop((0, 0, *(side // cell_px * cell_px for side in scene.image.size)))
        stained = np.asarray(image.reduce(cell_px)).min(axis=2) < 215
        yield image, MPP, TissueTruth.of_nuclei(scene, ndimage.binary_closing(stained))


def training_scenes(data, count, cache):
    """The scenes as the network sees them. The folder `cache` keeps the work for the next run."""

    def kept(name, make):
        path = cache / f"{name}.pickle"
        if not path.exists():
            cache.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(make()))
        return pickle.loads(path.read_bytes())

    def mapped():
        mapper, scenes = ImageMapper(), kept(f"scenes-{count}", lambda: [*composed(data, count)])
        return [(mapper(image, mpp), truth) for image, mpp, truth in scenes]

    maps = kept(f"maps-{count}-{features_version()}-{DEFAULT_MODEL}", mapped)
    return [DescribedScene(describe(cells), truth) for cells, truth in maps]


@dataclass(frozen=True, eq=False)
class ScoredField:
    """A `Picture` with its labels."""

    source: str
    image: Image.Image
    mpp: float
    truth: TissueTruth

    @classmethod
    def of(cls, source, image, mpp, bits):
        cells = [round(side * mpp / CELL_UM) for side in image.size]
        labels = np.asarray(Image.fromarray(bits).resize(cells, Image.Resampling.NEAREST))
        return cls(source, image, mpp, TissueTruth.of_labels(labels))

    @property
    def size(self):
        return self.image.size

    @property
    def magnification(self):
        """The nearer of the paper's two fields, 256 µm and 512 µm."""
        return 40 if max(self.size) * self.mpp < 362 else 20

    def open(self):
        return self.image


def _rows(folder, split):
    with (folder / "index.csv").open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if row["split"] == split]


def _image(folder, row):
    return Image.open(next((folder / "images").glob(f"{row['image']}.*"))).convert("RGB")


def drawn_fields(data: Path, name, split, most=112):
    """Each image of a set whole, or, as those of `bcss` are large, squares of 256 and 512 µm."""
    (mpp, meanings), rng = DRAWN[name], np.random.default_rng(0)
    table = np.array([meanings.get(label, 0) for label in range(256)], np.uint8)
    for row in rng.permutation(_rows(data / name, split))[:most]:
        image = _image(data / name, row)
        bits = table[np.asarray(Image.open(data / name / "regions" / f"{row['image']}.png"))]
        if name != "bcss":
            yield ScoredField.of(name, image, mpp, bits)
            continue
        for side in [round(256 / mpp)] * 16 + [round(512 / mpp)] * 8:
            x, y = rng.integers(np.subtract(image.size, side) + 1).tolist()
            crop = image.crop((x, y, x + side, y + side))
            yield ScoredField.of(name, crop, mpp, bits[y : y + side, x : x + side])


def tile_fields(data: Path, split, count=30):
    """Squares of 4 by 4 tiles of `kather2016`: one class, with two rectangles of others on it."""
    folder, rng, side = data / "kather2016", np.random.default_rng(0), 150
    rows = _rows(folder, split)
    by_class = {name: [row for row in rows if row["class"] == name] for name in TILES}
    for _ in range(count):
        ground, *others = rng.permutation(list(TILES))[:3]
        layout = np.full((4, 4), ground, object)
        for name in others:
            (top, left), (height, width) = rng.integers(0, 3, 2), rng.integers(1, 4, 2)
            layout[top : top + height, left : left + width] = name
        image = Image.new("RGB", (4 * side,) * 2)
        for (y, x), name in np.ndenumerate(layout):
            image.paste(_image(folder, pick(by_class[name], rng)), (x * side, y * side))
        bits = np.vectorize(TILES.get)(layout).astype(np.uint8)
        yield ScoredField.of(folder.name, image, 0.495, bits)


def draw_cases(fields, part, present, absent, wanted=lambda target: True):
    """Pairs of a question and a sample. A box is kept only if it is clearly the one meant."""
    rng, cases = np.random.default_rng(1), []
    while len(cases) < present + absent:
        question, wants_box = draw_tissue_question(part, rng), len(cases) < present
        # These sets do not label lymphocytes, so their "stroma" cannot show that there are none.
        unlabelled = any(class_in(it) == "Immune cells" for it in question.target.populations)
        for field in (pick(fields, rng) for _ in range(30 * wanted(question.target))):
            rows, columns = field.truth.shape
            answer = field.truth.answer(question.target, (0, 0, columns, rows))
            if (
                not answer
                or bool(answer.box) != wants_box
                or (unlabelled and field.source in DRAWN)
            ):
                continue
            if answer.lead >= CLEAR_LEAD and answer.doubt <= MOST_DOUBT:
                scale = np.tile(np.divide(field.size, (columns, rows)), 2)
                box = tuple((answer.box * scale).tolist()) if answer.box else None
                sample = Sample(field, question.expression, box, None, field.magnification)
                cases.append((question, sample))
                break
    return cases


def term_samples(fields, part):
    """The same cases twice: with nouns that were trained on, and with the held-out terms.

    Their only knowledge is the glossary's sentence on each term.
    """

    def wanted(target):
        plain = not (target.relations or target.extent or target.population.density)
        return plain and class_in(target.population) in WORDINGS["held_out"]

    rng, samples = np.random.default_rng(2), {"seen": [], "held-out": []}
    for question, sample in draw_cases(fields, part, 180, 60, wanted):
        name = class_in(question.target.population)
        for key, nouns in (
            ("seen", WORDINGS["nouns"][name][0]),
            ("held-out", WORDINGS["held_out"][name]),
        ):
            text = question.template.format(pick(nouns, rng))
            reworded = replace(sample, expression=text, knowledge=tuple(map(str, look_up(text))))
            samples[key].append((name, reworded))
    return samples
