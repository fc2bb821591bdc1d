"""The `pknet` grounder."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import shapely

from pknet.card import Card
from pknet.knowledge import Population, Position, Target, describe, explain, short_name
from pknet.positions import safe_flips
from pknet.prompt import make_prompt, restatement
from pknet.result import Located
from plugin_server.api.find import FindRequest, Term
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import Progress
from plugin_server.core.settings import Settings
from plugin_server.find.hits import Found, Hit, class_of
from plugin_server.find.pknet.choice import Query, read_query, weights_for
from plugin_server.find.pknet.evidence import Evidence
from plugin_server.find.pknet.merging import Sighting, agreements, merge, without_covered
from plugin_server.find.pknet.stitching import stitch
from plugin_server.find.pknet.sweep import sweep
from plugin_server.find.pknet.windows import Windows
from plugin_server.models.language.catalogue import Models
from plugin_server.models.pknet import EncodedText, EncodeText
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

_SHIPPED_NOTE = (
    "These weights learned from boxes derived from labelled breast nuclei, not a pathologist's."
)
_DISTANCE_NOTE = 'These weights know no distances, so the one that was stated was read as "near".'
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

    revision = 1

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        self._card = weights_for(settings, request, trusted)
        self._query = read_query(self._card, request.expression)
        self._all_tiles = request.all_tiles
        self.model = self._card.name

    def search(self, study: Study) -> Found:
        card, query = self._card, self._query
        study.require_he()
        text, knowledge = _encoded(study, card, query)
        evidence = Evidence(study, query.reading)
        area = _part(study.area, query.position)
        sightings = _search(study, card, text, evidence, area, self._all_tiles) if area else []
        name, classification = query.text, "Match"
        if query.trained:
            name, classification = short_name(query.trained), class_of(query.trained)
        hits = [
            Hit(box, each.score, name, classification, each.measurements | evidence.measured(box))
            for each in sightings
            if area and (box := _clipped(each.box, area))
        ]
        unused = query.reading.unused if query.reading and query.trained else ()
        notes = [*_notes(card, query), *text.prompt.notes]
        return Found(hits, [_understood(query)], unused, notes, knowledge)


def _search(
    study: Study, card: Card, text: EncodedText, evidence: Evidence, area: Area, all_tiles: bool
) -> list[Sighting]:
    """Sweep the area at each of the weights' magnifications, and merge what passes."""
    config, settings, slide = card.config, study.settings, study.slide
    places = evidence.places(area, all_tiles)
    sightings: list[Sighting] = []
    for field_px in config.fields_px:
        windows = Windows.over(slide, config, field_px, settings.tile_mpp(config))
        found = sweep(study, card, text, windows, windows.showing(places))
        if config.small_backbone:
            sightings += stitch(windows, found, area, slide.pixel_size, evidence.on_tissue)
        else:
            sightings += _boxes(windows, found, evidence)
    least = config.threshold if settings.pknet_threshold is None else settings.pknet_threshold
    sightings = [sighting for sighting in sightings if sighting.score >= least]
    return without_covered(sightings) if config.small_backbone else merge(sightings)


def _encoded(study: Study, card: Card, query: Query) -> tuple[EncodedText, list[Term]]:
    """Encode the text, once for the whole slide. Also returns the knowledge that was read."""
    settings, job = study.settings, study.job
    job.emit(Progress("Reading the expression"))
    writer = Models(settings, study.pool).knowledge(job)
    knowledge = restatement(card.config, query.text)
    knowledge += explain(query.text, writer, settings.cache / "knowledge")
    prompt = replace(make_prompt(card, query.text, knowledge), notes=())
    text = study.pool.run(EncodeText(card, prompt), job)
    read = knowledge[: len(text.prompt.knowledge)]
    return text, [Term(term=k.term, looks=k.looks, source=k.source) for k in read]


def _boxes(windows: Windows, found: Mapping[Tile, Located], evidence: Evidence) -> list[Sighting]:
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


def _understood(query: Query) -> str:
    if query.trained:
        return describe(query.trained)
    place = describe(Target(Population(), position=query.position)).partition(",")[2]
    return f'"{query.text}"' + (f",{place} of the searched region" if place else "")


def _notes(card: Card, query: Query) -> list[str]:
    if query.trained and query.reading:
        stated = any(relation.distance_um for relation in query.reading.targets[0].relations)
        return [*query.reading.notes, *[_DISTANCE_NOTE] * stated, _SHIPPED_NOTE]
    notes = [_RELEASED_NOTE] if card.released else []
    return notes if all(safe_flips(query.text)) else [*notes, _POSITION_NOTE]
