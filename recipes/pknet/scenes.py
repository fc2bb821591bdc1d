"""The scenes that the region network is trained on, and the fields that it is scored on."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from pathrag.nuclei import DEFAULT_MODEL
from pathrag.tissue import TISSUE_MPP, load_tissue_model
from pathrag.tissue.features import FIRST_FEATURES
from pknet.cell_maps import CELL_UM, CLASSES, FIRST_CLASS
from pknet.data.samples import Sample
from pknet.knowledge import look_up
from pknet.networks.regions import describe
from pknet.scope import Target
from plugin_server.core.classes import class_named
from plugin_server.models.cell_maps import ImageMapper, network_labels
from recipes.nuclei.dataset import read_image, read_index
from recipes.pknet.compact import scenes as labelled_nuclei
from recipes.pknet.mosaics import mosaic
from recipes.pknet.nuclei_truth import MPP
from recipes.pknet.questions import pick
from recipes.pknet.tissue_examples import DescribedScene
from recipes.pknet.tissue_questions import WORDINGS, TissueQuestion, draw_tissue_question
from recipes.pknet.tissue_truth import NO_CLASS, TissueTruth, bits_of
from recipes.tissue import kinds
from recipes.tissue.fields import read_fields
from recipes.tissue.patches import PatchMaker
from recipes.tissue.sources import Sources

FEATURES = FIRST_FEATURES
"""The tissue features that the region network is trained on."""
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


def class_bits(labels: NDArray[Any]) -> NDArray[np.uint8]:
    """From the tissue network's sets of kinds to sets of classes."""
    bits = np.zeros(labels.shape, np.uint8)
    for name, members in kinds.DEFAULT_CLASSES.items():
        number = int(network_labels(np.array(FIRST_CLASS, np.uint8), [class_named(name)]))
        number -= FIRST_CLASS
        bits[labels & kinds.label_of("|".join(members)) > 0] |= (
            bits_of(CLASSES[number]) if number >= 0 else NO_CLASS
        )
    return bits


def composed(
    data: Path, clones: Path, count: int, cache: Path
) -> Iterator[tuple[Image.Image, float, TissueTruth]]:
    """Yield images, their µm per pixel and their truth, all from `train` splits."""
    maker = PatchMaker(read_fields(Sources(data, clones), cache), seed=16)
    for number in range(count):
        pixels, labels = maker.scene(*LAYOUTS[number % len(LAYOUTS)])
        yield Image.fromarray(pixels), TISSUE_MPP, TissueTruth.of_labels(class_bits(labels))
    fields, rng = labelled_nuclei(data / "brca_m2c", "fit"), np.random.default_rng(0)
    cell_px = round(CELL_UM / MPP)
    for _ in range(NUCLEI_MOSAICS):
        scene = mosaic(fields, rng)
        width, height = (side // cell_px * cell_px for side in scene.image.size)
        image = scene.image.crop((0, 0, width, height))
        stained = np.asarray(image.reduce(cell_px)).min(axis=2) < 215
        yield image, MPP, TissueTruth.of_nuclei(scene, ndimage.binary_closing(stained))


def training_scenes(data: Path, clones: Path, count: int, cache: Path) -> list[DescribedScene]:
    """The scenes as the network sees them. The folder `cache` keeps the work for the next run."""

    def kept(name: str, make: Callable[[], object]) -> Any:
        path = cache / f"{name}.pickle"
        if not path.exists():
            path.write_bytes(pickle.dumps(make()))
        return pickle.loads(path.read_bytes())

    def mapped() -> object:
        scenes = kept(f"scenes-{count}", lambda: [*composed(data, clones, count, cache)])
        mapper = ImageMapper(FEATURES)
        return [(mapper(image, mpp), truth) for image, mpp, truth in scenes]

    cache.mkdir(parents=True, exist_ok=True)
    models = f"{FEATURES.version}-{load_tissue_model('default').version}-{DEFAULT_MODEL}"
    maps = kept(f"maps-{count}-{models}", mapped)
    return [DescribedScene(describe(cells), truth) for cells, truth in maps]


@dataclass(frozen=True, eq=False)
class ScoredField:
    """A `Picture` with its labels."""

    source: str
    image: Image.Image
    mpp: float
    truth: TissueTruth

    @classmethod
    def of(cls, source: str, image: Image.Image, mpp: float, bits: NDArray[np.uint8]) -> Self:
        cells = round(image.width * mpp / CELL_UM), round(image.height * mpp / CELL_UM)
        labels = np.asarray(Image.fromarray(bits).resize(cells, Image.Resampling.NEAREST))
        return cls(source, image, mpp, TissueTruth.of_labels(labels))

    @property
    def size(self) -> tuple[int, int]:
        return self.image.size

    @property
    def magnification(self) -> int:
        """The nearer of the paper's two fields, 256 µm and 512 µm."""
        return 40 if max(self.size) * self.mpp < 362 else 20

    def open(self) -> Image.Image:
        return self.image


def drawn_fields(data: Path, name: str, split: str, most: int = 112) -> Iterator[ScoredField]:
    """Each image of a set whole, or, as those of `bcss` are large, squares of 256 and 512 µm."""
    (mpp, meanings), rng = DRAWN[name], np.random.default_rng(0)
    table = np.array([meanings.get(label, 0) for label in range(256)], np.uint8)
    rows = read_index(data / name, split)
    for row in (rows[number] for number in rng.permutation(len(rows))[:most]):
        image = read_image(data / name, row["image"])
        bits = table[np.asarray(Image.open(data / name / "regions" / f"{row['image']}.png"))]
        if name != "bcss":
            yield ScoredField.of(name, image, mpp, bits)
            continue
        for side in [round(256 / mpp)] * 16 + [round(512 / mpp)] * 8:
            x, y = rng.integers(np.subtract(image.size, side) + 1).tolist()
            crop = image.crop((x, y, x + side, y + side))
            yield ScoredField.of(name, crop, mpp, bits[y : y + side, x : x + side])


def tile_fields(data: Path, split: str, count: int = 30) -> Iterator[ScoredField]:
    """Squares of 4 by 4 tiles of `kather2016`: one class, with two rectangles of others on it."""
    folder, rng, side = data / "kather2016", np.random.default_rng(0), 150
    rows = read_index(folder, split)
    by_class = {name: [row for row in rows if row["class"] == name] for name in TILES}
    for _ in range(count):
        ground, *others = rng.permutation(list(TILES))[:3]
        layout = np.full((4, 4), ground, object)
        for name in others:
            (top, left), (height, width) = rng.integers(0, 3, 2), rng.integers(1, 4, 2)
            layout[top : top + height, left : left + width] = name
        image = Image.new("RGB", (4 * side, 4 * side))
        for (y, x), name in np.ndenumerate(layout):
            image.paste(
                read_image(folder, pick(by_class[name], rng)["image"]), (x * side, y * side)
            )
        bits = np.vectorize(TILES.get)(layout).astype(np.uint8)
        yield ScoredField.of(folder.name, image, 0.495, bits)


def draw_cases(
    fields: Sequence[ScoredField],
    part: str,
    present: int,
    absent: int,
    wanted: Callable[[Target], bool] = lambda target: True,
) -> list[tuple[TissueQuestion, Sample]]:
    """Pairs of a question and a sample. A box is kept only if it is clearly the one meant."""
    rng = np.random.default_rng(1)
    cases: list[tuple[TissueQuestion, Sample]] = []
    while len(cases) < present + absent:
        question, wants_box = draw_tissue_question(part, rng), len(cases) < present
        # These sets do not label lymphocytes, so their "stroma" cannot show that there are none.
        unlabelled = "Immune cells" in question.target.classes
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
                box = tuple((scale * answer.box).tolist()) if answer.box else None
                sample = Sample(
                    field, question.expression, box, question.knowledge, field.magnification
                )
                cases.append((question, sample))
                break
    return cases


def term_samples(fields: Sequence[ScoredField], part: str) -> dict[str, list[tuple[str, Sample]]]:
    """The same cases twice: with nouns that were trained on, and with the held-out terms.

    Their only knowledge is the glossary's sentence on each term.
    """

    def wanted(target: Target) -> bool:
        plain = not (target.relation or target.size or target.dense)
        return plain and target.subject in WORDINGS["held_out"]

    rng = np.random.default_rng(2)
    samples: dict[str, list[tuple[str, Sample]]] = {"seen": [], "held-out": []}
    for question, sample in draw_cases(fields, part, 180, 60, wanted):
        name = str(question.target.subject)
        for key, nouns in (
            ("seen", WORDINGS["nouns"][name][0]),
            ("held-out", WORDINGS["held_out"][name]),
        ):
            text = question.template.format(pick(nouns, rng))
            reworded = replace(sample, expression=text, knowledge=tuple(map(str, look_up(text))))
            samples[key].append((name, reworded))
    return samples
