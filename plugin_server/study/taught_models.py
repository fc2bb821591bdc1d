"""A taught tissue model on a slide: the layers that it reads, and their cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pathrag.nuclei import SHIPPED_MODELS
from pathrag.tissue import FEATURE_WIDTH
from pathrag.tissue.teaching_cells import (
    ENCODED_WIDTH,
    NUCLEI_WIDTH,
    CellPlanes,
    Floats,
    count_nuclei,
    projected,
)
from pathrag.tissue.teaching_model import NeededWeights, TaughtModel
from plugin_server.core.settings import Settings
from plugin_server.errors import RequestError
from plugin_server.index.encoder import EncoderLayer
from plugin_server.index.layer import CELLS, Layer
from plugin_server.models.encoders.catalogue import Encoder, choose_encoder, offered_encoders
from plugin_server.models.nuclei import NucleiModel, open_nuclei_model
from plugin_server.slides.tiles import Tile
from plugin_server.study.encoding import encoder_layer

if TYPE_CHECKING:
    from plugin_server.study.study import Study
    from plugin_server.study.tissue_models import Classified

TEACH_AGAIN = "Teach it again from its annotations."


@dataclass(frozen=True)
class CellReader:
    """Reads what a taught model needs to know of the cells of one slide."""

    study: "Study"
    nuclei: NucleiModel
    encoded: EncoderLayer | None = None
    projection: Floats | None = None

    @property
    def layers(self) -> list[Layer[Any]]:
        nuclei = self.study.index_use.index.nuclei(self.nuclei)
        return [self.study.tissue_layer, nuclei, *filter(None, [self.encoded])]

    def planes(self, rows: range, columns: range, tiles: Sequence[Tile]) -> CellPlanes:
        """The cells of a rectangle of tiles. A tile that is not among `tiles` counts as unseen."""
        study, shape = self.study, (len(rows) * CELLS, len(columns) * CELLS)
        planes = CellPlanes(
            np.zeros((*shape, FEATURE_WIDTH), np.uint8),
            np.zeros((*shape, NUCLEI_WIDTH), np.float32),
            np.zeros((*shape, ENCODED_WIDTH * bool(self.encoded)), np.float32),
        )
        tiles = [tile for tile in tiles if tile.row in rows and tile.column in columns]

        def place(tile: Tile) -> tuple[slice, slice]:
            top, left = (tile.row - rows[0]) * CELLS, (tile.column - columns[0]) * CELLS
            return np.s_[top : top + CELLS, left : left + CELLS]

        for tile, features in study.index_use.stream(study.tissue_layer, tiles):
            planes.features[place(tile)] = features
        for tile, nuclei in study.index_use.stream(self.layers[1], tiles):
            core = study.slide.pixel_size.box_um(study.layers.grid.core(tile))
            xy_cells = (nuclei.xy_um - (core.x, core.y)) * CELLS / (core.width, core.height)
            planes.nuclei[place(tile)] = count_nuclei(nuclei, xy_cells, CELLS)
        if self.encoded and self.projection is not None:
            side = CELLS // self.encoded.across
            for tile, vectors in study.index_use.stream(self.encoded, tiles):
                patches = projected(vectors, self.projection)
                planes.encoded[place(tile)] = patches.repeat(side, axis=0).repeat(side, axis=1)
        return planes


@dataclass(frozen=True)
class TaughtMapper:
    """A `TissueMapper` for a taught model."""

    name: str
    model: TaughtModel
    nuclei: NucleiModel
    encoder: Encoder | None

    @classmethod
    def of(cls, name: str, model: TaughtModel, settings: Settings, trusted: bool) -> Self:
        """Raises unless the networks that `model` was taught on are to be had."""
        needed = model.card.nuclei
        nuclei = open_nuclei_model(needed.name) if needed.name in SHIPPED_MODELS else None
        if nuclei is None or nuclei.version != needed.version:
            raise RequestError(
                f'The tissue model "{name}" was taught on nuclei of a detector that this release '
                f"of slidequery does not have. {TEACH_AGAIN}"
            )
        encoder = _encoder_of(name, model.card.encoder, settings, trusted)
        return cls(name, model, nuclei, encoder)

    @property
    def version(self) -> str:
        return self.model.version

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    @property
    def colours(self) -> dict[str, tuple[int, int, int]]:
        """The colours that the user's classes had in QuPath."""
        return {each.name: each.colour for each in self.model.card.classes if each.colour}

    def layers(self, study: "Study") -> Sequence[Layer[Any]]:
        return self._reader(study).layers

    def classify(self, study: "Study", rows: range) -> "Classified":
        span, columns = study.layers.span
        around = range(max(rows.start - 1, span.start), min(rows.stop + 1, span.stop))
        planes = self._reader(study).planes(around, columns, study.layers.tiles)
        top, bottom = ((at - around.start) * CELLS for at in (rows.start, rows.stop))
        return self.model.classify(planes, slice(top, bottom))

    def _reader(self, study: "Study") -> CellReader:
        projection = self.model.projection
        if self.encoder is None or projection is None:
            return CellReader(study, self.nuclei)
        layer = encoder_layer(study, self.encoder, len(projection) - 1)
        return CellReader(study, self.nuclei, layer, projection)


def _encoder_of(
    name: str, needed: NeededWeights | None, settings: Settings, trusted: bool
) -> Encoder | None:
    if needed is None:
        return None
    offered = needed.name in offered_encoders(settings)
    try:
        source = needed.name if offered else needed.source or needed.name
        encoder = choose_encoder(source, settings, trusted and not offered)
    except RequestError:
        encoder = None
    if encoder is None or encoder.identity != needed.version:
        raise RequestError(
            f'The tissue model "{name}" was taught on the encoder {needed.name}, which is missing '
            "or has changed. Add the encoder's folder to the setting encoders, or teach it again."
        )
    return encoder
