"""Keeping the cache under its limit by removing the indexes that were used longest ago."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from plugin_server.errors import LimitError

IN_USE_S = 3600
"""An index used this recently may be in use by another process, and is never removed."""


def record_use(index: Path, grew: bool = False) -> None:
    """Keep the index's size in a file of its own, whose time is that of the last use."""
    marker = index.parent / "usage" / index.name
    with suppress(OSError):  # a query on a cache that cannot be written is still worth answering
        marker.parent.mkdir(exist_ok=True)
        changed = max(entry.stat().st_mtime_ns for entry in index.iterdir())
        if not grew and marker.exists() and marker.stat().st_mtime_ns > changed:
            marker.touch()
        else:
            marker.write_text(str(sum(file.stat().st_size for file in index.rglob("*"))))


def make_room(index: Path, limit_gb: float) -> None:
    """Call this before adding to `index`. The cache may exceed its limit by that one's size."""
    cache, held = index.parent, []
    for marker in (cache / "usage").glob("*.zarr"):
        with suppress(OSError, ValueError):
            if marker.name != index.name and (cache / marker.name).exists():
                held.append((marker.stat().st_mtime, int(marker.read_text()), marker))
    excess = sum(size for _, size, _ in held) - limit_gb * 1e9
    for used_at, size, marker in sorted(held):
        if excess <= 0:
            return
        if time.time() - used_at < IN_USE_S:
            raise LimitError(
                f"The cache {cache} is over its {limit_gb:g} GB with indexes used in the last "
                "hour. Raise max_cache_gb, or wait."
            )
        shutil.rmtree(cache / marker.name, ignore_errors=True)
        marker.unlink(missing_ok=True)
        excess -= size


def keep_in_use(index: Path) -> None:
    """Call this now and then during long work."""
    with suppress(OSError):
        (index.parent / "usage" / index.name).touch()
