"""One request's slide and area, and what the index knows of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.stain import Stain
from pathrag.tissue import CURRENT_FEATURES
from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import Scope
from plugin_server.core.area import Area, DrawnRegion
from plugin_server.core.geometry import Points
from plugin_server.core.jobs import Job
from plugin_server.core.lazy import cached_property
from plugin_server.core.notes import Code
from plugin_server.core.raster import CellMap
from plugin_server.core.settings import Settings
from plugin_server.errors import MissingPixelsError, UnsuitableSlideError
from plugin_server.index.encoder import EncoderLayer
from plugin_server.index.ground import GroundLayer
from plugin_server.index.layer import Layer
from plugin_server.index.nuclei import NucleiLayer
from plugin_server.index.quality import QualityLayer
from plugin_server.index.snapshots import Arrays, Snapshot
from plugin_server.index.tissue import TissueLayer
from plugin_server.models.cards import Card
from plugin_server.models.cells import TaughtCells, cell_card, cell_model_of
from plugin_server.models.encoders.catalogue import Encoder
from plugin_server.models.immunostain import Immunostain, immunostain_of
from plugin_server.models.nuclei_choice import nuclei_model_of
from plugin_server.models.registry import (
    plain_tissue_model,
    shipped_tissue_model,
    tissue_model_of,
)
from plugin_server.models.tissue import TissueMapper
from plugin_server.query.vocabulary import Vocabulary
from plugin_server.slides.ground import Ground
from plugin_server.slides.slide import Slide
from plugin_server.study import cell_types, mapping, quality_checks
from plugin_server.study.dab_maps import stained_shares
from plugin_server.study.immunostain import GradedNuclei, checked_vectors, note_grading
from plugin_server.study.layers import AreaLayers, IndexUse, OnTile, Order
from plugin_server.study.notes import Notes
from plugin_server.study.nuclei_sources import DetectedNuclei, GivenNuclei, NucleiSource
from plugin_server.study.own_nuclei import placed_nuclei
from plugin_server.study.pixel_size import check_pixel_size
from plugin_server.study.suitability import check_he, check_scale, stain_of
from plugin_server.study.tissue_map import TissueMap
from plugin_server.workers.pool import WorkerPool

_NOTABLE_INK_MM2 = _NOTABLE_ARTEFACT_SHARE = 0.05
_WORTH_KEEPING_TILES = 32
"""A map of this many tiles is quicker to read from a snapshot than to make."""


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
    tumour_px: shapely.Geometry | None = None
    """The regions that the user has classed as tumour, anywhere on the slide."""
    lines: tuple[DrawnRegion, ...] = ()
    """The lines that the user has drawn."""
    _maps: dict[str, TissueMap] = field(default_factory=dict, init=False)
    _prepared: set[Path] = field(default_factory=set, init=False)

    def within(self, area: Area) -> Self:
        """A study of another area of the slide, with notes of its own."""
        if self.slide.held_px and not self.slide.held_px.covers(area.outline_px):
            raise MissingPixelsError(
                "The result depends on tissue beyond what was uploaded. Upload a larger area, or "
                "the same with a larger context_um."
            )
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

    @cached_property
    def tissue_layer(self) -> TissueLayer:
        return self.index_use.index.tissue(CURRENT_FEATURES)

    @cached_property
    def nuclei_layer(self) -> NucleiLayer:
        taught, trusted = self.cell_model, self.job.trusted
        model = taught.nuclei if taught else nuclei_model_of(self.scope, self.settings, trusted)
        if self.immunostain:
            self.require_stain()
        return self.index_use.index.nuclei(model)

    def encoder_layer(self, encoder: Encoder, dimensions: int | None = None) -> EncoderLayer:
        self.require_he()  # before the encoder is downloaded
        return self.layers.of_encoder(encoder, dimensions)

    @cached_property
    def stain(self) -> Stain:
        return stain_of(self.slide, self.layers, self.job)

    @cached_property
    def immunostain(self) -> Immunostain | None:
        """None unless the request names a marker."""
        return immunostain_of(self.scope)

    def require_he(self) -> None:
        """Raise unless models of H&E mean something on this slide."""
        if self.immunostain:
            raise UnsuitableSlideError(
                "That takes a model of H&E, which cannot read an immunostain.",
                remedy='Ask in words, such as "positive cells", or teach a model with {marker}.',
            )
        self.require_stain()

    def require_stain(self) -> None:
        """Raise unless the slide is H&E or, with a marker, haematoxylin and DAB."""
        check_scale(self.slide, self.notes)
        if not (stain := self.immunostain):
            check_he(self.slide, self.stain, self.scope.assume_he, self.notes)
            return
        index = self.index_use.index
        if not index.staining:
            index.staining = checked_vectors(self.layers, self.stain, stain), stain.location
        if not self.own_nuclei:
            note_grading(self.notes, stain, index.staining[0])

    def prepare(
        self, *layers: Layer[Any], on_tile: OnTile | None = None, order: Order = list
    ) -> None:
        """Check the slide, fill `layers` over the area, and note what could not be seen there."""
        check_scale(self.slide, self.notes)
        folders = {layer.array.folder for layer in (self.ground_layer, *layers)}
        if folders <= self._prepared:
            return
        layers = self.ground_layer, self.quality_layer, *layers
        self.require_stain()
        self.layers.fill(*layers, on_tile=on_tile, order=order)
        self._note_what_was_not_seen()
        quality_checks.note_quality(self.layers, self.quality_verdicts, self.notes)
        if nuclei := next((layer for layer in layers if isinstance(layer, NucleiLayer)), None):
            check_pixel_size(self.layers, self.quality_verdicts, nuclei, self.scope, self.notes)
        self._prepared |= folders

    @cached_property
    def quality_verdicts(self) -> Arrays:
        """What `study.quality` makes its notes, shares and outlines from."""
        key = quality_checks.REVISION, self.quality_layer.name
        return self.kept("quality", key, partial(quality_checks.judge_cells, self.layers))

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
        """How much of the area is tissue rather than glass, ink or artefact, by the tissue map."""
        self.require_stain()
        return sum(self.tissue_map.of_tissue(self._class_mm2).values())

    @property
    def nuclei_source(self) -> NucleiSource:
        # A source refers to its study. Kept here, it would keep the study's maps from being freed.
        if self.own_nuclei:
            return GivenNuclei(self.layers, self.given_nuclei)
        return self.detected_nuclei

    @property
    def detected_nuclei(self) -> DetectedNuclei:
        """The source of the detector's nuclei, for a request that gives none of its own."""
        kind: Callable[..., DetectedNuclei] = DetectedNuclei
        if self.immunostain:
            kind = partial(GradedNuclei, thresholds=self.immunostain.thresholds)
        return kind(
            self.layers,
            self.nuclei_layer,
            self.cell_card,
            [self.default_tissue_model, self.tissue_model],
            lambda: self.backed_map,
            lambda: quality_checks.fault_map(self.layers, self.quality_verdicts),
            self.cell_model,
            # An immunostain's densities are read against its own glass.
            lambda: (
                0 if self.immunostain else quality_checks.darkness_of_tint(self.quality_verdicts)
            ),
        )

    def stained_shares(self, pigment: bool) -> NDArray[np.float32]:
        """The share of each cell of an immunostain's map whose DAB, or else pigment, reaches 1+."""
        assert self.immunostain
        self.prepare(*self.layers_of(self.default_tissue_model))
        return stained_shares(self.layers, self.immunostain.thresholds[0], pigment)

    @cached_property
    def backed_map(self) -> TissueMap:
        """`tissue_map`, with the default map's classes wherever it says Unknown."""
        return cell_types.backed_by(self.tissue_map, self.map_by(self.default_tissue_model))

    @cached_property
    def debris_um(self) -> Points:
        """The centres of the area's nuclei that are flagged as debris, and so are not counted."""
        source = self.detected_nuclei
        self.prepare(*source.layers())
        xy_um = self.kept("debris", source.key, lambda: {"xy": source.debris_um()})["xy"]
        return xy_um[self.area.holds(self.slide.pixel_size.points_px(xy_um))]

    @cached_property
    def given_nuclei(self) -> Nuclei:
        """The user's own, on all of the slide."""
        assert self.own_nuclei
        return placed_nuclei(self.own_nuclei, self.slide, self.notes)

    def prepare_nuclei(self, on_tile: OnTile | None = None, order: Order = list) -> None:
        """`prepare` the layers that the nuclei come from."""
        check_scale(self.slide, self.notes)  # before the index is opened for a mistaken scale
        self.prepare(*self.nuclei_source.layers(), on_tile=on_tile, order=order)
        if not self.own_nuclei:
            self._note_what_is_not_counted()

    def nuclei_of_tiles(self) -> Nuclei:
        """The nuclei of all the tiles that the area touches, so some lie outside it."""
        return self._nuclei_of_tiles

    @cached_property
    def nuclei(self) -> Nuclei:
        """The nuclei whose centres are in the area, in µm from QuPath's origin."""
        nuclei = self.nuclei_of_tiles()
        inside = self.area.holds(self.slide.pixel_size.points_px(nuclei.xy_um))
        return nuclei if inside.all() else nuclei[inside]

    @cached_property
    def tissue_model(self) -> TissueMapper:
        """The model that the request names. Loading it reads no pixels."""
        return tissue_model_of(self.scope, self.settings, self.job.trusted)

    @property
    def tissue_card(self) -> Card:
        """The card of `tissue_model`."""
        return self.tissue_model.card

    @cached_property
    def cell_model(self) -> TaughtCells | None:
        """The taught model of cell types that the request names."""
        return cell_model_of(self.scope, self.own_nuclei, self.settings, self.job.trusted)

    @cached_property
    def cell_card(self) -> Card:
        """The card of the nuclei's classes, in the order of `Nuclei.class_names`."""
        own, taught = self.own_nuclei, self.cell_model
        return cell_card(self.scope, own, taught, self.settings, self.job.trusted)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The words that a query on this study may use."""
        return Vocabulary.of(
            self.tissue_card, self.cell_card, self.scope.assume_tumour, bool(self.tumour_px)
        )

    @cached_property
    def default_tissue_model(self) -> TissueMapper:
        return plain_tissue_model() if self.immunostain else shipped_tissue_model()

    @property
    def tissue_map(self) -> TissueMap:
        """The classes of `tissue_model`, over the tiles that the area touches."""
        return self.map_by(self.tissue_model)

    def layers_of(self, model: TissueMapper) -> list[Layer[Any]]:
        """The layers that a tissue model reads."""
        self.require_stain()  # before an encoder is downloaded
        return mapping.layers_read_by(model, self.layers)

    def map_by(self, model: TissueMapper) -> TissueMap:
        """The classes of any tissue model, over the tiles that the area touches."""
        if model.version not in self._maps:
            self.prepare(*(layers := self.layers_of(model)))
            key = mapping.REVISION, model.version, [layer.name for layer in layers]
            arrays = self.kept(
                "tissue",
                key,
                lambda: mapping.classify_area(model, self.layers, self.ground_map.labels),
            )
            frame = *self.layers.map_frame(), self.slide.pixel_size
            made = TissueMap(arrays["labels"], *frame, arrays["scores"], model.card)
            self._maps[model.version] = made
        return self._maps[model.version]

    def snapshot(self, kind: str, *key: object) -> Snapshot | None:
        """Where to keep what follows from the area's tiles and `key`, unless they are few."""
        layers = self.layers
        few = len(layers.tiles) < _WORTH_KEEPING_TILES
        if few or self.slide.damaged or not self.keeps_snapshots:
            return None
        return Snapshot(layers.folder, kind, [key, self.ground_layer.name, layers.tiles])

    def kept(self, kind: str, key: object, make: Callable[[], Arrays]) -> Arrays:
        """The arrays of a `snapshot`, made and written if it has none. Do not edit them."""
        snapshot = self.snapshot(kind, key)
        arrays = snapshot.read() if snapshot else None
        if arrays is None:
            arrays = make()
            if snapshot and not self.slide.damaged:
                snapshot.write(arrays)
        return arrays

    @cached_property
    def _class_mm2(self) -> dict[str, float]:
        return self.tissue_map.areas_mm2(self.area)

    @cached_property
    def _nuclei_of_tiles(self) -> Nuclei:
        self.prepare_nuclei()
        return self.nuclei_source.of_tiles(self.layers.tiles)

    @cached_property
    def _ground_mm2(self) -> list[float]:
        return list(self.ground_map.label_areas_mm2(self.area, len(Ground)).tolist())

    def _note_what_is_not_counted(self) -> None:
        if count := len(self.debris_um):
            text = (
                f"Debris, not counted as cells: {count:,} of the detections, in what the tissue "
                "map calls necrosis or artefact. If that tissue is alive, teach the map so."
            )
            self.notes.add(text, Code.DEBRIS, count=count)
        mm2 = sum(self._class_mm2[name] for name in self.tissue_map.artefact_classes)
        if mm2 > _NOTABLE_ARTEFACT_SHARE * self.tissue_mm2:
            text = (
                f"The tissue map calls {mm2:.2g} mm² artefact, such as folds or ink. That is not "
                "counted as tissue."
            )
            self.notes.add(text, Code.ARTEFACT, area_mm2=mm2)

    def _note_what_was_not_seen(self) -> None:
        """Without these notes, "nothing found" could mean that there was nothing to look at."""
        hidden = self._ground_mm2[Ground.ARTEFACT]
        whole = self.slide.pixel_size.box_um(self.area.box)
        if hidden >= min(_NOTABLE_INK_MM2, whole.width * whole.height / 1e8):
            text = f"{hidden:.2g} mm² is under ink or a dark border, and was not searched."
            self.notes.add(text, Code.INK, area_mm2=hidden)
        if not self._ground_mm2[Ground.TISSUE]:
            self.notes.add("There is no tissue in the searched area.", Code.NO_TISSUE)
