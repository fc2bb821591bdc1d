"""The operations on a slide that take no text: describe it, stream it, index it."""

import io
from contextlib import closing
from dataclasses import replace

from PIL import Image

from pathrag.quality.counts import has_too_many_unknown, reportable
from plugin_server.annotations.detections import NucleusFeatures
from plugin_server.api.requests import SlideRequest, TilesRequest
from plugin_server.api.results import IndexSummary, NucleiSummary, Result, SlideInfo
from plugin_server.core.classes import UNKNOWN
from plugin_server.core.jobs import EncodedTile
from plugin_server.core.notes import Code
from plugin_server.slides.streaming import read_ahead
from plugin_server.slides.tiles import Tile, TileGrid
from plugin_server.study.bands import count_nuclei
from plugin_server.study.nuclei_sources import without_debris
from plugin_server.study.study import Study
from plugin_server.study.suitability import check_scale


def describe(study: Study, _request: SlideRequest) -> Result[SlideInfo]:
    slide = study.slide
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
            plane=slide.plane.z,
            planes=slide.plane.depth,
        )
    )


def stream_tiles(study: Study, request: TilesRequest) -> Result[SlideInfo]:
    """Emit the tiles that the area touches, as PNG."""
    slide, step = study.slide, request.downsample
    grid = TileGrid(slide.box, step, step, request.side)

    def encode(tile: Tile) -> EncodedTile:
        pixels, buffer = grid.read(slide, tile), io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
        box = replace(grid.core(tile), width=pixels.shape[1] * step, height=pixels.shape[0] * step)
        return EncodedTile(box, buffer.getvalue())

    with closing(read_ahead(encode, grid.tiles(study.area))) as tiles:
        for tile in tiles:
            study.job.emit(tile)
    return describe(study, request)


def detect_nuclei(study: Study, _request: SlideRequest) -> Result[NucleiSummary]:
    """The features hold the debris too, which the counts leave out."""
    study.prepare_nuclei()
    slide, found = study.slide, study.detected_nuclei.with_debris(study.layers.tiles)
    found = found[study.area.holds(slide.pixel_size.points_px(found.xy_um))]
    counts = _reported(study, without_debris(found).counts())
    summary = NucleiSummary(
        model=study.nuclei_source.name,
        counts=counts,
        debris=len(study.debris_um),
        area_mm2=study.tissue_mm2,
        coded_notes=list(study.notes),
    )
    return Result(summary, NucleusFeatures(found, slide.pixel_size, slide.fingerprint))


def index(study: Study, _request: SlideRequest) -> Result[IndexSummary]:
    """Fill the layers that queries read, and make the snapshots that speed them up."""
    check_scale(study.slide, study.notes)
    study.prepare(study.nuclei_layer, *study.layers_of(study.tissue_model))
    study.map_by(study.tissue_model)
    summary = IndexSummary(
        model=study.nuclei_source.name,
        counts=_reported(study, count_nuclei(study)),
        debris=len(study.debris_um),
        area_mm2=study.tissue_mm2,
        coded_notes=list(study.notes),
        tiles=len(study.layers.tiles),
        new_tiles=study.index_use.computed[study.nuclei_layer.array.folder],
    )
    return Result(summary)


def _reported(study: Study, counts: dict[str, int]) -> dict[str, int]:
    if has_too_many_unknown(counts):
        share = counts[UNKNOWN] / sum(counts.values())
        text = f"{share:.0%} of the nuclei are Unknown, which is too many to count the types."
        study.notes.add(text, Code.TOO_MANY_UNKNOWN, count=counts[UNKNOWN], share=share)
    if names := study.cell_card.unlearned:
        text = f"The cell model did not learn these well enough to count them: {', '.join(names)}."
        study.notes.add(text, Code.MISCOUNTED, classes=list(names))
    return reportable(counts, names)
