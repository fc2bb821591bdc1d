"""The files that users ask for, and telling them from files that are the user's own.

A table or a picture has no room for a mark, and an edited result keeps its mark. So the digest of
each file that is written is kept in the cache, under the digest of its path.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from plugin_server.core.files import replacing
from plugin_server.errors import RequestError, SlideQueryError


@contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """As `replacing`, and a later command may replace the file in its turn."""
    with replacing(path) as file:
        yield file
    with suppress(OSError, SlideQueryError):  # the result is written; at worst it stays protected
        if path.is_file():
            with replacing(_record_of(path)) as record:
                record.write(_digest(path))


def is_replaceable(path: Path) -> bool:
    """Whether there is nothing to lose: no content, or just what slidequery wrote there."""
    try:
        is_empty = not path.is_file() or not path.stat().st_size
        return is_empty or _record_of(path).read_bytes() == _digest(path)
    except OSError:
        return not os.path.lexists(path)


def check_outputs(*paths: Path | None, overwrite: bool) -> None:
    """Raise, before any work, if one of them would replace a file of the user's."""
    for path in filter(None, paths):
        if not (overwrite or is_replaceable(path)):
            raise RequestError(
                f"{path} exists, and is not known to be as slidequery wrote it.",
                remedy="Choose another name, or replace it with {overwrite}.",
                path=path,
            )


def _record_of(path: Path) -> Path:
    from plugin_server.core.settings import load_settings

    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return load_settings().cache / "written" / name


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
