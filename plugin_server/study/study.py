"""One request's slide and area, and what the index knows of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely

from pathrag.nuclei import Nuclei
from pathrag.stain import Stain
from pathrag.tissue import FIRST_CLASS_LABEL, GLASS_LABEL, SHIPPED_MODELS
from pathrag.tissue.stray_fat import without_stray_fat
from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import Scope
from plugin_server.core.area import Area
from plugin_server.core.jobs import Job
from plugin_server.core.lazy import cached_property
from plugin_server.core.raster import CellMap
from plugin_server.core.settings import Settings
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import CELLS, Layer
from plugin_server.index.nuclei import NucleiLayer
from plugin_server.index.quality import QualityLayer
from plugin_server.index.snapshots import Arrays, Snapshot
from plugin_server.index.tissue import TissueLayer
from plugin_server.models.nuclei import FIRST_MODEL, open_nuclei_model
from plugin_server.slides.ground import Ground
from plugin_server.slides.slide import Slide
from plugin_server.study.layers import AreaLayers, IndexUse, OnTile, Order
from plugin_server.study.notes import Notes
from plugin_server.study.nuclei_sources import DetectedNuclei, GivenNuclei, NucleiSource
from plugin_server.study.quality import judge_cells, note_quality
from plugin_server.study.suitability import check_he, check_scale, stain_of
from plugin_server.study.tissue_map import TissueMap
from plugin_server.study.tissue_models import TissueMapper, open_tissue_model
from plugin_server.workers.pool import WorkerPool

_NOTABLE_INK_MM2 = 0.05
_WORTH_KEEPING_TILES = 32
"""A map of this many tiles is quicker to read from a snapshot than to make."""
_ROWS_AT_ONCE = 4
_MAP_REVISION = 2
"""Raise this when `_classified` changes, so that kept maps are not used."""


@dataclass
class Study:
    """Lives for one request. Each property does its work when it is first read."""

    slide: Slide
    area: Area
    scope: Scope
    settings: Settings
    pool: WorkerPool
    job: Job
    index_use: IndexUse
    notes: Notes
    own_nuclei: OwnNuclei | None = None
    keeps_snapshots: bool = True
    """False for a passing look at a part, whose snapshots would crowd out those worth keeping."""
    _maps: dict[str, TissueMap] = field(default_factory=dict, init=False)
    _prepared: set[Path] = field(default_factory=set, init=False)

    def within(self, area: Area) -> Self:
        """A study of another area of the slide, with notes of its own."""
        return replace(self, area=area, notes=replace(self.notes.copy(), area=area))

    def around(self, margin_um: float) -> Self:
        """A study of this area and all of the slide that lies within `margin_um` of it."""
        size, outline = self.slide.pixel_size, self.area.outline_px
        if outline.covers(shapely.box(*self.slide.box.corners)):
            return self
        margin_px = margin_um / min(size.x_um, size.y_um)
        parts = shapely.get_parts(outline)
        bounds = shapely.bounds(parts)
        # A small part, such as a TMA core, widens to a rectangle, since those join far quicker.
        wider = shapely.box(*(bounds + margin_px * np.array([-1, -1, 1, 1])).T)
        large = (bounds[:, 2:] - bounds[:, :2]).max(axis=1) > 3 * margin_px
        simpler = shapely.simplify(parts[large], margin_px / 20)
        wider[large] = shapely.buffer(simpler, 1.1 * margin_px, quad_segs=4)
        return self.within(Area.of(self.slide.box, None, shapely.union_all(wider)))

    @cached_property
    def layers(self) -> AreaLayers:
        return AreaLayers(self.index_use, self.slide, self.area)

    @property
    def ground_layer(self) -> GroundLayer:
        return self.index_use.index.ground

    @property
    def quality_layer(self) -> QualityLayer:
        return self.index_use.index.quality

    @property
    def tissue_layer(self) -> TissueLayer:
        return self.index_use.index.tissue

    @cached_property
    def nuclei_layer(self) -> NucleiLayer:
        return self.index_use.index.nuclei(open_nuclei_model(self.scope.nuclei_model))

    @cached_property
    def stain(self) -> Stain:
        return stain_of(self.slide, self.layers, self.job)

    def require_he(self) -> None:
        """Raise unless H&E cell types mean something on this slide."""
        check_scale(self.slide, self.notes)
        check_he(self.slide, self.stain, self.scope.assume_he, self.notes)

    def prepare(
        self, *layers: Layer[Any], on_tile: OnTile | None = None, order: Order = list
    ) -> None:
        """Check the slide, fill `layers` over the area, and note what could not be seen there."""
        check_scale(self.slide, self.notes)
        folders = {layer.array.folder for layer in (self.ground_layer, *layers)}
        if folders <= self._prepared:
            return
        self.require_he()
        self.layers.fill(
            self.ground_layer, self.quality_layer, *layers, on_tile=on_tile, order=order
        )
        self._note_what_was_not_seen()
        self._prepared |= folders
        note_quality(self, with_nuclei=any(isinstance(layer, NucleiLayer) for layer in layers))

    @cached_property
    def quality_verdicts(self) -> Arrays:
        """What `study.quality` makes its notes, shares and outlines from."""
        return judge_cells(self)

    @cached_property
    def ground_map(self) -> CellMap:
        """The `Ground` of each cell of the area's tiles."""
        self.layers.fill(self.ground_layer)
        arrays = self.kept(
            "ground", [], lambda: {"labels": self.layers.stitched(self.ground_layer)}
        )
        return CellMap(arrays["labels"], *self.layers.map_frame(), self.slide.pixel_size)

    @cached_property
    def tissue_mm2(self) -> float:
        """How much of the area is tissue rather than glass or ink, by the tissue map.

        With the nuclei of slidequery 0.1 and no tissue model named, colour decides, as then.
        """
        self.require_he()
        if self.nuclei_layer.model.name == FIRST_MODEL and not self.scope.tissue_model:
            return self._ground_mm2[Ground.TISSUE]
        return sum(self.tissue_map.areas_mm2(self.area).values())

    @property
    def nuclei_source(self) -> NucleiSource:
        # A source refers to its study. Kept here, it would keep the study's maps from being freed.
        return self._given_nuclei or DetectedNuclei(self)

    @cached_property
    def _given_nuclei(self) -> GivenNuclei | None:
        return GivenNuclei(self, self.own_nuclei) if self.own_nuclei else None

    def prepare_nuclei(self, on_tile: OnTile | None = None, order: Order = list) -> None:
        """`prepare` the layers that the nuclei come from."""
        check_scale(self.slide, self.notes)  # before the index is opened for a mistaken scale
        self.prepare(*self.nuclei_source.layers(), on_tile=on_tile, order=order)
        for caveat in self._nuclei_caveats:
            self.notes.add(caveat)

    def nuclei_of_tiles(self) -> Nuclei:
        """The nuclei of all the tiles that the area touches, so some lie outside it."""
        return self._nuclei_of_tiles

    @cached_property
    def nuclei(self) -> Nuclei:
        """The nuclei whose centres are in the area, in µm from QuPath's origin."""
        nuclei = self.nuclei_of_tiles()
        return nuclei[self.area.holds(self.slide.pixel_size.points_px(nuclei.xy_um))]

    @cached_property
    def tissue_model(self) -> TissueMapper:
        """The model that the request names. Loading it reads no pixels."""
        return open_tissue_model(self.scope.tissue_model, self.settings, self.job.trusted)

    @cached_property
    def default_tissue_model(self) -> TissueMapper:
        return open_tissue_model("", self.settings, self.job.trusted)

    @property
    def tissue_map(self) -> TissueMap:
        """The classes of `tissue_model`, over the tiles that the area touches."""
        return self.map_by(self.tissue_model)

    def map_by(self, model: TissueMapper) -> TissueMap:
        """The classes of any tissue model, over the tiles that the area touches."""
        if model.version not in self._maps:
            check_scale(self.slide, self.notes)
            self.prepare(*model.layers(self))
            key = (
                _MAP_REVISION,
                model.version,
                [layer.array.folder.name for layer in model.layers(self)],
            )
            arrays = self.kept("tissue", key, partial(self._classified, model))
            frame = *self.layers.map_frame(), self.slide.pixel_size
            made = TissueMap(arrays["labels"], *frame, arrays["scores"], model.classes)
            self._maps[model.version] = made
        return self._maps[model.version]

    def snapshot(self, kind: str, *key: object) -> Snapshot | None:
        """Where to keep what follows from the area's tiles and `key`, unless they are few."""
        layers = self.layers
        few = len(layers.tiles) < _WORTH_KEEPING_TILES
        if few or self.slide.damaged or not self.keeps_snapshots:
            return None
        return Snapshot(
            layers.folder, kind, [key, self.ground_layer.array.folder.name, layers.tiles]
        )

    def kept(self, kind: str, key: object, make: Callable[[], Arrays]) -> Arrays:
        """The arrays of a `snapshot`, made and written if it has none. Do not edit them."""
        snapshot = self.snapshot(kind, key)
        arrays = snapshot.read() if snapshot else None
        if arrays is None:
            arrays = make()
            if snapshot and not self.slide.damaged:
                snapshot.write(arrays)
        return arrays

    def _classified(self, model: TissueMapper) -> dict[str, Any]:
        from pathrag.tissue.outlines import without_specks

        ground, span = self.ground_map.labels, self.layers.span[0]
        labels, scores = np.zeros((2, *ground.shape), np.uint8)
        for at in range(0, len(span), _ROWS_AT_ONCE):
            self.job.check()
            rows = slice(at * CELLS, (at + _ROWS_AT_ONCE) * CELLS)
            labels[rows], sureness = model.classify(self, span[at : at + _ROWS_AT_ONCE])
            scores[rows] = sureness * 255 + 0.5
        labels[ground == Ground.ARTEFACT] = GLASS_LABEL
        if model.name in SHIPPED_MODELS:
            labels = without_stray_fat(labels, FIRST_CLASS_LABEL + model.classes.index("Fat"))
        labels = without_specks(labels)
        scores[labels == GLASS_LABEL] = 0
        return {"labels": labels, "scores": scores}

    @cached_property
    def _nuclei_caveats(self) -> list[str]:
        return self.nuclei_source.caveats()

    @cached_property
    def _nuclei_of_tiles(self) -> Nuclei:
        self.prepare_nuclei()
        return self.nuclei_source.of_tiles(self.layers.tiles)

    @cached_property
    def _ground_mm2(self) -> list[float]:
        return list(self.ground_map.label_areas_mm2(self.area, len(Ground)).tolist())

    def _note_what_was_not_seen(self) -> None:
        """Without these notes, "nothing found" could mean that there was nothing to look at."""
        hidden = self._ground_mm2[Ground.ARTEFACT]
        whole = self.slide.pixel_size.box_um(self.area.box)
        if hidden >= min(_NOTABLE_INK_MM2, whole.width * whole.height / 1e8):
            text = f"{hidden:.2g} mm² is under ink or a dark border, and was not searched."
            self.notes.add(text, "ink", area_mm2=hidden)
        if not self._ground_mm2[Ground.TISSUE]:
            self.notes.add("There is no tissue in the searched area.", "no tissue")
