"""Cuts the fields that PKNet learns from, and keeps their tissue features for the next run."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pathrag.tissue import CELL_UM, CURRENT_FEATURES, HALO_UM, TISSUE_MPP, load_tissue_model
from pathrag.tissue.constants import CELL_PX, UNKNOWN_LABEL, WEIGHTS
from pathrag.tissue.extractor import TissueExtractor
from pathrag.tissue.features import Features
from plugin_server.core.files import replacing
from recipes.pknet.hits import Hit, read_hits
from recipes.pknet.structures import LABELS, read_structures
from recipes.pknet.subjects import Subject, subject_of
from recipes.tissue import augmentation
from recipes.tissue.fields import (
    FIELD_MPP,
    LABEL_PX,
    Labels,
    Pixels,
    atlas_circles,
    kind_of_circle,
    read_fields,
)
from recipes.tissue.kinds import DEFAULT_CLASSES, label_of
from recipes.tissue.marks import VIEW_PX
from recipes.tissue.sources import Sources, read_table, square_of

LEAST_CELLS = 32
_MARK_VIEW_UM, _HALO_CELLS = 384, round(HALO_UM / CELL_UM)
_LEAST_UM = 220
_SWEPT, _SWEPT_UM = 70, 512
"""The most squares that a sweep takes of a case, and their side."""
_SCALES = 0.72, 1.15
"""Between these, a restained copy is shrunk or enlarged. Many a slide's pixel size is a guess."""
_NEOPLASTIC = label_of("carcinoma|other_tumour")
_NOT_H_AND_E = "EAS5", "EAS16", "EAS28"


@dataclass(frozen=True)
class Thing:
    """A boxed structure, a described circle, or a structure that a field lacks."""

    name: str
    subject: Subject | None
    box: tuple[float, ...] | None
    """Left, top, right and bottom, in cells."""
    expressions: tuple[str, ...]
    is_circle: bool = False
    """A circle lies within its structure, and others of its name may have no mark."""
    tissue: str = ""
    """A circle's class."""


@dataclass(frozen=True)
class Field:
    """A view as PKNet sees it."""

    case: str
    view: str
    features: Features
    """(stains, rows, columns, channels). The first stain is the slide's own."""
    labels: Labels
    """The kinds of tissue that each cell may be, or 0 where that is not known."""
    things: tuple[Thing, ...] = ()
    hits: tuple[Hit, ...] = ()
    """Those that have a verdict, in a swept square."""


def read_training_fields(sources: Sources, work: Path, swept: Sequence[Field]) -> list[Field]:
    """Views with boxes, views of circles, marked tissue, and the `swept` squares with verdicts."""
    path = work / f"pknet-fields-{CURRENT_FEATURES.version}.pickle"
    describer, things = _Describer(), _boxes() | _circles(sources)
    if path.exists():
        kept: dict[str, Field] = pickle.loads(path.read_bytes())
    else:
        kept = {field.view: field for field in _marked_tissue(sources, work, describer)}
    if missing := [view for view in things if view not in kept]:
        for view in missing:
            kept[view] = describer.square(sources, view, copies=2)
        with replacing(path) as file:
            pickle.dump(kept, file)
    seen: dict[str, int] = defaultdict(lambda: ~_NEOPLASTIC)
    for field in kept.values():  # A case has a neoplasm only if some mark says so.
        marked = [it for it in np.unique(field.labels).tolist() if it and not it & ~_NEOPLASTIC]
        seen[field.case] |= int(np.bitwise_or.reduce([0, *marked]))
    hits = defaultdict(list)
    for hit in read_hits():
        hits[hit.view].append(hit)
    fields = [replace(field, things=things.get(view, ())) for view, field in kept.items()]
    fields += [replace(field, hits=(*hits[field.view],)) for field in swept if field.view in hits]
    return [
        replace(field, labels=field.labels & seen[field.case])
        for field in fields
        if field.case not in _NOT_H_AND_E
    ]


def circle_fields(sources: Sources) -> list[Field]:
    """The views of the circles alone, in their own stain, for scoring."""
    describer = _Describer()
    return [
        replace(describer.square(sources, view, copies=0), things=things)
        for view, things in _circles(sources).items()
    ]


def read_swept_fields(sources: Sources, work: Path) -> list[Field]:
    """Squares from all over each training case. Unlike the labelled views, nobody chose them."""
    path = work / f"pknet-swept-{CURRENT_FEATURES.version}.pickle"
    if not path.exists():
        describer = _Describer()
        cases = (case for case in sources.cases if case not in _NOT_H_AND_E)
        views = (view for case in cases for view in _grid_views(sources, case))
        with replacing(path) as file:
            pickle.dump([describer.square(sources, view, copies=1) for view in views], file)
    fields: list[Field] = pickle.loads(path.read_bytes())
    return fields


def _grid_views(sources: Sources, case: str) -> list[str]:
    """Random squares of a grid, on the slide's stained parts."""
    step = _SWEPT_UM / sources.pyramid(case).mpp
    points = (square_of(view)[1:3] for view in sources.random_views(case, 3 * _SWEPT, _SWEPT_UM))
    centres = (((x // step + 0.5) * step, (y // step + 0.5) * step) for x, y in points)
    return [*dict.fromkeys(f"{case}@{x:.0f},{y:.0f},{_SWEPT_UM}" for x, y in centres)][:_SWEPT]


def _boxes() -> dict[str, tuple[Thing, ...]]:
    views = {}
    for view, structures in read_structures(sorted(LABELS.glob("*.txt"))).items():
        scale = square_of(view)[3] / CELL_UM / VIEW_PX
        views[view] = tuple(
            Thing(
                each.name,
                subject_of(each.name),
                each.box and tuple(side * scale for side in each.box),
                tuple(each.expressions),
            )
            for each in structures
        )
    return views


def _circles(sources: Sources) -> dict[str, tuple[Thing, ...]]:
    views: dict[str, tuple[Thing, ...]] = {}
    for row in read_table(sources.data / "atlas/marks.csv"):
        if row["case"] in sources.cases and row["description"]:
            middle, radius = _MARK_VIEW_UM / 2 / CELL_UM, float(row["radius_um"]) / CELL_UM
            box = (middle - radius,) * 2 + (middle + radius,) * 2
            subject = subject_of(row["structure"], label_of(kind_of_circle(row)))
            thing = Thing(row["structure"], subject, box, (row["description"],), True, row["class"])
            views[f"{row['case']}@{row['x']},{row['y']},{_MARK_VIEW_UM}"] = (thing,)
    return views


def _marked_tissue(sources: Sources, work: Path, describer: "_Describer") -> Iterator[Field]:
    """They tell tumour from other epithelium, and show other laboratories' stains."""
    circles = atlas_circles(sources)  # They have wider views of their own.
    for number, field in enumerate(read_fields(sources, work)):
        if field.view in circles or (field.source == "kather2016" and number % 3):
            continue
        sides_um = np.array(field.labels.shape) * LABEL_PX * FIELD_MPP
        if sides_um.min() < _LEAST_UM or (field.labels & label_of("unreadable")).any():
            continue
        rows, columns = (sides_um / CELL_UM).round().astype(int).clip(LEAST_CELLS).tolist()
        size = columns * CELL_PX, rows * CELL_PX
        pixels = np.asarray(Image.fromarray(field.pixels).resize(size))
        halo = [(_HALO_CELLS * CELL_PX,) * 2] * 2 + [(0, 0)]
        seen = describer.field(field.slide, field.view, np.pad(pixels, halo, "symmetric"))
        marks = Image.fromarray(field.labels).resize((columns, rows), Image.Resampling.NEAREST)
        own: NDArray[np.int32] = np.asarray(marks)
        narrowed = np.where(own & seen.labels, own & seen.labels, own)
        yield replace(seen, labels=np.where(own, narrowed, seen.labels))


class _Describer:
    def __init__(self) -> None:
        self._extractor, self._rng = TissueExtractor(), np.random.default_rng(0)
        self._model = load_tissue_model(WEIGHTS / "default.safetensors")
        self._labels = np.array([label_of("|".join(it)) for it in DEFAULT_CLASSES.values()])
        self._labels[UNKNOWN_LABEL] = 0

    def square(self, sources: Sources, view: str, copies: int) -> Field:
        """A view of an atlas case, with so many restained copies."""
        case, x, y, side_um = square_of(view)
        wider = sources.picture(f"{case}@{x},{y},{side_um + 2 * HALO_UM}", TISSUE_MPP)
        return self.field(case, view, np.asarray(wider), copies)

    def field(self, case: str, view: str, pixels: Pixels, copies: int = 1) -> Field:
        """From pixels that reach `HALO_UM` beyond the view. The labels are the shipped map's."""
        [own] = self._extractor.features_batch([pixels])
        others = [self._restained(pixels, own.shape[:2], 1 + copy) for copy in range(copies)]
        inner = np.s_[..., _HALO_CELLS:-_HALO_CELLS, _HALO_CELLS:-_HALO_CELLS]
        labels = self._labels[self._model.classify(own)[0][inner]].astype(np.int32)
        return Field(case, view, np.stack([own, *others])[(*inner, slice(None))], labels)

    def _restained(self, pixels: Pixels, shape: tuple[int, ...], turns: int) -> Features:
        """The features of a turned copy in another stain and at another scale, on the same grid."""
        scale = np.exp(self._rng.uniform(*np.log(_SCALES)))
        rows, columns = (round(side * scale) for side in shape)
        scaled = np.asarray(Image.fromarray(pixels).resize((columns * CELL_PX, rows * CELL_PX)))
        density = augmentation.densities(np.rot90(scaled, turns))
        darkness = float(np.percentile(density[::9, ::9].mean(axis=2), 95))
        stain = augmentation.restaining(darkness, self._rng)
        restained = augmentation.photographed(density @ stain, self._rng)
        features = np.rot90(self._extractor.features_batch([restained])[0], -turns)
        down, across = (
            ((np.arange(side) + 0.5) * own / side).astype(int)
            for side, own in zip(shape, (rows, columns), strict=True)
        )
        return np.asarray(features.take(down, 0).take(across, 1))
