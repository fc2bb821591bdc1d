"""From a path to a slide."""

import os
import re
from collections.abc import Callable, Hashable
from pathlib import Path
from urllib.parse import unquote

from plugin_server.core.text import encodable
from plugin_server.errors import NotFoundError, RequestError, UnreadableSlideError
from plugin_server.slides.fingerprint import FileWatch, fingerprint
from plugin_server.slides.slide import Slide
from plugin_server.slides.source import Source


def local_path(name: str) -> Path:
    """The path that a name or a `file:` URI stands for, in any spelling that QuPath uses."""
    uri = re.fullmatch(r"file:(?://localhost(?=/))?(/+)(.*)", name, re.IGNORECASE | re.DOTALL)
    rest = unquote(uri[2]) if uri else name
    if "\0" in rest:
        raise RequestError(f"{name[:200]!r} holds a zero byte, which no file's name can. Check it.")
    if not uri:
        return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on an unknown user)
    if re.match(r"[A-Za-z]:/", rest):
        return Path(rest)
    return Path(("/" if len(uri[1]) in (1, 3) else "//") + rest)


def open_slide(
    path: Path,
    *,
    mpp: float | None = None,
    crop: bool = True,
    icc: bool = False,
    series: int | None = None,
    opener: Callable[[Path, Hashable, int | None], Source] | None = None,
) -> Slide:
    """Open a slide, in this process unless an `opener` (such as `Readers.open`) is given.

    `mpp` overrides its µm per pixel, `crop` keeps to its scanned bounds, and `icc` converts its
    colours to sRGB by its own profile. `series` picks one of several scenes or planes, from 0.
    """
    try:
        if not path.exists():
            raise NotFoundError(f"There is no file {path}. Check the name and the folder.")
        if not path.is_file() and not path.is_dir():
            raise UnreadableSlideError(f"{path} is not a file. Give the slide's own file.")
        watch = FileWatch(path)
        identity = fingerprint(path)
    except OSError as error:
        raise UnreadableSlideError(
            f"Cannot read {path}: {error.strerror}. Check its name and permissions."
        ) from error
    if opener:
        source = opener(path, (identity, watch.stamps), series)
    else:
        from plugin_server.slides.formats import open_source

        source = open_source(path, series)
    slide = Slide(source, encodable(path.name), identity, mpp=mpp, crop=crop, watch=watch)
    try:
        slide.check_unchanged()
        if icc:
            slide.use_colour_profile()
    except BaseException:
        slide.close()
        raise
    return slide
