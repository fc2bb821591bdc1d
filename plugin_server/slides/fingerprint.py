"""Naming a slide by its content."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from plugin_server.errors import UnreadableSlideError

_WHOLE_FILE_LIMIT = 256 << 20
_SAMPLES = 64
_SAMPLE_BYTES = 64 << 10
_WATCHED_FILES = 256


class SlideAccessError(UnreadableSlideError):
    """A slide's file changed or went out of reach. Unlike damage, this may pass."""


class FileWatch:
    """Notices when a slide's files are replaced, moved or written to after it was made.

    Of the many chunks of an OME-Zarr, it watches the metadata and an even sample of the rest.
    """

    def __init__(self, path: Path) -> None:
        self._name = path.name
        files = files_of(path)
        shallow = sorted(files, key=lambda file: len(file.parts))[:_WATCHED_FILES]
        watched = {*shallow, *files[:: len(files) // _WATCHED_FILES + 1]}
        self.stamps = tuple((file.absolute(), _stamp(file)) for file in sorted(watched))

    def check(self) -> None:
        """Raise `SlideAccessError` unless every file is as it was."""
        try:
            if all(_stamp(file) == stamp for file, stamp in self.stamps):
                return
            cause = "was replaced or changed"
        except OSError as error:
            cause = f"went out of reach ({error.strerror})"
        raise SlideAccessError(
            f"{self._name} {cause} while it was being read, so that work was dropped. "
            "Ask again once the file is in place."
        )


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def fingerprint(path: Path) -> str:
    """A digest of the slide's files, whatever their names.

    A file of up to 256 MiB is hashed whole. A larger one is sampled, and its time of
    modification is mixed in so that an edit between the samples is still noticed.
    """
    if is_zarr(path):
        return _listing_digest(path)
    digests = [_digest(file, _stamp(file)) for file in files_of(path)]
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in ("zarr.json", ".zgroup"))


def files_of(path: Path) -> list[Path]:
    """Every file that a reader may open for the slide at `path`."""
    if path.is_dir():
        if is_zarr(path):
            walk = os.walk(path)
            return sorted(
                Path(top, name) for top, folders, names in walk for name in folders + names
            )
        return _dicom_files(path)
    if path.suffix.lower() == ".mrxs":
        others = sorted(path.with_suffix("").glob("*"))
    elif path.suffix.lower() in (".vms", ".vmu"):
        others = sorted(file for file in path.parent.iterdir() if file.name.startswith(path.stem))
    elif has_dicom_header(path) and (series := series_of(path)):
        return [file for file in _dicom_files(path.parent) if series_of(file) == series]
    else:
        others = []
    return [path, *(file for file in others if file != path and file.is_file())]


def series_of(file: Path) -> str:
    """The id that the files of one DICOM slide share. Empty if it cannot be read."""
    import pydicom

    tag = "SeriesInstanceUID"
    try:
        return str(pydicom.dcmread(file, stop_before_pixels=True, specific_tags=[tag])[tag].value)
    except Exception:  # pydicom raises many kinds on a damaged header
        return ""


def _dicom_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.is_file() and has_dicom_header(file))


def has_dicom_header(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _listing_digest(folder: Path) -> str:
    """Chunks are too many to read: their names, sizes and times stand for them."""
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files_of(folder)):
        status = file.stat()
        digest.update(
            repr((str(file.relative_to(folder)), status.st_size, status.st_mtime_ns)).encode()
        )
    return digest.hexdigest()[:32]


@lru_cache(maxsize=4096)
def _digest(path: Path, stamp: tuple[int, ...]) -> bytes:
    size, modified_ns = stamp[:2]
    with path.open("rb") as file:
        if size <= _WHOLE_FILE_LIMIT:
            return hashlib.file_digest(file, "sha256").digest()
        digest = hashlib.sha256(f"{size} {modified_ns}".encode())
        for sample in range(_SAMPLES):
            file.seek(sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
        return digest.digest()
