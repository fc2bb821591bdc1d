"""A user's own nuclei, placed on a slide."""

from dataclasses import replace

import numpy as np

from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.nuclei.table import ROW_WIDTH
from plugin_server.annotations.own_nuclei import EXPORT_ADVICE
from plugin_server.annotations.viewer_xml import origin_of
from plugin_server.api.ask import OwnNuclei
from plugin_server.core.geometry import PixelSize
from plugin_server.core.notes import Code
from plugin_server.errors import RequestError
from plugin_server.slides.slide import Slide
from plugin_server.study.notes import Notes

_LARGEST_UM2 = 2000


def assumed_pixel_size(slide: Slide) -> PixelSize:
    """The slide's, or for an image that states none, one at which nuclei can still be counted."""
    return slide.known_pixel_size or PixelSize(DETECTOR_MPP, DETECTOR_MPP)


def placed_nuclei(own: OwnNuclei, slide: Slide, notes: Notes) -> Nuclei:
    """Those of `own` that lie on the slide, under the user's class names."""
    size = assumed_pixel_size(slide)
    xy_px = np.column_stack([own.x, own.y]).reshape(-1, 2)
    xy_px -= origin_of(own.viewer, slide.plane)
    area_um2 = np.array(own.area) * size.x_um * size.y_um
    if len(xy_px) and np.median(area_um2) > _LARGEST_UM2 and slide.known_pixel_size:
        raise RequestError(
            f"The objects given as nuclei are regions, of about {np.median(area_um2):,.0f} µm² "
            f"each. {EXPORT_ADVICE}"
        )
    off = int((~slide.box.holds(xy_px)).sum())
    if off > len(xy_px) / 2:
        raise RequestError(
            f"{off:,} of the {len(xy_px):,} nuclei given lie off the slide. "
            "Check that they are from this slide, in QuPath's pixels."
        )
    notes.add("Densities hold only if the nuclei given cover the whole region.", Code.GIVEN_NUCLEI)
    if off:
        text = f"{off:,} of the nuclei given lie off the slide, and were left out."
        notes.add(text, Code.OFF_SLIDE, count=off)
    table = Nuclei.from_rows(np.full((len(xy_px), ROW_WIDTH), np.nan, np.float32))
    table.xy_um[:] = xy_px * (size.x_um, size.y_um)
    table.area_um2[:] = np.where((area_um2 > 0) & bool(slide.known_pixel_size), area_um2, np.nan)
    one_hot = np.eye(len(own.classes), dtype=np.float32)[np.array(own.label, np.intp)]
    table = replace(table, probabilities=one_hot, class_names=tuple(own.classes))
    return table[slide.box.holds(xy_px)]
