"""Naming a slide by its content."""

import hashlib
from functools import lru_cache
from pathlib import Path

_WHOLE_FILE_LIMIT = 256 << 20
_SAMPLES = 64
_SAMPLE_BYTES = 64 << 10


def fingerprint(path: Path) -> str:
    """A digest of the slide's files, whatever their names.

    A file of up to 256 MiB is hashed whole. A larger one is sampled, and its time of
    modification is mixed in so that an edit between the samples is still noticed.
    """
    digests = []
    for file in _files_of(path):
        status = file.stat()
        digests.append(_digest(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _files_of(path: Path) -> list[Path]:
    match path.suffix.lower():
        case ".mrxs":
            others = list(path.with_suffix("").glob("*"))
        case ".dcm":
            others = [file for file in path.parent.iterdir() if file.suffix.lower() == ".dcm"]
        case ".vms" | ".vmu":
            others = [file for file in path.parent.iterdir() if file.name.startswith(path.stem)]
        case _:
            others = []
    return [path, *sorted(file for file in others if file != path and file.is_file())]


@lru_cache(maxsize=4096)
def _digest(path: Path, size: int, modified_ns: int, _changed_ns: int) -> bytes:
    with path.open("rb") as file:
        if size <= _WHOLE_FILE_LIMIT:
            return hashlib.file_digest(file, "sha256").digest()
        digest = hashlib.sha256(f"{size} {modified_ns}".encode())
        for sample in range(_SAMPLES):
            file.seek(sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
        return digest.digest()
