"""The `pknet` grounder."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import shapely

from pknet.card import Card
from pknet.knowledge import explain
from pknet.positions import Position, safe_flips
from pknet.prompt import unchecked_prompt
from pknet.result import Located
from pknet.scope import LARGE_UM2, SMALL_UM2, Size
from plugin_server.api.find import FindRequest, Term
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.core.jobs import Progress
from plugin_server.core.notes import Code, Note
from plugin_server.core.settings import Settings
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.notes import nuclei_notes
from plugin_server.evaluate.source import source_of
from plugin_server.models.language.catalogue import Models
from plugin_server.models.pknet import EncodedText, EncodeText
from plugin_server.operations.find.hits import ANY_CLASS, Found, Hit, class_of
from plugin_server.operations.find.pknet import outlining
from plugin_server.operations.find.pknet.choice import Query, read_query, weights_for
from plugin_server.operations.find.pknet.evidence import IndexEvidence
from plugin_server.operations.find.pknet.merging import Sighting, agreements, merge, without_covered
from plugin_server.operations.find.pknet.on_cells import match_cells
from plugin_server.operations.find.pknet.stitching import regions_of, stitch
from plugin_server.operations.find.pknet.sweep import sweep
from plugin_server.operations.find.pknet.targets import VOCABULARY, restatement, subject_roles
from plugin_server.operations.find.pknet.windows import Windows
from plugin_server.query import to_json
from plugin_server.query.definitions import CELL_ROLES
from plugin_server.query.nodes import Bounds, Find, Nuclei, walk
from plugin_server.query.printer import short_name
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

_AREAS_UM2 = {Size.SMALL: Bounds(most=SMALL_UM2), Size.LARGE: Bounds(least=LARGE_UM2)}
_RELEASED_NOTE = (
    "The authors' weights give a box for any text, and were trained on what appears to be lung "
    "tumour. The score is how well shifted tiles agree, times the evidence in the box."
)
_POSITION_NOTE = (
    "If a word of the expression gives a position, PKNet read it within each tile. To name a "
    'part of the searched region, add one phrase such as "in the upper left".'
)
_LEAST_SUPPORT = 0.05
_LEAST_INSIDE = 0.5


class PKNetGrounder:
    """Searches with the weights that the request names, the configured ones or the shipped."""

    revision = 3

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        self._card = weights_for(settings, request, trusted)
        self._query = read_query(self._card, request.expression)
        self._all_tiles, self._outline = request.all_tiles, request.shape == "outline"
        self.model = self._card.name
        self.has_learned_words = not self._card.config.restricted and self._card.terms is not None

    def search(self, study: Study) -> Found:
        card, query = self._card, self._query
        study.require_he()
        text, knowledge = _encoded(study, card, query)
        area, hits = _part(study.area, query.position), []
        name, classification = query.text, ANY_CLASS
        if query.reading and isinstance(measured := query.reading.measured, Find):
            (target,) = measured.targets
            name, classification = short_name(target), class_of(target, VOCABULARY)
        if area:
            sightings, evidence = self._sightings(study, text, area)
            for each in sightings:
                if placed := _placed(each, area, study.slide.pixel_size, evidence):
                    shape, figures = placed
                    hits.append(Hit(shape, each.score, name, classification, figures))
        notes = [*_notes(card, query), *(Note(each, Code.PKNET) for each in text.prompt.notes)]
        notes += [Note(outlining.NOTE, Code.SHAPE)] * (self._outline and not card.config.has_map)
        if area and (nuclei := self._typed_nuclei()):
            sought = Find(nuclei)
            notes += nuclei_notes(sought, Figures(Evaluator(source_of(study, sought)), area))
        typed = to_json(query.reading.query) if query.reading else ""
        return Found(hits, [_understood(card, query)], query.unused, notes, knowledge, query=typed)

    def _typed_nuclei(self) -> tuple[Nuclei, ...]:
        """The types of nuclei that the expression names, wherever they lie."""
        reading = self._query.reading
        named = (it for it in walk(reading.measured if reading else ()) if isinstance(it, Nuclei))
        return tuple(Nuclei(it.role) for it in named if it.role in CELL_ROLES)

    def _sightings(
        self, study: Study, text: EncodedText, area: Area
    ) -> tuple[list[Sighting], IndexEvidence]:
        """What passes the threshold, merged over the weights' magnifications."""
        config, query, size = self._card.config, self._query, study.slide.pixel_size
        if config.features:
            found = match_cells(study, self._card, text, bool(self._typed_nuclei()))
            evidence = IndexEvidence(study)
            extent = query.trained.size if query.trained else None
            area_um2 = _AREAS_UM2[extent] if extent else None
            sightings = regions_of(found, area, size, None, self._outline, area_um2)
        else:
            evidence = IndexEvidence(study, subject_roles(config, query.text))
            sightings = self._swept(study, text, area, evidence)
        least = study.settings.pknet_threshold
        least = config.threshold if least is None else least
        sightings = [sighting for sighting in sightings if sighting.score >= least]
        if config.has_map:  # One outline may lie within the bounds of another.
            return sightings if self._outline else without_covered(sightings), evidence
        sightings = merge(sightings)
        if self._outline:
            named = outlining.classes_named(query.text, study.vocabulary)
            sightings = [outlining.outlined(each, study.tissue_map, named) for each in sightings]
        return sightings, evidence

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
    sighting: Sighting, area: Area, size: PixelSize, evidence: IndexEvidence
) -> tuple[BoxPx | shapely.Geometry, dict[str, float]] | None:
    """A sighting's shape within the area, and its measurements. None if it lies outside."""
    if sighting.outline_px is None:
        box = _clipped(sighting.box, area)
        return (box, sighting.measurements | evidence.measured(box)) if box else None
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


def _understood(card: Card, query: Query) -> str:
    if query.trained:
        return query.trained.describe(bool(card.config.features))
    place = f", {query.position} of the searched region" if query.position else ""
    return f'"{query.text}"{place}'


def _notes(card: Card, query: Query) -> list[Note]:
    notes = list(query.notes)
    notes += [Note(_RELEASED_NOTE, Code.MODEL, {"model": card.name})] * card.released
    is_plain = query.trained or all(safe_flips(query.text))
    return notes if is_plain else [*notes, Note(_POSITION_NOTE, Code.PKNET)]
