"""A Zarr array with one chunk a tile, filled in any order by any number of processes.

Chunks are read and written here directly: going through `zarr` takes several times as long as
decoding them, and nothing is then taken on trust from the array's metadata.
"""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import zstd
from numpy.typing import NDArray

from plugin_server.errors import writing
from plugin_server.slides.tiles import Tile

FORMAT_VERSION = 2


class TileArray:
    """Has the shape (rows, columns, *`item_shape`). A tile is done when its chunk exists.

    A chunk is written under another name and then renamed, so no reader sees half of one.
    Chunks carry a checksum: a damaged one reads as not done, and so is computed again.
    """

    def __init__(
        self,
        folder: Path,
        grid_shape: tuple[int, int],
        item_shape: tuple[int, ...],
        dtype: str,
        attributes: Mapping[str, Any] | None = None,
        level: int = 1,
    ) -> None:
        """`level` is Zstandard's. A higher one is slower to write, and no slower to read."""
        self.folder, self._level = folder, level
        self.item_shape, self._dtype = item_shape, np.dtype(dtype).newbyteorder("<")
        chunks = {"chunk_shape": [1, 1, *item_shape]}
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [*grid_shape, *item_shape],
            "data_type": dtype,
            "chunk_grid": {"name": "regular", "configuration": chunks},
            "chunk_key_encoding": {"name": "v2", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "zstd", "configuration": {"level": level, "checksum": True}},
            ],
            "attributes": {"format_version": FORMAT_VERSION, **(attributes or {})},
        }
        self._metadata = json.dumps(metadata, indent=1).encode()
        with suppress(OSError):
            if (folder / "zarr.json").read_bytes() == self._metadata:
                return
        self._put("zarr.json", self._metadata)

    def done(self) -> set[Tile]:
        """The tiles that have a chunk."""
        keys = (name.split(".") for name in self._names())
        return {Tile(int(key[0]), int(key[1])) for key in keys if "".join(key).isdigit()}

    def lacking(self, tiles: Iterable[Tile]) -> list[Tile]:
        """Those of `tiles` that have no chunk."""
        names = set(self._names())
        return [tile for tile in tiles if self._name(tile) not in names]

    def size(self, tile: Tile) -> int:
        """The bytes of a tile's chunk, or 0 if it has none."""
        try:
            return os.path.getsize(f"{self.folder}/{self._name(tile)}")  # noqa: PTH202
        except FileNotFoundError:
            return 0

    def read(self, tiles: Iterable[Tile]) -> Iterator[tuple[Tile, NDArray[Any]]]:
        """Yield those of `tiles` that are done and undamaged, as read-only arrays."""
        for tile in tiles:
            path = f"{self.folder}/{self._name(tile)}"
            try:
                with open(path, "rb") as file:  # noqa: PTH123
                    data = zstd.decompress(file.read())
                item = np.frombuffer(data, self._dtype).reshape(self.item_shape)
            except (OSError, RuntimeError, ValueError, MemoryError):
                continue
            yield tile, item

    def write(self, tile: Tile, item: NDArray[Any]) -> None:
        data = np.ascontiguousarray(item, self._dtype).reshape(self.item_shape)
        self._put(self._name(tile), zstd.compress(data, self._level, True))

    def discard(self, tile: Tile) -> None:
        """Delete a tile's chunk, so that it is computed again."""
        with writing(self.folder):
            (self.folder / self._name(tile)).unlink(missing_ok=True)

    def _name(self, tile: Tile) -> str:
        return f"{tile.row}.{tile.column}{'.0' * len(self.item_shape)}"

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.folder)  # noqa: PTH208
        except FileNotFoundError:
            return []

    def _put(self, name: str, data: bytes) -> None:
        partial = self.folder / f".{uuid.uuid4().hex}.partial"
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(data)
                partial.replace(self.folder / name)
            except OSError:
                partial.unlink(missing_ok=True)
                raise
