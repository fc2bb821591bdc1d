"""What follows from many tiles of the layers, kept in one piece because that loads far faster.

A snapshot adds nothing to what the layers hold. Without it, or with a damaged one, nothing is lost.
"""

import io
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import zstd
from numpy.typing import NDArray

from plugin_server.core.files import replacing
from plugin_server.errors import StorageError
from plugin_server.index.layer import digest_of
from plugin_server.index.tile_array import FORMAT_VERSION

Arrays = Mapping[str, NDArray[Any]]
RECENT_BYTES = 200 << 20
MOST_BANDS = 64
"""How many to keep of a kind of snapshot that a large slide has for each of its bands."""


class _Recent:
    """The arrays that this process used last, so that a server need not read them again."""

    def __init__(self) -> None:
        self._held: OrderedDict[Hashable, Arrays] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Arrays | None:
        with self._lock:
            if key in self._held:
                self._held.move_to_end(key)
            return self._held.get(key)

    def put(self, key: Hashable, arrays: Arrays) -> None:
        """The arrays become read-only, since other requests will get the same ones."""
        for array in arrays.values():
            array.flags.writeable = False
        with self._lock:
            self._held[key] = arrays
            while (
                sum(a.nbytes for each in self._held.values() for a in each.values()) > RECENT_BYTES
            ):
                self._held.popitem(last=False)


recent = _Recent()


class Snapshot:
    """Named arrays under a `key`, which must name all that they depend on.

    The file is one Zstandard frame with a checksum, of `.npy` arrays of which the first names the
    others. Of each `kind`, the `keep` that were written last are kept.
    """

    def __init__(self, index_folder: Path, kind: str, key: object, keep: int = 8) -> None:
        self._kind, self._keep = kind, keep
        self._path = index_folder / "snapshots" / f"{kind}-{digest_of([FORMAT_VERSION, key])}.zst"

    def read(self) -> Arrays | None:
        """Read-only arrays, or None if the file is absent or damaged."""
        try:
            identity = self._path, _written_at(self._path)
            if (arrays := recent.get(identity)) is None:
                data = io.BytesIO(zstd.decompress(self._path.read_bytes()))
                arrays = {name: np.load(data) for name in np.load(data).tolist()}
                recent.put(identity, arrays)
        except (OSError, RuntimeError, ValueError, EOFError, MemoryError):
            return None
        return arrays

    def write(self, arrays: Arrays) -> None:
        data = io.BytesIO()
        for array in (np.array(list(arrays)), *arrays.values()):
            np.save(data, array)
        with suppress(StorageError, OSError):  # a full disk should not fail the query
            with replacing(self._path) as file:
                file.write(zstd.compress(data.getbuffer(), 1, True))
            kept = sorted(self._path.parent.glob(f"{self._kind}-*"), key=_written_at)
            for old in kept[: -self._keep]:
                old.unlink()


def byte_planes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """The first byte of every value, then the second, and so on, which compresses far better."""
    return np.moveaxis(np.ascontiguousarray(values)[..., None].view(np.uint8), -1, 0).copy()


def from_byte_planes(planes: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """The inverse of `byte_planes`."""
    return np.stack(list(planes), axis=-1).view(dtype)[..., 0]


def _written_at(path: Path) -> int:
    return path.stat().st_mtime_ns
