"""What follows from many tiles of the layers, kept in one piece because that loads far faster.

A snapshot adds nothing to what the layers hold. Without it, or with a damaged one, nothing is lost.
"""

import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugin_server.core.files import replacing
from plugin_server.errors import StorageError
from plugin_server.index.layer import digest_of
from plugin_server.index.tile_array import FORMAT_VERSION

Arrays = Mapping[str, NDArray[Any]]


class Snapshot:
    """Named arrays under a `key`, which must name all that they depend on.

    Of each `kind`, the `keep` that were written last are kept.
    """

    def __init__(self, index_folder: Path, kind: str, key: object, keep: int = 8) -> None:
        self._kind, self._keep = kind, keep
        self._path = index_folder / "snapshots" / f"{kind}-{digest_of([FORMAT_VERSION, key])}.npz"

    def read(self) -> Arrays | None:
        """The archive's checksums cover each array's shape as well as its values."""
        try:
            with zipfile.ZipFile(self._path) as archive:
                return {
                    name.removesuffix(".npy"): _whole_array(archive, name)
                    for name in archive.namelist()
                } or None
        except Exception:  # absent or damaged; zipfile and numpy raise many kinds
            return None

    def write(self, arrays: Arrays, *, compress: bool = False) -> None:
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        with suppress(StorageError, OSError):  # a full disk should not fail the query
            with (
                replacing(self._path) as file,
                zipfile.ZipFile(file, "w", method, compresslevel=1) as archive,
            ):
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
            kept = sorted(self._path.parent.glob(f"{self._kind}-*"), key=_written_at)
            for old in kept[: -self._keep]:
                old.unlink()


def _whole_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """A member's checksum is only tested when it is read to its end."""
    with archive.open(name) as member:
        array: NDArray[Any] = np.lib.format.read_array(member)
        if member.read():
            raise ValueError(f"{name} is longer than its shape")
    return array


def _written_at(path: Path) -> int:
    return path.stat().st_mtime_ns
