"""The operations on a slide that take no text: describe it, stream it, index it."""

import io
from contextlib import closing
from dataclasses import replace

from PIL import Image

from plugin_server.annotations.detections import NucleusFeatures
from plugin_server.index.store import nuclei_model
from plugin_server.jobs import EncodedTile
from plugin_server.requests import SlideRequest, TilesRequest
from plugin_server.results import IndexSummary, NucleiSummary, Result, SlideInfo
from plugin_server.search.bands import count_nuclei
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.subject import Subject


def describe(subject: Subject, _request: SlideRequest) -> Result[SlideInfo]:
    slide = subject.slide
    size = slide.known_pixel_size
    return Result(
        SlideInfo(
            name=slide.name,
            fingerprint=slide.fingerprint,
            width=slide.frame.width,
            height=slide.frame.height,
            offset_x=slide.frame.x,
            offset_y=slide.frame.y,
            mpp_x=size.x_um if size else None,
            mpp_y=size.y_um if size else None,
            downsamples=list(slide.downsamples),
        )
    )


def stream_tiles(subject: Subject, request: TilesRequest) -> Result[SlideInfo]:
    """Emit the tiles that the area touches, as PNG."""
    slide, step = subject.slide, request.downsample
    grid = TileGrid(slide.box, step, step, request.side)

    def encode(tile: Tile) -> EncodedTile:
        pixels, buffer = grid.read(slide, tile), io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
        box = replace(grid.core(tile), width=pixels.shape[1] * step, height=pixels.shape[0] * step)
        return EncodedTile(box, buffer.getvalue())

    with closing(read_ahead(encode, grid.tiles(subject.area))) as tiles:
        for tile in tiles:
            subject.job.emit(tile)
    return describe(subject, request)


def detect_nuclei(subject: Subject, _request: SlideRequest) -> Result[NucleiSummary]:
    summary = NucleiSummary(
        model=nuclei_model(),
        counts=subject.nuclei.counts(),
        area_mm2=subject.tissue_mm2,
        notes=subject.notes,
    )
    slide = subject.slide
    return Result(summary, NucleusFeatures(subject.nuclei, slide.pixel_size, slide.fingerprint))


def index(subject: Subject, _request: SlideRequest) -> Result[IndexSummary]:
    summary = IndexSummary(
        model=nuclei_model(),
        counts=count_nuclei(subject),
        area_mm2=subject.tissue_mm2,
        notes=subject.notes,
        tiles=len(subject.tiles),
        new_tiles=subject.new_tiles,
    )
    return Result(summary)
