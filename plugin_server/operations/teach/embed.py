"""One vector for each tile of tissue, for users' own models."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue import CURRENT_FEATURES
from pathrag.tissue.features import FEATURE_ZERO
from plugin_server.api.embed import Embeddings, EmbedRequest, EmbedSummary
from plugin_server.api.results import Result
from plugin_server.core.jobs import EmbeddedTiles
from plugin_server.core.notes import Code
from plugin_server.index.encoder import patches_with_tissue
from plugin_server.index.layer import CELLS
from plugin_server.models.encoders.catalogue import BUILT_IN, choose_encoder
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study

_BUILT_IN_ACROSS = 4
"""Patches along an index tile's side, which makes them 256 pixels at 0.5 µm/px."""


def embed(study: Study, request: EmbedRequest) -> Result[EmbedSummary]:
    """Send the embeddings of the study's area to its job as `EmbeddedTiles` events."""
    return Result(_embed(study, request.encoder, study.job.emit))


def embeddings_of(study: Study, encoder: str = "") -> Embeddings:
    """The embeddings of the tiles of tissue whose centres lie in the study's area."""
    parts: list[EmbeddedTiles] = []
    return Embeddings.from_parts(_embed(study, encoder, parts.append), parts)


def _embed(study: Study, encoder_name: str, emit: Callable[[EmbeddedTiles], None]) -> EmbedSummary:
    encoder = choose_encoder(encoder_name, study.settings, study.job.trusted)
    vectors_by_tile: Iterator[tuple[Tile, NDArray[np.floating]]]
    if encoder:
        layer = study.encoder_layer(encoder)
        study.prepare(layer)
        name, vectors_by_tile = encoder.name, study.index_use.stream(layer, study.layers.tiles)
    else:
        study.prepare(study.tissue_layer)
        name, vectors_by_tile = f"{BUILT_IN} {CURRENT_FEATURES.version}", _built_in_vectors(study)
    grid, ground = study.layers.grid, study.layers.read(study.ground_layer)
    count, across, dimensions = 0, 1, 1  # the first tile, even one of glass, sets the last two
    for tile, vectors in vectors_by_tile:
        across, _, dimensions = vectors.shape
        core = grid.core(tile)
        rows, columns = np.nonzero(patches_with_tissue(ground[tile], across))
        side_px = np.array([core.width, core.height]) / across
        corners_px = np.stack([columns, rows], axis=1) * side_px + (core.x, core.y)
        inside = study.area.holds(corners_px + side_px / 2)
        if inside.any():
            kept = vectors[rows[inside], columns[inside]].astype("<f4")
            emit(EmbeddedTiles(np.rint(corners_px[inside]).astype("<i8").tobytes(), kept.tobytes()))
            count += len(kept)
    slide, tile_px = study.slide, grid.side // across
    width_px, height_px = round(tile_px * grid.step_x), round(tile_px * grid.step_y)
    if width_px != height_px:
        text = (
            f"The pixels are not square, so a patch is {width_px} px wide and {height_px} px high. "
            "Programs that read one patch size will take it for a square."
        )
        study.notes.add(text, Code.OBLONG_PIXELS, width_px=width_px, height_px=height_px)
    return EmbedSummary(
        name=slide.name,
        encoder=name,
        tiles=count,
        dimensions=dimensions,
        tile_px=tile_px,
        tile_um=tile_px * grid.step_x * slide.pixel_size.x_um,
        mpp=slide.pixel_size.x_um,
        width=slide.frame.width,
        height=slide.frame.height,
        offset_x=slide.frame.x,
        offset_y=slide.frame.y,
        coded_notes=list(study.notes),
    )


def _built_in_vectors(study: Study) -> Iterator[tuple[Tile, NDArray[np.floating]]]:
    """The mean and the standard deviation of each tissue feature over each patch."""
    across, cells = _BUILT_IN_ACROSS, CELLS // _BUILT_IN_ACROSS
    for tile, stored in study.index_use.stream(study.tissue_layer, study.layers.tiles):
        features = (stored.astype(np.float32) - FEATURE_ZERO).reshape(
            across, cells, across, cells, -1
        )
        seen = stored.any(axis=2).reshape(across, cells, across, cells, 1)
        counts = seen.sum(axis=(1, 3)).clip(1)
        mean, square = (
            (values * seen).sum(axis=(1, 3)) / counts for values in (features, features**2)
        )
        yield tile, np.concatenate([mean, np.sqrt((square - mean**2).clip(0))], axis=2)
