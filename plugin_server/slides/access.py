"""Which files a server's clients may open."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from plugin_server.errors import AccessError, RequestError
from plugin_server.slides.fingerprint import files_of
from plugin_server.slides.opening import local_path


def path_under(roots: Sequence[Path], name: str) -> Path:
    """The real path of `name`, which must lie under a root. A relative name is tried in each.

    Links are followed first, and the refusal does not tell whether the file exists.
    """
    candidates = [Path(os.path.realpath(root / local_path(name))) for root in roots]
    allowed = [path for path in candidates if any(map(path.is_relative_to, roots))]
    if not allowed:
        raise AccessError(
            f"{name} is outside the folders that this server shares. "
            "Move the slide into one, or start the server with --root for its folder."
        )
    existing = set(filter(os.path.exists, allowed))
    if len(existing) > 1:
        raise RequestError(f"Several of the server's folders hold {name}. Give its whole path.")
    return existing.pop() if existing else allowed[0]


def require_parts_under(roots: Sequence[Path], slide: Path) -> None:
    """A slide of several files could reach out of the roots through a link among them."""
    with suppress(OSError):  # opening it will say what is wrong
        for part in files_of(slide) if slide.is_file() or slide.is_dir() else ():
            if part.is_symlink() or part.parent.is_symlink():
                path_under(roots, str(part))
