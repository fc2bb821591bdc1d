"""The `pknet` grounder."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import shapely

from pknet.card import Card
from pknet.coverage import least_confidence_for
from pknet.knowledge import explain
from pknet.positions import Position, safe_flips
from pknet.prompt import restatement, unchecked_prompt
from pknet.result import Located
from plugin_server.api.find import FindRequest, Term
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.core.jobs import Progress
from plugin_server.core.notes import Code, Note
from plugin_server.core.settings import Settings
from plugin_server.models.language.catalogue import Models
from plugin_server.models.pknet import EncodedText, EncodeText
from plugin_server.operations.find.hits import Found, Hit
from plugin_server.operations.find.pknet import outlining
from plugin_server.operations.find.pknet.choice import Query, read_query, weights_for
from plugin_server.operations.find.pknet.evidence import IndexEvidence
from plugin_server.operations.find.pknet.merging import Sighting, agreements, merge, without_covered
from plugin_server.operations.find.pknet.region_network import match_cells
from plugin_server.operations.find.pknet.stitching import regions_of, stitch
from plugin_server.operations.find.pknet.structures import find_structures, unread_notes
from plugin_server.operations.find.pknet.sweep import sweep
from plugin_server.operations.find.pknet.targets import subject_roles
from plugin_server.operations.find.pknet.windows import Windows
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

_RELEASED_NOTE = (
    "The authors' weights give a box for any text, and were trained on what appears to be lung "
    "tumour. The score is how well shifted tiles agree, times the evidence in the box."
)
_POSITION_NOTE = (
    "If a word of the expression gives a position, PKNet read it within each tile. To name a "
    'part of the searched region, add one phrase such as "in the upper left".'
)
_UNASKED_NOTE = (
    "This cannot be measured, so PKNet looked for it. It was tested on the kind of structure. "
    "Other words of the description shift the scores, but do not rule a structure out."
)
_MISSES_NOTE = "PKNet gives only what it is sure of, and misses much. More may be there."
_Measured = Callable[[BoxPx], dict[str, float]]
_LEAST_SUPPORT = 0.05
_LEAST_INSIDE = 0.5


class PKNetGrounder:
    """Searches with the weights that the request names, the configured ones or the shipped."""

    revision = 6

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        card = self._card = weights_for(settings, request, trusted)
        self._query = read_query(card, request.expression)
        self._all_tiles, self._outline = request.all_tiles, request.shape == "outline"
        self._is_unasked = not (request.grounder or request.weights or settings.weights)
        self._least_confidence = (
            least_confidence_for(self._query.text, card.coverage, weak_too=not self._is_unasked)
            if card.coverage
            else 0
        )
        self.model = card.name
        self.has_learned_words = card.terms is not None or bool(
            card.coverage and not self._is_unasked
        )

    def search(self, study: Study) -> Found:
        card, query = self._card, self._query
        study.require_he()
        text, knowledge = _encoded(study, card, query)
        area, hits = _part(study.area, query.position), []
        if area:
            sightings, measured = self._sightings(study, text, area)
            for each in sightings:
                if placed := _placed(each, area, study.slide.pixel_size, measured):
                    shape, figures = placed
                    hits.append(Hit(shape, each.score, query.text, measurements=figures))
        notes = [*_notes(card, query), *(Note(each, Code.PKNET) for each in text.prompt.notes)]
        notes += [Note(outlining.NOTE, Code.SHAPE)] * (self._outline and not card.config.has_map)
        notes += unread_notes(study, area) if area and card.config.feature_width else []
        notes += [Note(_UNASKED_NOTE, Code.PKNET)] * self._is_unasked
        if self._least_confidence:
            notes.append(Note(_MISSES_NOTE, Code.MISCOUNTED))
        place = f", {query.position} of the searched region" if query.position else ""
        return Found(hits, [f'"{query.text}"{place}'], notes=notes, knowledge=knowledge)

    def _sightings(
        self, study: Study, text: EncodedText, area: Area
    ) -> tuple[list[Sighting], _Measured]:
        """What passes the threshold, and how to measure a box."""
        config, query, size = self._card.config, self._query, study.slide.pixel_size
        least = study.settings.pknet_threshold
        least = max(config.threshold if least is None else least, self._least_confidence)
        if config.feature_width:
            found = find_structures(study, self._card, text, area, least)
            return [
                it if self._outline else replace(it, outline_px=None) for it in found
            ], lambda _: {}
        if config.features:
            matches, evidence = match_cells(study, self._card, text), IndexEvidence(study)
            sightings = regions_of(matches, area, size, None, self._outline)
        else:
            evidence = IndexEvidence(study, subject_roles(config, query.text))
            sightings = self._swept(study, text, area, evidence)
        sightings = [sighting for sighting in sightings if sighting.score >= least]
        if config.has_map:  # One outline may lie within the bounds of another.
            return sightings if self._outline else without_covered(sightings), evidence.measured
        sightings = merge(sightings)
        if self._outline:
            named = outlining.classes_named(query.text, study.vocabulary)
            sightings = [outlining.outlined(each, study.tissue_map, named) for each in sightings]
        return sightings, evidence.measured

    def _swept(
        self, study: Study, text: EncodedText, area: Area, evidence: IndexEvidence
    ) -> list[Sighting]:
        """Show the pixels of the area to the network, at each of its magnifications."""
        config, slide = self._card.config, study.slide
        places = evidence.places(area, self._all_tiles)
        sightings: list[Sighting] = []
        for field_px in config.fields_px:
            windows = Windows.over(slide, config, field_px, study.settings.tile_mpp(config))
            found = sweep(study, self._card, text, windows, windows.showing(places))
            if not config.small_backbone:
                sightings += _boxes(windows, found, evidence)
            elif blended := stitch(windows, found):
                size = slide.pixel_size
                sightings += regions_of(blended, area, size, evidence.on_tissue, self._outline)
        return sightings


def _placed(
    sighting: Sighting, area: Area, size: PixelSize, measured: _Measured
) -> tuple[BoxPx | shapely.Geometry, dict[str, float]] | None:
    """A sighting's shape within the area, and its measurements. None if it lies outside."""
    if sighting.outline_px is None:
        box = _clipped(sighting.box, area)
        return (box, sighting.measurements | measured(box)) if box else None
    outline = sighting.outline_px
    if not area.outline_px.covers(outline):
        outline = polygons_of(outline.intersection(area.outline_px))
    figures = sighting.measurements | {"Area µm^2": outline.area * size.x_um * size.y_um}
    return None if outline.is_empty else (outline, figures)


def _encoded(study: Study, card: Card, query: Query) -> tuple[EncodedText, list[Term]]:
    """Encode the text, once for the whole slide. Also returns the knowledge that was read."""
    settings, job = study.settings, study.job
    job.emit(Progress("Reading the expression"))
    writer = Models(settings, study.pool).knowledge(job)
    knowledge = restatement(card.config, query.text)
    knowledge += explain(query.text, writer, settings.cache / "knowledge")
    prompt = unchecked_prompt(card, query.text, knowledge)
    text = study.pool.run(EncodeText(card, prompt), job)
    read = knowledge[: len(text.prompt.knowledge)]
    return text, [Term(term=k.term, looks=k.looks, source=k.source) for k in read]


def _boxes(
    windows: Windows, found: Mapping[Tile, Located], evidence: IndexEvidence
) -> list[Sighting]:
    """Score the one box of each window."""
    sightings, presences = [], []
    for tile, located in sorted(found.items()):
        window = windows.box(tile)
        corners = np.multiply(located.box_xyxy, [window.width, window.height] * 2)
        box = BoxPx.from_corners(*(corners + [window.x, window.y] * 2))
        if on_slide := box.intersection(windows.extent):
            sightings.append(Sighting(on_slide, window))
            presences.append(located.presence)
    scored = []
    for each, presence, agreed in zip(sightings, presences, agreements(sightings), strict=True):
        support = evidence.support(each.box)
        figures = {"Agreement": agreed, "Evidence": support}
        if presence is None:
            scored.append(replace(each, score=agreed * support, measurements=figures))
        elif support >= _LEAST_SUPPORT or evidence.names_cells:  # never a box on bare glass
            scored.append(replace(each, score=presence, measurements=figures))
    return scored


def _part(area: Area, position: Position | None) -> Area | None:
    """A side is that half of the area's bounds, and the middle is their central half."""
    if not position:
        return area
    spans = {None: (0, 1), -1: (0, 0.5), 0: (0.25, 0.75), 1: (0.5, 1)}
    frame = area.box
    left, right = (frame.x + share * frame.width for share in spans[position.x])
    top, bottom = (frame.y + share * frame.height for share in spans[position.y])
    outline = polygons_of(area.outline_px.intersection(shapely.box(left, top, right, bottom)))
    shapely.prepare(outline)
    return None if outline.is_empty else Area(outline)


def _clipped(box: BoxPx, area: Area) -> BoxPx | None:
    """The box within the area's bounds, or None if the two have little in common."""
    inside = area.outline_px.intersection(shapely.box(*box.corners))
    if inside.area < _LEAST_INSIDE * min(box.width * box.height, area.outline_px.area):
        return None
    return box.intersection(area.box)


def _notes(card: Card, query: Query) -> list[Note]:
    notes = list(query.notes)
    notes += [Note(_RELEASED_NOTE, Code.MODEL, {"model": card.name})] * card.released
    is_plain = all(safe_flips(query.text))
    return notes if is_plain else [*notes, Note(_POSITION_NOTE, Code.PKNET)]
