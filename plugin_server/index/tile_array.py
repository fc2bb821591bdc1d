"""A Zarr array with one chunk a tile, filled in any order by any number of processes."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec

from plugin_server.errors import writing
from plugin_server.slides.tiles import Tile

FORMAT_VERSION = 1
_READ_BYTES = 16 << 20


class TileArray:
    """Has the shape (rows, columns, *`item_shape`). A tile is done when its chunk exists.

    Zarr writes a chunk under another name and then renames it, so no reader sees half of one.
    Chunks carry a checksum: a damaged one reads as not done, and so is computed again.
    """

    def __init__(
        self,
        folder: Path,
        grid_shape: tuple[int, int],
        item_shape: tuple[int, ...],
        dtype: str,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self._folder = folder
        self._layout: dict[str, Any] = {
            "shape": (*grid_shape, *item_shape),
            "chunks": (1, 1, *item_shape),
            "dtype": dtype,
            "attributes": {"format_version": FORMAT_VERSION, **(attributes or {})},
            "compressors": ZstdCodec(level=1, checksum=True),
            "chunk_key_encoding": {"name": "v2", "separator": "."},
        }
        with writing(folder):
            try:
                self._array = self._open()
            except Exception:  # absent or damaged: either way it can be computed again
                self._create()
                self._array = self._open()

    def done(self) -> set[Tile]:
        """The tiles that have a chunk."""
        try:
            keys = [name.split(".") for name in os.listdir(self._folder)]  # noqa: PTH208
        except FileNotFoundError:
            return set()
        return {Tile(int(key[0]), int(key[1])) for key in keys if all(map(str.isdigit, key))}

    def sizes(self) -> dict[Tile, int]:
        """The bytes of each tile that is done."""
        return {tile: size for tile in self.done() if (size := self._size(tile))}

    def read(self, tiles: Sequence[Tile]) -> Iterator[tuple[Tile, NDArray[Any]]]:
        """Yield those of `tiles` that are done and undamaged. Each array is a short-lived view."""
        longest = max(_READ_BYTES * self._array.nchunks // self._array.nbytes, 1)
        run: list[Tile] = []
        for tile in sorted(self.done().intersection(tiles)):
            if run and (tile != (run[-1].row, run[-1].column + 1) or len(run) == longest):
                yield from self._read_run(run)
                run = []
            run.append(tile)
        if run:
            yield from self._read_run(run)

    def write(self, tile: Tile, item: NDArray[Any]) -> None:
        with writing(self._folder):
            self._array[tile.row, tile.column] = item

    def _read_run(self, run: list[Tile]) -> list[tuple[Tile, NDArray[Any]]]:
        try:
            block = np.asarray(self._array[run[0].row, run[0].column : run[-1].column + 1])
        except Exception:  # codecs raise several kinds on damaged bytes
            return [pair for tile in run if len(run) > 1 for pair in self._read_run([tile])]
        # Zarr reads a chunk that was deleted a moment ago as zeros.
        return [(tile, item) for tile, item in zip(run, block, strict=True) if self._size(tile)]

    def _size(self, tile: Tile) -> int:
        name = f"{self._folder}/{tile.row}.{tile.column}{'.0' * (len(self._layout['shape']) - 2)}"
        try:
            return os.path.getsize(name)  # noqa: PTH202
        except FileNotFoundError:
            return 0

    def _open(self) -> "zarr.Array[Any]":
        array = zarr.open_array(self._folder, mode="r+", zarr_format=3)
        if (array.shape, array.chunks) != (self._layout["shape"], self._layout["chunks"]):
            raise ValueError(f"{self._folder} has another layout")
        return array.with_config({"write_empty_chunks": True})

    def _create(self) -> None:
        """Lay the metadata in with a rename. Two processes that race write the same bytes."""
        scratch = self._folder.with_name(f".{uuid.uuid4().hex}")
        try:
            zarr.create_array(scratch, zarr_format=3, **self._layout)
            with suppress(FileExistsError):
                self._folder.mkdir()
            (scratch / "zarr.json").replace(self._folder / "zarr.json")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
