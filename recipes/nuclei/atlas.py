"""Cuts fields out of the atlas's slides: those with typed cells, and those with marked tissue."""

import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag.nuclei import DETECTOR_MPP
from plugin_server.core.files import replacing
from recipes.nuclei import cells
from recipes.nuclei.dataset import LABELS, MAYBE_NONE, UNTYPED, NucleiField
from recipes.tissue import marks
from recipes.tissue.fields import HELD_OUT_CASES, atlas_circles
from recipes.tissue.kinds import label_of
from recipes.tissue.sources import Sources, read_table, square_of

KEPT_BACK_CASES = HELD_OUT_CASES | {"BS9", "giardia"}
"""The two duodena have lymphocytes within their epithelium."""
LABEL_PX = 4
_SQUARE_PX = 256
_SQUARES_OF_A_KIND = 2
"""In each view."""
_COARSEST_MPP = 1.0
_TILE_KINDS = {
    "tumour": "carcinoma",
    "normal_mucosa": "benign|stroma",
    "stroma": "stroma",
    "lymphoid": "immune",
}


@dataclass(frozen=True)
class MarkedSquare:
    """An image at `DETECTOR_MPP`, with a tissue label for each `LABEL_PX` square."""

    case: str
    kinds: str
    """Of the mark that it is centred on."""
    image: Image.Image
    labels: NDArray[np.int32]


def typed_fields(sources: Sources) -> list[NucleiField]:
    """The views in `labels/`."""
    fields = []
    for view, points in cells.read_cells(sorted(cells.LABELS.glob("*.txt"))).items():
        rows = [
            (x, y, _label(kind))
            for kind, places in points.items()
            for x, y in places
            if kind != cells.NO_NUCLEUS
        ]
        table = np.reshape(rows, (-1, 3)).astype(np.intp)
        xy_px = (table[:, :2] * cells.PICTURE_MPP / DETECTOR_MPP).astype(np.float32)
        image, case = sources.picture(view, DETECTOR_MPP), re.split("[@/]", view)[0]
        fields.append(NucleiField(view, image, xy_px, table[:, 2], case=case))
    return fields


def _label(kinds: str) -> int:
    names = kinds.split("|")
    if {cells.DOUBTFUL, cells.NO_NUCLEUS} & set(names):
        return MAYBE_NONE
    return reduce(or_, (LABELS.get(name, UNTYPED) for name in names))


def marked_squares(sources: Sources, work: Path) -> list[MarkedSquare]:
    """Squares around the tissue marks of the training cases, and colon tiles. They are cut once."""
    path = work / "squares.pickle"
    if not path.exists():
        views = atlas_circles(sources) | marks.read_marks(sorted(marks.LABELS.glob("*.txt")))
        squares = [each for view in views for each in _squares(sources, view, views[view])]
        with replacing(path) as file:
            pickle.dump([*squares, *_ink(sources), *_tiles(sources)], file)
    return list(pickle.loads(path.read_bytes()))


def _squares(sources: Sources, view: str, drawn: Sequence[marks.Mark]) -> Iterator[MarkedSquare]:
    if "@" not in view or ":" in view:
        return
    case, x, y, side_um = square_of(view)
    if (mpp := sources.pyramid(case).mpp) > _COARSEST_MPP:
        return
    side, half = round(side_um / DETECTOR_MPP / LABEL_PX), _SQUARE_PX // LABEL_PX // 2
    labels = np.zeros((side, side), np.int32)
    for mark in drawn:
        labels[mark.mask(side, side)] = label_of(mark.kinds)
    rng, framed = np.random.default_rng(int(x + y) % 2**32), np.pad(labels, half)
    for kinds in dict.fromkeys(mark.kinds for mark in drawn):
        places = np.argwhere(labels == label_of(kinds))
        if kinds in ("none", "glass") or "artefact" in kinds or "unreadable" in kinds:
            continue
        count = min(-(-len(places) // (2 * half) ** 2), _SQUARES_OF_A_KIND)
        for row, column in rng.permutation(places)[:count]:
            across, down = (np.array([column, row]) / side - 0.5) * side_um / mpp + (x, y)
            image = sources.pyramid(case).square(
                across, down, _SQUARE_PX * DETECTOR_MPP, _SQUARE_PX
            )
            own = framed[row : row + 2 * half, column : column + 2 * half]
            yield MarkedSquare(case, kinds, image, own.copy())


def _ink(sources: Sources) -> Iterator[MarkedSquare]:
    """Other artefacts are left out, since a fold has nuclei."""
    side_um, side = _SQUARE_PX * DETECTOR_MPP, _SQUARE_PX // LABEL_PX
    from_centre_um = np.hypot(*(np.indices((side, side)) - side / 2)) * side_um / side
    for row in read_table(sources.data / "atlas/marks.csv"):
        if row["case"] in sources.cases and re.search(r"\bink\b", row["structure"]):
            view = f"{row['case']}@{row['x']},{row['y']},{side_um}"
            labels = np.int32(label_of("artefact")) * (from_centre_um < float(row["radius_um"]))
            yield MarkedSquare(row["case"], "artefact", sources.picture(view, DETECTOR_MPP), labels)


def _tiles(sources: Sources) -> Iterator[MarkedSquare]:
    for name, row in sources.images("kather2016").items():
        if kinds := _TILE_KINDS.get(row["class"]):
            image = sources.picture(f"kather2016/{name}", DETECTOR_MPP)
            labels = np.full((image.width // LABEL_PX + 1,) * 2, label_of(kinds), np.int32)
            yield MarkedSquare("kather2016", kinds, image, labels)
