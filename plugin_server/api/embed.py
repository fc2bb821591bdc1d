"""Embeddings of tiles. Field names are those of `protos/slidequery/v1/embed.proto`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from plugin_server.api.requests import SlideRequest
from plugin_server.api.results import IndexedSummary
from plugin_server.core.jobs import EmbeddedTiles
from plugin_server.core.outputs import output_file
from plugin_server.errors import RequestError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

EMBEDDINGS_FORMAT_VERSION = 1
_MPP_AT_1X = 10


class EmbedRequest(SlideRequest):
    """Describe each tile of tissue by a vector."""

    encoder: str = Field(default="", max_length=4096)


class EmbedSummary(IndexedSummary):
    """What the vectors are, and the frame of their tiles."""

    name: str
    """The slide's name."""
    encoder: str
    tiles: int = 0
    dimensions: int = 0
    tile_px: int = 0
    """A tile's side in the pixels that it was read at."""
    tile_um: float = 0
    mpp: float = 0
    """Microns per full-resolution pixel of the slide."""
    width: int = 0
    height: int = 0
    offset_x: int = 0
    offset_y: int = 0
    """The size of QuPath's frame, and where it starts in level 0 of the file."""


@dataclass(frozen=True)
class Embeddings:
    """One vector for each tile of tissue."""

    summary: EmbedSummary
    corners_px: "NDArray[np.int64]"
    """(tiles, 2): x and y of each tile's top left corner, in QuPath's pixels."""
    vectors: "NDArray[np.float32]"
    """(tiles, dimensions)."""

    @classmethod
    def from_parts(cls, summary: EmbedSummary, parts: Sequence[EmbeddedTiles]) -> Self:
        """Join the events of one request."""
        import numpy as np

        corners = np.frombuffer(bytearray().join(part.corners for part in parts), "<i8")
        vectors = np.frombuffer(bytearray().join(part.vectors for part in parts), "<f4")
        return cls(summary, corners.reshape(-1, 2), vectors.reshape(-1, summary.dimensions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write HDF5 as CLAM and TRIDENT do, with `coords` in level 0 of the slide's file."""
        h5py, about = require_h5py(), self.summary
        # h5py reads back what it has written, which a file opened for writing does not allow.
        with h5py.File(os.urandom(8).hex(), "w", driver="core", backing_store=False) as file:
            file.attrs["format_version"] = EMBEDDINGS_FORMAT_VERSION
            file["features"] = self.vectors
            file["features"].attrs.update(name=Path(about.name).stem, encoder=about.encoder)
            file["coords"] = self.corners_px + [about.offset_x, about.offset_y]  # noqa: RUF005
            file["coords"].attrs.update(self._frame())
            file.flush()
            with output_file(Path(path)) as out:
                out.write(file.id.get_file_image())

    def _frame(self) -> dict[str, Any]:
        about = self.summary
        level0_px = round(about.tile_um / about.mpp)
        return {
            "name": Path(about.name).stem,
            # CLAM reads `patch_size` pixels at `patch_level`, and TRIDENT reads that many at
            # `target_magnification`. Both are right when all is said of level 0.
            "patch_level": 0,
            "patch_size": level0_px,
            "patch_size_level0": level0_px,
            "level0_magnification": round(_MPP_AT_1X / about.mpp),
            "target_magnification": round(_MPP_AT_1X / about.mpp),
            "overlap": 0,
            "level0_width": about.offset_x + about.width,
            "level0_height": about.offset_y + about.height,
            "mpp": about.mpp,
            "qupath_offset": (about.offset_x, about.offset_y),
        }


def require_h5py() -> ModuleType:
    """The `h5py` module, or an error that says how to get it."""
    try:
        import h5py
    except ImportError:
        raise RequestError(
            "Writing HDF5 needs h5py. Run `pip install 'slidequery[analysis]'`."
        ) from None
    module: ModuleType = h5py
    return module
