"""Answering a request for an overlay."""

import io
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from plugin_server.annotations.features import colour_of
from plugin_server.api.overlay import (
    FIRST_ENTRY,
    GLASS,
    OUTSIDE,
    LegendEntry,
    OverlayRequest,
    OverlaySummary,
)
from plugin_server.api.results import Result
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.classes import UNKNOWN, Colour
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import EncodedTile
from plugin_server.core.raster import CellMap
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.notes import map_notes, nuclei_notes
from plugin_server.evaluate.source import source_of
from plugin_server.index.layer import Layer
from plugin_server.operations.overlay import density
from plugin_server.operations.overlay.colours import standing_out
from plugin_server.query import describe
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

_SIDE = 1024
"""Of a picture, in squares of the map."""
_UNKNOWN_COLOUR = 255, 255, 255
"""A veil. Over dark tissue, any hue could be taken for a class's."""
_BAND_TILES = 64
"""About as many tiles are indexed between one look at the map and the next."""


def draw_overlay(study: Study, request: OverlayRequest) -> Result[OverlaySummary]:
    """Emit the pictures, and return their legend."""
    return Result(_heat_map(study, request.density) if request.density else _tissue_map(study))


def _tissue_map(study: Study) -> OverlaySummary:
    card = study.tissue_card
    names = UNKNOWN, *card.names
    own = _UNKNOWN_COLOUR, *(card.colours.get(name) or colour_of(name) for name in card.names)
    colours = dict(zip(names, standing_out(own), strict=True))
    # With the nuclei from the same pass, the next query need not read the pixels again.
    mapped: list[Layer[Any]] = [study.ground_layer, study.quality_layer]
    mapped += study.layers_of(study.tissue_model)
    layers = mapped if study.nuclei_layer in mapped else [*mapped, study.nuclei_layer]
    bands = _bands_to_index(study)
    for number, part in enumerate([*bands, study], 1):
        stage = f"Indexing part {number} of {len(bands)}" if bands else "Indexing tiles"
        study.index_use.fill(layers, part.layers.tiles, stage=stage)
        _emit(part, part.tissue_map, part.tissue_map.labels + np.uint8(GLASS), colours)
    areas = study.tissue_map.tissue_areas_mm2(study.area)
    return OverlaySummary(
        title="Tissue",
        legend=_legend(colours),
        model=f"{card.name} ({card.version})",
        coded_notes=[*study.notes, *map_notes(areas[UNKNOWN] / (sum(areas.values()) or 1), card)],
    )


def _heat_map(study: Study, words: str) -> OverlaySummary:
    nuclei, reading = density.read_nuclei(words, study.vocabulary)
    evaluator = Evaluator(source_of(study, nuclei))
    values = density.density_values(evaluator, nuclei)
    _emit(study, evaluator.map, values, density.LEGEND)
    named = describe(nuclei)
    return OverlaySummary(
        title=f"{named[0].upper()}{named[1:]} per mm²",
        legend=_legend(density.LEGEND),
        model=f"{study.nuclei_source.name}, {study.tissue_card.name} ({study.tissue_card.version})",
        coded_notes=[*study.notes, *reading.notes, *nuclei_notes(nuclei, Figures(evaluator))],
    )


def _bands_to_index(study: Study) -> list[Study]:
    """Level parts of an area whose indexing takes long, so that its map can be seen to grow."""
    lacking = study.nuclei_layer.array.lacking(study.layers.tiles)
    rows, grid, bands = study.layers.span[0], study.layers.grid, []
    if (count := min(len(lacking) // _BAND_TILES, len(rows))) < 2:
        return []
    for band in np.array_split(rows, count):
        top, bottom = (grid.core(Tile(row, 0)).y for row in (band[0], band[-1] + 1))
        strip = shapely.box(0, top, study.slide.box.width, bottom)
        if (outline := polygons_of(study.area.outline_px.intersection(strip))).area:
            bands.append(replace(study.within(Area(outline)), keeps_snapshots=False))
    return bands


def _legend(colours: Mapping[str, Colour]) -> list[LegendEntry]:
    return [
        LegendEntry(value=value, name=name, colour=int.from_bytes(colour))
        for value, (name, colour) in enumerate(colours.items(), FIRST_ENTRY)
    ]


def _emit(
    study: Study, grid: CellMap, values: NDArray[np.uint8], colours: Mapping[str, Colour]
) -> None:
    (rows, columns), cover = grid.cover(study.area)
    values = np.where(cover >= 0.5, values[rows, columns], np.uint8(OUTSIDE))
    palette = bytes(3 * FIRST_ENTRY) + b"".join(map(bytes, colours.values()))
    for top, left in product(*(range(0, length, _SIDE) for length in values.shape)):
        picture, file = (
            Image.fromarray(values[top : top + _SIDE, left : left + _SIDE]),
            io.BytesIO(),
        )
        picture.putpalette(palette)
        picture.save(file, "PNG", bits=8, transparency=bytes(FIRST_ENTRY), compress_level=3)
        x, y = columns.start + left, rows.start + top
        x0, y0, x1, y1 = grid.to_px(shapely.box(x, y, x + picture.width, y + picture.height)).bounds
        study.job.emit(EncodedTile(BoxPx(x0, y0, x1 - x0, y1 - y0), file.getvalue()))
