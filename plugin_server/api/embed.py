"""Embeddings of tiles. Field names are those of `protos/slidequery/v1/embed.proto`."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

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
Layout = Literal["h5", "pt", "stamp"]
"""CLAM's and TRIDENT's HDF5, CLAM's tensor of the vectors alone, or STAMP's HDF5."""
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

    def save(self, path: str | os.PathLike[str], layout: Layout | None = None) -> None:
        """Write a file for CLAM, TRIDENT or STAMP. By default its ending decides: .pt or HDF5.

        HDF5 has `features`, and as `coords` each top left corner in level 0 of the slide's file,
        which those tools read with OpenSlide. Subtract `qupath_offset` to get QuPath's pixels.
        STAMP's has `feats`, and `coords` in µm. A .pt file is one tensor of the features.
        """
        about, content = self.summary, io.BytesIO()
        with require_h5py().File(content, "w") as file:
            file.attrs["format_version"] = EMBEDDINGS_FORMAT_VERSION
            file["features"] = self.vectors
            file["features"].attrs.update(name=Path(about.name).stem, encoder=about.encoder)
            file["coords"] = self.corners_px + [about.offset_x, about.offset_y]  # noqa: RUF005
            file["coords"].attrs.update(self._frame())
        converted = in_layout(content.getvalue(), layout_for(Path(path), layout))
        with output_file(Path(path)) as out:
            out.write(converted)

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


def layout_for(path: Path, layout: Layout | None) -> Layout:
    """The layout that was asked for, or without one that of the file's ending."""
    is_tensor = path.suffix.lower() == ".pt"
    if layout not in (None, *get_args(Layout)):
        raise RequestError(f"There is no layout {layout}. Give {', '.join(get_args(Layout))}.")
    if layout and (layout == "pt") != is_tensor:
        ending = ".pt" if layout == "pt" else ".h5"
        raise RequestError(f"{path.name} is no name for the layout {layout}. End it in {ending}.")
    return layout or ("pt" if is_tensor else "h5")


def in_layout(hdf5: bytes, layout: Layout) -> bytes:
    """The content of a file in `layout`, given that of one in the layout "h5"."""
    if layout == "h5":
        return hdf5
    h5py, content = require_h5py(), io.BytesIO()
    with h5py.File(io.BytesIO(hdf5)) as source:
        vectors, coords = source["features"], source["coords"]
        if layout == "pt":
            import torch  # only in the caller's process, since no server writes this layout

            torch.save(torch.from_numpy(vectors[:]), content)
            return content.getvalue()
        mpp, side_px = coords.attrs["mpp"], coords.attrs["patch_size_level0"]
        with h5py.File(content, "w") as file:
            file["feats"], file["coords"] = vectors[:], coords[:] * mpp
            file.attrs.update(
                format_version=EMBEDDINGS_FORMAT_VERSION,
                feat_type="tile",
                # STAMP's slide encoders go by this name, and its own "virchow2" is another vector.
                extractor=f"slidequery {vectors.attrs['encoder']}",
                unit="um",
                tile_size_um=side_px * mpp,
                tile_size_px=side_px,
            )
    return content.getvalue()


def require_h5py() -> ModuleType:
    """The `h5py` module, or an error that says how to get it."""
    try:
        import h5py
    except ImportError:
        raise RequestError(
            "Writing embeddings needs h5py. Run `pip install 'slidequery[analysis]'`."
        ) from None
    module: ModuleType = h5py
    return module
