"""The nuclei and cell graph of many rows of tiles in one piece, which loads far more quickly.

A snapshot repeats what the tiles hold. Without it, or with a damaged one, nothing is lost.
"""

import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec

from pathrag.nuclei import Nuclei
from plugin_server.index.tile_array import FORMAT_VERSION
from plugin_server.slides.tiles import Tile


def read_snapshot(index: Path, tiles: Sequence[Tile]) -> tuple[Nuclei, NDArray[np.int32]] | None:
    folder = _folder(index, tiles)
    if not folder.exists():
        return None
    try:
        arrays = [zarr.open_array(folder / name, mode="r") for name in ("nuclei", "neighbours")]
        if all(array.nchunks_initialized == array.nchunks for array in arrays):
            columns, neighbours = (np.asarray(array[:]) for array in arrays)
            return Nuclei.from_rows(columns.T), neighbours
    except Exception:  # codecs raise several kinds on damaged bytes
        pass
    shutil.rmtree(folder, ignore_errors=True)
    return None


def write_snapshot(
    index: Path, tiles: Sequence[Tile], nuclei: Nuclei, neighbours: NDArray[np.int32]
) -> None:
    scratch = index / f".{uuid.uuid4().hex}"
    with suppress(OSError):  # the disk is full, or another process was first
        group = zarr.create_group(scratch, attributes={"format_version": FORMAT_VERSION})
        for name, data in (("nuclei", nuclei.to_rows().T), ("neighbours", neighbours)):
            group.create_array(
                name,
                data=np.ascontiguousarray(data),
                chunks=(1, len(nuclei)),
                compressors=Crc32cCodec(),
                config={"write_empty_chunks": True},
            )
        scratch.rename(_folder(index, tiles))
    shutil.rmtree(scratch, ignore_errors=True)


def _folder(index: Path, tiles: Sequence[Tile]) -> Path:
    return index / f"graph-{tiles[0].row}-{tiles[-1].row}"
