"""From a path to a slide."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from plugin_server.errors import NotFoundError, UnreadableSlideError
from plugin_server.slides.fingerprint import fingerprint
from plugin_server.slides.slide import Slide
from plugin_server.slides.source import Source


def local_path(name: str) -> Path:
    """The path that a name or a `file:` URI stands for, in any spelling that QuPath uses."""
    uri = re.fullmatch(r"file:(?://localhost(?=/))?(/+)(.*)", name, re.IGNORECASE | re.DOTALL)
    if not uri:
        return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    rest = unquote(uri[2])
    if re.match(r"[A-Za-z]:/", rest):
        return Path(rest)
    return Path(("/" if len(uri[1]) in (1, 3) else "//") + rest)


def open_slide(
    path: Path,
    *,
    mpp: float | None = None,
    crop: bool = True,
    icc: bool = False,
    opener: Callable[[Path, str], Source] | None = None,
) -> Slide:
    """Open a slide, with an `opener` of path and fingerprint or else in this process.

    `mpp` overrides its pixel size, `crop` keeps to its scanned bounds, and `icc` converts its
    colours to sRGB by its own profile.
    """
    try:
        if not path.exists():
            raise NotFoundError(f"There is no file {path}. Check the name and the folder.")
        if not path.is_file() and not path.is_dir():
            raise UnreadableSlideError(f"{path} is not a file. Give the slide's own file.")
        identity = fingerprint(path)
    except OSError as error:
        raise UnreadableSlideError(
            f"Cannot read {path}: {error.strerror}. Check its name and permissions."
        ) from error
    if opener:
        source = opener(path, identity)
    else:
        from plugin_server.slides.formats import open_source

        source = open_source(path)
    name = path.name.encode(errors="replace").decode()
    slide = Slide(source, name, identity, mpp=mpp, crop=crop)
    try:
        if icc:
            slide.use_colour_profile()
    except BaseException:
        slide.close()
        raise
    return slide
