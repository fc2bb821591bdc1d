"""From a published model's patches to a class in each 8 µm cell.

In a patch of tumour with more Unknown than epithelium, the Unknown becomes `Tumor: Coarse`. In one
with almost none of either, all its tissue does but necrosis, fat and blood. The thresholds were
chosen, not fitted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
import scipy
import shapely
from numpy.typing import NDArray

from pathrag.tissue import FIRST_CLASS_LABEL, GLASS_LABEL, UNKNOWN_LABEL
from plugin_server.core.area import Area
from plugin_server.core.classes import Role
from plugin_server.core.geometry import BoxPx
from plugin_server.core.lazy import cached_property
from plugin_server.index.layer import CELLS
from plugin_server.index.patches import Block, PatchLayer, Probabilities
from plugin_server.index.snapshots import Arrays
from plugin_server.models.cards import Card
from plugin_server.models.published.outlined import COARSE, GROWTHS, TUMOUR, subtypes
from plugin_server.models.tissue import PublishedMapper
from plugin_server.slides.tiles import Tile
from plugin_server.study.layers import AreaLayers

_LEAST_OUTLINE_SHARE, _LEAST_OUTLINE_CELLS = 0.05, 32
"""Epithelium outlines a patch's tumour if it has this share of the tissue, or one gland's area."""
_NEVER_TUMOUR = Role.IGNORE, Role.NECROSIS, Role.FAT, Role.BLOOD
Cells = NDArray[np.uint8]


@dataclass
class Patches:
    """The patches of a published model that decide an area."""

    layer: PatchLayer
    area: AreaLayers
    neighbours: int = 0
    """How many patches beyond those on the area's tiles have a say."""

    @cached_property
    def blocks(self) -> list[Block]:
        cores = map(self.area.grid.core, self.area.tiles)
        return [self.layer.patches.touching(core, self.neighbours) for core in cores]

    def surroundings(self) -> AreaLayers:
        """The area, widened to hold its patches whole, so that no result depends on its edge."""
        area = self.area
        if area.is_whole_slide:
            return area
        boxes = [shapely.box(*self.layer.patches.box(block).corners) for block in self.blocks]
        wider = Area.of(area.slide.box, None, shapely.union_all(boxes))
        return AreaLayers(area.use, area.slide, wider)

    def read(self) -> Iterator[tuple[Block, Probabilities]]:
        """Blocks of patches, each with its (rows, columns, cells, cells, classes) probabilities."""
        grid = self.layer.patches
        for tile, values in self.area.use.stream(self.layer, grid.owners(self.blocks)):
            rows, columns = grid.owned_by(tile)
            yield (rows, columns), values[: len(rows), : len(columns)].astype(np.float32)


def patches_of(mapper: PublishedMapper, area: AreaLayers) -> Patches:
    layer = PatchLayer(area.use.index.ground, area.slide, mapper.model)
    return Patches(layer, area, int(mapper.model.outlined))


def classify_patches(
    mapper: PublishedMapper, patches: Patches, wider: AreaLayers, default_map: Arrays
) -> tuple[Cells, Cells]:
    """The labels and scores of the patches' area, given the default map of its `surroundings`."""
    frame = _Frame(patches, wider)
    classify = _Outlining if mapper.model.outlined else _OwnClasses
    labels, scores = classify(mapper, frame, default_map["labels"], default_map["scores"]).cells()
    area, tile_side = patches.area, np.ones((CELLS, CELLS), bool)
    window = tuple(
        slice((own.start - wide.start) * CELLS, (own.stop - wide.start) * CELLS)
        for own, wide in zip(area.span, wider.span, strict=True)
    )
    asked = np.zeros([len(each) for each in area.span], bool)
    asked[tuple((np.array(area.tiles) - [each.start for each in area.span]).T)] = True
    inside = np.kron(asked, tile_side)
    return labels[window] * inside, scores[window] * inside


class _Frame:
    """Where the cells of a map lie among the patches that cover it."""

    def __init__(self, patches: Patches, area: AreaLayers) -> None:
        grid, (rows, columns) = patches.layer.patches, area.span
        first = area.grid.core(Tile(rows[0], columns[0]))
        whole = BoxPx(first.x, first.y, len(columns) * first.width, len(rows) * first.height)
        self.patches, self.block, self.job = patches, grid.touching(whole), area.use.job
        corner = grid.box(self.block)
        self.y, self.x = (
            (start + (np.arange(len(tiles) * CELLS) + 0.5) * side / CELLS) / patch
            for start, tiles, side, patch in (
                (whole.y - corner.y, rows, first.height, grid.height),
                (whole.x - corner.x, columns, first.width, grid.width),
            )
        )
        """The centres of the map's rows and columns, in patches from the block's corner."""
        self.shape = int(self.y[-1]) + 1, int(self.x[-1]) + 1

    def read(self) -> Iterator[tuple[tuple[slice, slice], Probabilities]]:
        """Probabilities, each with its place among the `shape` patches."""
        for block, values in self.patches.read():
            (top, rows), (left, columns) = (
                (own.start - whole.start, len(own))
                for own, whole in zip(block, self.block, strict=True)
            )
            kept = values[max(-top, 0) : self.shape[0] - top, max(-left, 0) : self.shape[1] - left]
            if kept.size:
                yield np.s_[max(top, 0) : top + rows, max(left, 0) : left + columns], kept


@dataclass
class _OwnClasses:
    """The model's own classes, wherever the default map has tissue."""

    mapper: PublishedMapper
    frame: _Frame
    labels: Cells
    scores: Cells

    def cells(self) -> tuple[Cells, Cells]:
        model, frame, side = self.mapper.model, self.frame, self.mapper.model.network.cells
        labels = np.full((*frame.shape, side, side), UNKNOWN_LABEL, np.uint8)
        scores = np.zeros_like(labels)
        for place, probabilities in frame.read():
            best = np.nan_to_num(probabilities.max(axis=-1))
            found = probabilities.argmax(axis=-1) + FIRST_CLASS_LABEL
            labels[place] = np.where(best >= model.least_probability, found, UNKNOWN_LABEL)
            scores[place] = best.clip(0, 1) * 255 + 0.5
        (rows, inner_rows), (columns, inner_columns) = (
            np.divmod((at * side).astype(np.intp), side) for at in (frame.y[:, None], frame.x)
        )
        cells = rows, columns, inner_rows, inner_columns
        artefact = np.isin(self.labels, _labels_of(self.mapper.outlines.card, [Role.IGNORE]))
        tissue = (self.labels != GLASS_LABEL) & ~artefact
        return labels[cells] * tissue, scores[cells] * tissue


class _Outlining:
    """The default map, with each cell of epithelium told apart by the patches at and around it.

    A cell gets a class only if its own patch and the blend of the nearest four are both sure of it.
    In the blend a patch counts by its epithelium. So the tip of a tumour that reaches into a patch
    of stroma is not called benign, and that patch casts no doubt on the rest of the tumour.
    """

    def __init__(self, mapper: PublishedMapper, frame: _Frame, labels: Cells, scores: Cells):
        own, default = mapper.model.card, mapper.outlines.card
        self._frame, self._labels, self._scores = frame, labels, scores
        self._least = mapper.model.least_probability
        self._epithelial = _labels_of(default, [Role.EPITHELIUM])
        self._never_tumour = [GLASS_LABEL, *_labels_of(default, _NEVER_TUMOUR)]
        label_of = {name: at for at, name in enumerate(mapper.classes, FIRST_CLASS_LABEL)}
        kept = [label_of.get(name, UNKNOWN_LABEL) for name in default.names]
        self._relabelled = np.array([GLASS_LABEL, UNKNOWN_LABEL, *kept], np.uint8)
        self._coarse = label_of[COARSE.name]

        tumours = own.with_role(Role.TUMOUR)
        verdicts = [
            (label_of[TUMOUR.name], tumours),
            (self._relabelled[self._epithelial[0]], set(own.names) - set(tumours)),
            *(
                (label_of[it.name], own.with_role(it.role))
                for it in GROWTHS[1:]
                if it.role and it.name in label_of
            ),
            *((label_of[it.name], [name]) for name, it in subtypes(own).items()),
        ]
        """Each label with the model's classes that speak for it. A later one is more specific."""
        self._verdicts = [label for label, _ in verdicts]
        sums = np.array([[name in names for _, names in verdicts] for name in own.names], "float32")
        self._support = np.zeros((*frame.shape, len(verdicts)), np.float32)
        for place, probabilities in frame.read():
            self._support[place] = np.nan_to_num(probabilities[:, :, 0, 0]) @ sums

    def cells(self) -> tuple[Cells, Cells]:
        frame, columns = self._frame, self._frame.x.astype(np.intp)
        starts = np.searchsorted(frame.y, np.arange(frame.shape[0] + 1))
        bands = list(starmap(slice, pairwise(starts)))
        counts = np.array([self._counts(self._labels[band], columns) for band in bands])
        epithelium, unknown, tissue = counts.swapaxes(0, 1)
        weights = epithelium * self._support.any(axis=2)
        weighted = self._support * weights[..., None]

        least = np.minimum(_LEAST_OUTLINE_SHARE * tissue, _LEAST_OUTLINE_CELLS)
        is_tumour = self._support[..., 0] >= self._least
        all_coarse = is_tumour & (epithelium + unknown < least)
        unknown_coarse = is_tumour & (unknown > epithelium)

        labels, scores = self._relabelled[self._labels], self._scores.copy()
        for row, band in enumerate(bands):
            frame.job.check()
            default = self._labels[band]
            y, x = np.nonzero(np.isin(default, self._epithelial))
            at = frame.y[band][y] - 0.5, frame.x[x] - 0.5
            planes = [weights, *np.moveaxis(weighted, 2, 0)]
            total, *blends = (
                scipy.ndimage.map_coordinates(it, at, float, 1, "nearest") for it in planes
            )
            support = np.minimum(self._support[row, columns[x]].T, blends / np.maximum(total, 1e-9))
            found, confidence = np.full(len(x), UNKNOWN_LABEL), np.zeros(len(x))
            for label, probability in zip(self._verdicts, support, strict=True):
                sure = probability >= self._least
                found[sure], confidence[sure] = label, probability[sure]
            labels[band][y, x] = found
            scores[band][y, x] = np.minimum(scores[band][y, x], confidence * 255 + 0.5)

            coarse = all_coarse[row, columns] & ~np.isin(default, self._never_tumour)
            coarse |= unknown_coarse[row, columns] & (default == UNKNOWN_LABEL)
            labels[band][coarse] = self._coarse
            of_patches = (self._support[row, columns, 0] * 255 + 0.5).astype(np.uint8)
            np.copyto(scores[band], of_patches, where=coarse)
        return labels, scores

    def _counts(self, band: Cells, columns: NDArray[np.intp]) -> list[NDArray[np.number]]:
        """The cells of epithelium, of Unknown and of all tissue, in each patch of a row."""
        masks = np.isin(band, self._epithelial), band == UNKNOWN_LABEL, band != GLASS_LABEL
        return [np.bincount(columns, it.sum(axis=0), self._frame.shape[1]) for it in masks]


def _labels_of(card: Card, roles: Sequence[Role]) -> list[int]:
    return [at for at, each in enumerate(card.classes, FIRST_CLASS_LABEL) if each.role in roles]
