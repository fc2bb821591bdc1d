"""Reads the `train` splits of the public sets as labelled fields at `TISSUE_MPP`."""

import csv
import tomllib
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

from pathrag.tissue.constants import TISSUE_MPP
from pathrag.tissue.kinds import label_of
from pathrag.tissue.training.around_nuclei import around_nuclei

Pixels = NDArray[np.uint8]
Labels = NDArray[np.uint16]
Row = dict[str, str]

BESIDE_GLANDS = "glass|collagen|muscle|inflamed|lymphoid|blood"
BESIDE_CANCER = f"{BESIDE_GLANDS}|necrosis"
_ESTIMATED_MPP = {"ebhi_seg": 1.2, "osteosarcoma": 0.9, "rings": 1.3}
_NUINSSEG_BRIGHTENING = 1.55
_KATHER_TILE_PX = 150
_KATHER_KINDS = {
    "tumour": "tumour",
    "normal_mucosa": "benign",
    "stroma": "collagen|muscle",
    "complex_stroma": "collagen|inflamed",
    "lymphoid": "lymphoid",
    "fat": "fat",
    "background": "glass",
}
_EBHI_KINDS = {"normal": "benign", "polyp": "benign"} | dict.fromkeys(
    ("high_grade_neoplasia", "adenocarcinoma"), "tumour"
)


@dataclass(frozen=True)
class LabelledField:
    """An RGB image with a label (see `kinds`) for each pixel."""

    source: str
    slide: str
    """Fields of one slide have the same stain."""
    pixels: Pixels
    labels: Labels

    @property
    def held_out(self) -> bool:
        """Whether it is in the tenth of the fields that a run with `--validate` leaves out."""
        return zlib.crc32(self.pixels[0].tobytes()) % 10 == 0

    @cached_property
    def darkness(self) -> float:
        """The optical density of its darkest twentieth, which says how strong the stain is."""
        return float(-np.log((np.percentile(self.pixels[::3, ::3].mean(axis=2), 5) + 1) / 250))


def read_fields(data: Path) -> list[LabelledField]:
    """Every training field under `data`, the folder of data sets."""
    return [
        *_kather(data / "kather2016"),
        *_ebhi(data / "ebhi_seg"),
        *_rings(data / "rings"),
        *_bcss(data / "bcss"),
        *_from_nuclei(data / "brca_m2c"),
        *_from_nuclei(data / "nucls"),
        *_nuinsseg(data / "nuinsseg"),
        *(field for name in _model_labels()["regions"] for field in _marked(data / name)),
    ]


@cache
def _model_labels() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("model_labels.toml").read_text("utf-8"))


def _table(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _training_rows(folder: Path) -> list[Row]:
    return [row for row in _table(folder / "index.csv") if row["split"] == "train"]


def _pixels(folder: Path, row: Row) -> Pixels:
    path = folder / "images" / f"{row['image']}.png"
    image = Image.open(path if path.exists() else path.with_suffix(".jpg")).convert("RGB")
    scale = float(row["mpp"] or _ESTIMATED_MPP[folder.name]) / TISSUE_MPP
    size = round(image.width * scale), round(image.height * scale)
    return np.asarray(image.resize(size, Image.Resampling.LANCZOS))


def _regions(folder: Path, row: Row, pixels: Pixels) -> Pixels:
    drawn = Image.open(folder / "regions" / f"{row['image']}.png")
    return np.asarray(drawn.resize(pixels.shape[1::-1], Image.Resampling.NEAREST))


def _filled(pixels: Pixels, kinds: str) -> Labels:
    return np.full(pixels.shape[:2], label_of(kinds), np.uint16)


def _empty_spaces(pixels: Pixels, radius_px: float) -> NDArray[np.bool_]:
    """The unstained places that a disc of this radius fits into."""
    blank = ndimage.uniform_filter(pixels.min(axis=2), 3) > 222
    centres = ndimage.distance_transform_edt(blank) > radius_px
    if not centres.any():
        return np.zeros(blank.shape, bool)
    return np.asarray(ndimage.distance_transform_edt(~centres) <= radius_px + 1)


def _kather(folder: Path) -> Iterator[LabelledField]:
    """Neighbouring tiles are joined two by two, and a missing one is mirrored from the others."""
    debris = {name: kind for kind, names in _model_labels()["debris"].items() for name in names}
    blocks: dict[tuple[str, int, int], dict[tuple[int, int], Row]] = defaultdict(dict)
    for row in _training_rows(folder):
        y, x = int(row["y"]) // _KATHER_TILE_PX, int(row["x"]) // _KATHER_TILE_PX
        blocks[row["field"], y // 2, x // 2][y % 2, x % 2] = row
    for (name, _, _), rows in blocks.items():
        tiles = {place: _pixels(folder, row) for place, row in rows.items()}
        for y, x in list(tiles):
            tiles.setdefault((y, 1 - x), tiles[y, x][:, ::-1])
        for y, x in list(tiles):
            tiles.setdefault((1 - y, x), tiles[y, x][::-1])
        pixels = np.vstack([np.hstack([tiles[y, 0], tiles[y, 1]]) for y in (0, 1)])
        row = next(iter(rows.values()))
        kinds = _KATHER_KINDS.get(row["class"]) or debris[name.replace("_debris_or_mucus", "")]
        labels = _filled(pixels, kinds)
        if kinds not in ("fat", "glass", "mucus"):
            labels[_empty_spaces(pixels, 12)] |= label_of("glass")
        yield LabelledField(folder.name, row["patient_or_slide"], pixels, labels)


def _ebhi(folder: Path) -> Iterator[LabelledField]:
    for row in _training_rows(folder):
        pixels = _pixels(folder, row)
        gland = _EBHI_KINDS.get(row["class"], "tumour|benign")
        labels = _filled(pixels, BESIDE_CANCER if gland == "tumour" else BESIDE_GLANDS)
        labels[_regions(folder, row, pixels) > 0] = label_of(gland)
        labels[_empty_spaces(pixels, 20)] = label_of("glass")
        yield LabelledField(folder.name, row["patient_or_slide"], pixels, labels)


def _rings(folder: Path) -> Iterator[LabelledField]:
    """The masks include wide lumens and their secretions, so only a gland's wall is labelled."""
    for row in _training_rows(folder):
        pixels = _pixels(folder, row)
        regions = _regions(folder, row, pixels)
        has_tumour = (regions == 2).any()
        labels = _filled(pixels, "collagen|muscle|benign" if has_tumour else "collagen|muscle")
        labels[regions > 0] = 0
        wall = (regions > 0) & (ndimage.distance_transform_edt(regions > 0) < 16)
        labels[wall] = label_of("tumour" if has_tumour else "benign")
        labels[_empty_spaces(pixels, 14)] = label_of("glass")
        yield LabelledField(folder.name, row["patient_or_slide"], pixels, labels)


def _bcss(folder: Path) -> Iterator[LabelledField]:
    for row in _training_rows(folder):
        pixels = _pixels(folder, row)
        labels = _filled(pixels, "collagen|inflamed|lymphoid")
        labels[_regions(folder, row, pixels) == 1] = label_of("tumour")
        labels[_empty_spaces(pixels, 10)] = 0
        _correct(labels, row)
        yield LabelledField(folder.name, row["patient_or_slide"], pixels, labels)


def _from_nuclei(folder: Path) -> Iterator[LabelledField]:
    """Typed nuclei are evidence of the tissue around them."""
    groups = {"tumour_or_epithelial": 0, "tumour": 0, "lymphocyte": 1, "plasma_cell": 1}
    nuclei = defaultdict(list)
    for nucleus in _table(folder / "nuclei.csv"):
        nuclei[nucleus["image"]].append(nucleus)
    for row in _training_rows(folder):
        pixels = _pixels(folder, row)
        points = np.zeros((4, *pixels.shape[:2]), np.float32)
        for nucleus in nuclei[row["image"]]:
            place = np.array([nucleus["y"], nucleus["x"]], float) * float(row["mpp"]) / TISSUE_MPP
            y, x = np.clip(place.astype(int), 0, np.array(pixels.shape[:2]) - 1)
            group = 3 if nucleus["class"] == "unclassified" else groups.get(nucleus["class"], 2)
            points[group, y, x] = 1
        labels = around_nuclei(pixels, points)
        labels[_empty_spaces(pixels, 10)] = label_of("glass|fat")
        _correct(labels, row)
        yield LabelledField("breast nuclei", row["patient_or_slide"], pixels, labels)


def _correct(labels: Labels, row: Row) -> None:
    for kinds, *shape in map(str.split, _model_labels()["corrections"].get(row["image"], ())):
        labels[_shape_mask(shape, *labels.shape)] = label_of(kinds)


def _nuinsseg(folder: Path) -> Iterator[LabelledField]:
    whole = _model_labels()["whole"][folder.name]
    entries = [(kind, *entry.split()) for kind, names in whole.items() for entry in names]
    for row in _training_rows(folder):
        number = row["image"].rpartition("_")[2].lstrip("0")
        for kind, start, *numbers in entries:
            if row["image"].startswith(start) and (not numbers or number in numbers):
                bright = np.minimum(_pixels(folder, row) * _NUINSSEG_BRIGHTENING, 255)
                pixels = bright.astype(np.uint8)
                yield LabelledField(
                    folder.name, row["patient_or_slide"], pixels, _filled(pixels, kind)
                )


def _marked(folder: Path) -> Iterator[LabelledField]:
    marks = _model_labels()["regions"][folder.name]
    for row in _training_rows(folder):
        if row["image"] in marks:
            pixels = _pixels(folder, row)
            labels = draw_marks(pixels, marks[row["image"]])
            yield LabelledField(folder.name, row["patient_or_slide"], pixels, labels)
            # Vessels are small, so the blood of each is also a field, which gets mirrored outwards.
            depth = ndimage.distance_transform_cdt(labels == label_of("blood"))
            if (reach := depth.max()) >= 10:
                y, x = np.unravel_index(depth.argmax(), depth.shape)
                inside = np.s_[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach]
                blood = pixels[inside].copy()
                yield LabelledField(
                    "vessels", row["patient_or_slide"], blood, _filled(blood, "blood")
                )


def draw_marks(pixels: Pixels, marks: list[str]) -> Labels:
    """The labels of an image, from its marks in `model_labels.toml`."""
    labels, fat = _filled(pixels, "none"), np.zeros(pixels.shape[:2], bool)
    for mark in marks:
        kinds, *shape = mark.split()
        inside = _shape_mask(shape, *pixels.shape[:2])
        if kinds == "fat":
            fat |= inside
        else:
            labels[inside] = label_of(kinds)
    labels[_empty_spaces(pixels, 12)] = label_of("glass")
    if fat.any():
        labels[fat & ndimage.binary_dilation(_empty_spaces(pixels, 7), iterations=3)] = label_of(
            "fat"
        )
    return labels


def _shape_mask(shape: list[str], height: int, width: int) -> NDArray[np.bool_]:
    if shape == ["all"]:
        return np.ones((height, width), bool)
    mask = Image.new("1", (width, height))
    corners = [
        (float(x) * width / 99.5, float(y) * height / 99.5)
        for x, y in (corner.split(",") for corner in shape if "," in corner)
    ]
    if len(corners) == 1:
        ImageDraw.Draw(mask).circle(corners[0], float(shape[1]) * width / 100, fill=1)
    else:
        ImageDraw.Draw(mask).polygon(corners, fill=1)
    return np.asarray(mask)
