"""Cuts the labelled fields out of the public sources, and keeps them for the next run.

The atlas teaches every kind, in many organs and other stains. The masks of `ebhi_seg`, `rings` and
`bcss` teach borders, `kather2016` colon, PatchCamelyon carcinoma in lymph nodes, and the typed
nuclei of `brca_m2c` and `nucls` thin stroma. Marks on other sets add squamous carcinoma, sarcoma,
necrosis, bone, brain and normal organs. Only train splits are read. An empty space counts as glass
once it is wider than 20 to 40 µm, by its source, unless it is a fat cell.
"""

import io
import pickle
import re
import tomllib
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from pathrag.tissue import TISSUE_MPP
from plugin_server.core.files import replacing
from recipes.tissue.around_nuclei import around_nuclei
from recipes.tissue.kinds import label_of
from recipes.tissue.marks import LABELS, VIEW_PX, Mark, read_marks
from recipes.tissue.sources import PCAM, Repository, Row, Sources, read_table

Pixels = NDArray[np.uint8]
Labels = NDArray[np.int32]

FIELD_MPP = 0.7
"""Finer than the network's pixels, so that a turned patch is as sharp as a slide."""
LABEL_PX = 4
"""The side of the square of pixels that shares a label."""
GUESSED = " by the network"
"""The ending of the source of a field that `self_training` labelled."""
HELD_OUT_CASES = frozenset({
    "anthracosis", "BS16", "BS20", "EAS21", "EAS27", "ectopic-adrenal", "endometrial-polyp",
    "gastritis-cystica-profunda", "hacettepe-com-case-25", "ischemic-colitis", "keloid-scar",
    "kidneyoncocytoma", "ovarianserousmicropapillary", "PDAC-tru-cut",
})  # fmt: skip
"""The training cases on which models and thresholds are chosen. Most are alone of their organ."""

_BESIDE_GLANDS = "glass|stroma|muscle|immune|blood|mucus|fat"
_BY_PATIENT = "brca_m2c", "breast nuclei", "ebhi_seg"
"""The sets of which a sixth of the patients is held out too."""
_CIRCLE_VIEW_UM, _PCAM_TILES = 300, 1500
_KATHER_TILE_PX = 150
_KATHER_KINDS = {
    "tumour": "carcinoma",
    "normal_mucosa": "benign",
    "stroma": "stroma|muscle",
    "complex_stroma": "stroma",
    "lymphoid": "immune",
    "fat": "fat",
    "background": "glass",
}
_EBHI_KINDS = {"normal": "benign", "polyp": "benign"} | dict.fromkeys(
    ("high_grade_neoplasia", "adenocarcinoma"), "carcinoma"
)


@dataclass(frozen=True)
class LabelledField:
    """An RGB image at `FIELD_MPP`, with a label (see `kinds`) for each `LABEL_PX` square."""

    source: str
    slide: str
    view: str
    pixels: Pixels
    labels: Labels

    @property
    def held_out(self) -> bool:
        """Whether its case is left out until the model has been chosen and calibrated."""
        if self.source == "atlas":
            return self.slide in HELD_OUT_CASES
        return self.source in _BY_PATIENT and zlib.crc32(self.slide.encode()) % 6 == 0


def read_fields(sources: Sources, work: Path) -> list[LabelledField]:
    """Every training field. Only those whose marks have changed are cut again."""
    path = work / "fields.pickle"
    marked: dict[tuple[Any, ...], LabelledField] = {}
    if path.exists():
        published, marked = pickle.loads(path.read_bytes())
    else:
        readers = _kather, _ebhi, _rings, _bcss, _pcam, _from_nuclei
        published = [field for read in readers for field in read(sources)]
    views = atlas_circles(sources) | read_marks(sorted(LABELS.glob("*.txt")))
    wanted: list[tuple[Any, ...]] = [(view, *marks) for view, marks in views.items() if marks]
    if missing := [key for key in wanted if key not in marked]:
        marked |= {key: _marked(sources, key[0], key[1:]) for key in missing}
        with replacing(path) as file:
            pickle.dump((published, marked), file)
    return [*published, *(marked[key] for key in wanted)]


def atlas_circles(sources: Sources) -> dict[str, list[Mark]]:
    """The circles of the atlas's `marks.csv`, each in a view of its own."""
    views = {}
    for row in read_table(sources.data / "atlas/marks.csv"):
        if row["case"] in sources.cases:
            radius = float(row["radius_um"]) * VIEW_PX / _CIRCLE_VIEW_UM
            mark = Mark(kind_of_circle(row), "circle", ((VIEW_PX / 2, VIEW_PX / 2),), radius)
            views[f"{row['case']}@{row['x']},{row['y']},{_CIRCLE_VIEW_UM}"] = [mark]
    return views


def kind_of_circle(row: Row) -> str:
    """The kinds that a row of the atlas's `marks.csv` allows."""
    if row["class"] == "Epithelium":
        by_growth = {"malignant": "carcinoma", "no": "benign|squamous|parenchyma"}
        return by_growth.get(row["neoplastic"], "epithelium")
    return row["class"].lower().removesuffix(" cells").replace(" ", "_")


def draw_marks(pixels: Pixels, marks: Sequence[Mark]) -> Labels:
    """The labels of a view's pixels."""
    labels = _filled(pixels, "none")
    for mark in marks:
        labels[mark.mask(*labels.shape[::-1])] = label_of(mark.kinds)
    may_be_empty = labels & label_of("fat|mucus|artefact|unreadable") > 0
    labels[_empty_spaces(pixels, 13) & (labels > 0) & ~may_be_empty] = label_of("glass")
    return labels


def unlabelled_field(sources: Sources, view: str) -> LabelledField:
    """A view with no labels yet."""
    pixels = np.asarray(sources.picture(view, FIELD_MPP))
    first, second = re.split("[@/]", view)
    if "@" in view:
        source, slide = "atlas", first
    else:
        source, slide = first, sources.images(first)[second]["patient_or_slide"]
    return LabelledField(source, slide, view, pixels, _filled(pixels, "none"))


def _marked(sources: Sources, view: str, marks: Sequence[Mark]) -> LabelledField:
    field = unlabelled_field(sources, view)
    return replace(field, labels=draw_marks(field.pixels, marks))


def _filled(pixels: Pixels, kinds: str) -> Labels:
    return np.full([side // LABEL_PX for side in pixels.shape[:2]], label_of(kinds), np.int32)


def _empty_spaces(pixels: Pixels, radius_um: float) -> NDArray[np.bool_]:
    """The unstained label squares that a disc of this radius fits into."""
    rows, columns = (side // LABEL_PX for side in pixels.shape[:2])
    blank = np.asarray(Image.fromarray(pixels).reduce(LABEL_PX))[:rows, :columns].min(axis=2) > 226
    radius = radius_um / FIELD_MPP / LABEL_PX
    centres = ndimage.distance_transform_edt(blank) > radius
    if not centres.any():
        return np.zeros(blank.shape, bool)
    return np.asarray(ndimage.distance_transform_edt(~centres) <= radius)


def _with_masks(sources: Sources, name: str) -> Iterator[tuple[Row, LabelledField, Pixels]]:
    """Each image of a set as a field with no labels yet, and its published mask."""
    for image, row in sources.images(name).items():
        pixels = np.asarray(sources.picture(f"{name}/{image}", FIELD_MPP))
        labels = _filled(pixels, "none")
        mask = Image.open(sources.data / name / "regions" / f"{image}.png")
        field = LabelledField(name, row["patient_or_slide"], f"{name}/{image}", pixels, labels)
        yield row, field, np.asarray(mask.resize(labels.shape[::-1], Image.Resampling.NEAREST))


def _ebhi(sources: Sources) -> Iterator[LabelledField]:
    for row, field, mask in _with_masks(sources, "ebhi_seg"):
        gland = _EBHI_KINDS.get(row["class"], "carcinoma|benign")
        field.labels[:] = label_of(_BESIDE_GLANDS + "|necrosis" * (gland == "carcinoma"))
        field.labels[mask > 0] = label_of(gland)
        field.labels[_empty_spaces(field.pixels, 20)] = label_of("glass")
        yield field


def _rings(sources: Sources) -> Iterator[LabelledField]:
    """The masks include wide lumens and their secretions, so only a gland's wall is labelled."""
    for _, field, mask in _with_masks(sources, "rings"):
        has_tumour = bool((mask == 2).any())
        field.labels[mask == 0] = label_of("stroma|muscle" + "|benign" * has_tumour)
        wall = (mask > 0) & (ndimage.distance_transform_edt(mask > 0) * LABEL_PX * FIELD_MPP < 16)
        field.labels[wall] = label_of("carcinoma" if has_tumour else "benign")
        field.labels[_empty_spaces(field.pixels, 14)] = label_of("glass")
        yield field


def _bcss(sources: Sources) -> Iterator[LabelledField]:
    for _, field, mask in _with_masks(sources, "bcss"):
        field.labels[:] = np.where(mask == 1, label_of("carcinoma"), label_of("stroma|immune"))
        field.labels[_empty_spaces(field.pixels, 10)] = 0
        yield field


def _from_nuclei(sources: Sources) -> Iterator[LabelledField]:
    """Typed nuclei show the thin bands of stroma between nests, which marks pass over."""
    planes = {"tumour_or_epithelial": 0, "tumour": 0, "lymphocyte": 1, "plasma_cell": 1}
    planes["unclassified"] = 3
    for name in "brca_m2c", "nucls":
        nuclei = defaultdict(list)
        for nucleus in read_table(sources.data / name / "nuclei.csv"):
            nuclei[nucleus["image"]].append(nucleus)
        for image, row in sources.images(name).items():
            view = f"{name}/{image}"
            small, pixels = (np.asarray(sources.picture(view, n)) for n in (TISSUE_MPP, FIELD_MPP))
            points = np.zeros((4, *small.shape[:2]), np.float32)
            for each in nuclei[image]:
                place = np.array([each["y"], each["x"]], float) * float(row["mpp"]) / TISSUE_MPP
                y, x = np.clip(place.astype(int), 0, np.array(small.shape[:2]) - 1)
                points[planes.get(each["class"], 2), y, x] = 1
            drawn, size = (
                Image.fromarray(around_nuclei(small, points)),
                _filled(pixels, "none").shape,
            )
            labels = np.array(drawn.resize(size[::-1], Image.Resampling.NEAREST))
            labels[_empty_spaces(pixels, 10)] = label_of("glass|fat")
            yield LabelledField("breast nuclei", row["patient_or_slide"], view, pixels, labels)


def _kather(sources: Sources) -> Iterator[LabelledField]:
    """Neighbouring tiles are joined two by two, and a missing one is mirrored from the others."""
    sorted_out = tomllib.loads((LABELS / "kather2016.toml").read_text("utf-8"))
    debris = {name: kinds for kinds, names in sorted_out.items() for name in names}
    blocks: dict[tuple[str, int, int], dict[tuple[int, int], Row]] = defaultdict(dict)
    for row in sources.images("kather2016").values():
        y, x = int(row["y"]) // _KATHER_TILE_PX, int(row["x"]) // _KATHER_TILE_PX
        blocks[row["field"], y // 2, x // 2][y % 2, x % 2] = row
    for (name, _, _), rows in blocks.items():
        views = {place: f"kather2016/{row['image']}" for place, row in rows.items()}
        tiles = {place: np.asarray(sources.picture(v, FIELD_MPP)) for place, v in views.items()}
        for y, x in list(tiles):
            tiles.setdefault((y, 1 - x), tiles[y, x][:, ::-1])
        for y, x in list(tiles):
            tiles.setdefault((1 - y, x), tiles[y, x][::-1])
        pixels = np.vstack([np.hstack([tiles[y, 0], tiles[y, 1]]) for y in (0, 1)])
        row = next(iter(rows.values()))
        kinds = _KATHER_KINDS.get(row["class"]) or debris[name.replace("_debris_or_mucus", "")]
        labels = _filled(pixels, kinds)
        labels[_empty_spaces(pixels, 12)] |= label_of("glass") * (kinds != "fat")
        yield LabelledField("kather2016", row["patient_or_slide"], name, pixels, labels)


def _pcam(sources: Sources) -> Iterator[LabelledField]:
    """A tile's class speaks only of its middle 32 µm, and of carcinoma anywhere in that."""
    repository = Repository(sources.clones, *PCAM)
    for folder, kinds in ("0", "immune|stroma|muscle|fat|blood|glass"), ("1", "carcinoma"):
        paths = repository.names(f"data/train/{folder}")[:_PCAM_TILES]
        for path, content in zip(paths, repository.read(paths), strict=True):
            tile = Image.open(io.BytesIO(content or b"")).convert("RGB")
            pixels = np.asarray(tile.resize((round(96 / FIELD_MPP),) * 2, Image.Resampling.BICUBIC))
            labels = _filled(pixels, "none")
            edge = len(labels) * (2 if folder == "1" else 1) // 5
            labels[edge:-edge, edge:-edge] = label_of(kinds)
            yield LabelledField("pcam", "pcam", path, pixels, labels)
