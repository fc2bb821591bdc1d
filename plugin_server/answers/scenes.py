"""The asked part of a slide as Path-RAG's scene. Its pixels are QuPath's."""

import math
from contextlib import closing
from functools import partial

import numpy as np
import shapely

from pathrag.method import Normalisation
from pathrag.nuclei import DETECTOR_MPP, Nuclei
from pathrag.scene import Box, Labels, Scene
from pathrag.stain import Stain, check_stain
from plugin_server.answers.messages import OwnNuclei
from plugin_server.answers.normalised import normalised_nuclei
from plugin_server.answers.own_nuclei import own_nuclei_in
from plugin_server.geometry import BoxPx, PixelSize, Rgb
from plugin_server.index.builder import read_ground
from plugin_server.jobs import Progress
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import Tile
from plugin_server.slides.tissue import Ground
from plugin_server.subject import Subject

VIEW_PX = 896
"""The longest side of a picture for a model, which is what MedGemma takes."""
_GLASS = 243


def scene_of(
    subject: Subject,
    normalisation: Normalisation,
    own: OwnNuclei | None,
    *,
    measure_tissue: bool = True,
) -> Scene:
    """Check the stain, and find the nuclei if it is H&E. Other images need no pixel size."""
    known = subject.slide.known_pixel_size
    size = known or PixelSize(DETECTOR_MPP, DETECTOR_MPP)
    left, top, right, bottom = subject.area.box.corners
    box = Box(math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom))
    stain = (
        subject.stain if known else check_stain(subject.slide.read_within(subject.slide.box, 1024))
    )
    is_he = stain is Stain.HE or (subject.scope.assume_he and stain is not Stain.BLANK)
    labels: Labels | None = None
    nuclei, tissue_mm2 = Nuclei.concatenate([]), None
    if own:
        nuclei, labels = own_nuclei_in(subject, own, size)
        tissue_mm2 = _tissue_mm2(subject) if known and is_he and measure_tissue else None
    elif is_he or (known and stain is Stain.BLANK):
        subject.slide.pixel_size  # noqa: B018 (raises if it is unknown)
        nuclei, tissue_mm2 = normalised_nuclei(subject, normalisation), subject.tissue_mm2
        stain = Stain.HE if len(nuclei) or tissue_mm2 else Stain.BLANK
    return Scene(
        box=box,
        read=partial(_view, subject),
        stain=stain,
        nuclei=nuclei,
        um_per_px=(size.x_um, size.y_um),
        calibrated=known is not None,
        whole=subject.area.outline_px.covers(shapely.box(*subject.slide.box.corners)),
        tissue_mm2=tissue_mm2,
        own_labels=labels,
        notes=tuple(subject.notes),
    )


def _view(subject: Subject, box: Box) -> Rgb:
    """The pixels of `box`, with glass over all that the user did not ask about."""
    subject.job.check()
    size = subject.slide.known_pixel_size or PixelSize(1, 1)
    finest = min(size.x_um, size.y_um)
    sides = np.array([box.width * size.x_um, box.height * size.y_um]) / finest
    width, height = (
        np.maximum(np.rint(sides * min(VIEW_PX / sides.max(), 1)), 8).astype(int).tolist()
    )
    rgb = subject.slide.read(BoxPx.from_corners(*box), width, height)
    outline = subject.area.outline_px
    if outline.covers(shapely.box(*box)):
        return rgb
    x = box.left + (np.arange(width) + 0.5) * box.width / width
    y = box.top + (np.arange(height) + 0.5) * box.height / height
    inside = shapely.intersects_xy(outline, x[None], y[:, None])
    return np.where(inside[..., None], rgb, np.uint8(_GLASS))


def _tissue_mm2(subject: Subject) -> float:
    """The area of tissue, without the detector that the index would run."""
    grid, size = subject.index.grid, subject.slide.pixel_size

    def tissue_px(tile: Tile) -> float:
        ground, core = read_ground(subject.slide, grid, tile), grid.core(tile)
        step = np.array([core.width, core.height]) / ground.shape[::-1]
        centres = (np.argwhere(ground == Ground.TISSUE)[:, ::-1] + 0.5) * step + (core.x, core.y)
        return float(subject.area.holds(centres).sum() * step.prod())

    total = 0.0
    with closing(read_ahead(tissue_px, subject.tiles)) as areas:
        for done, area in enumerate(areas, 1):
            total += area
            subject.job.emit(Progress("Finding tissue", done, len(subject.tiles)))
    return min(total, float(subject.area.outline_px.area)) * size.x_um * size.y_um / 1e6
