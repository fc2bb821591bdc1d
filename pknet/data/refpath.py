"""RefPath annotations, as JSON lines or as the authors' `.pth` lists.

{"image": "10058.jpg", "bbox": [103, 40, 355, 270], "expression": "A dense cluster."}

`bbox` is x1, y1, x2, y2 in pixels, or null if nothing in the image matches. Of a list of
expressions the first is used. A line may add `knowledge` (sentences), `mpp` (µm per pixel) and
`magnification` (40 or 20), which otherwise comes from the file's name: testA or 40x, testB or 20x.
Both readers were tested on files made to the authors' layout, and never on RefPath itself.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

from PIL import Image

from pknet.data.samples import ImageFile, Sample
from pknet.errors import DataError
from pknet.result import Box

_MAGNIFICATION_IN_NAME = {40: r"test_?a(?![a-z])|(?<!\d)40x", 20: r"test_?b(?![a-z])|(?<!\d)20x"}
_MAGNIFICATION_BY_SIDE = {1024: 40, 2048: 20}
_OVERHANG = 0.02
"""The share of an image's side by which a box may stick out and still be clipped to it."""


class _Malformed(DataError):
    pass


def read_refpath(path: Path, images: Path | None = None, mpp: float | None = None) -> list[Sample]:
    """Read every record, or fail at the first bad one. Images lie in `images` or by the file."""
    folders = [path.parent, path.parent / "images", path.parent / "refpath_image"]
    find = cache(lambda name: _find_image(name, [images] if images else folders, mpp))
    named = [m for m, sign in _MAGNIFICATION_IN_NAME.items() if re.search(sign, path.stem, re.I)]
    magnification = named[0] if len(named) == 1 else None
    pickled = path.suffix.lower() in (".pth", ".pt")
    samples = []
    try:
        for place, record in _pickled_records(path) if pickled else _lines(path):
            try:
                parse = _from_tuple if pickled else _from_line
                samples.append(parse(record, find, magnification))
            except _Malformed as error:
                raise DataError(f"{path}, {place}: {error.cause}", remedy=error.remedy) from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not samples:
        raise DataError(f"{path} holds no annotations.")
    return samples


def _lines(path: Path) -> Iterator[tuple[str, Any]]:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}, line {number}: it is not UTF-8. Save it as UTF-8.") from None
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line := line.lstrip("\ufeff").strip():
            yield f"line {number}", line


def _pickled_records(path: Path) -> Iterator[tuple[str, Any]]:
    import torch

    with path.open("rb") as file:
        try:
            records = torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise anything
            raise DataError(
                f"Cannot read {path}: it is damaged, or holds more than plain values, and code "
                "in a file is never run. Use RefPath's own .pth files, or JSON lines."
            ) from error
    if not isinstance(records, list | tuple):
        raise DataError(f"{path} is not a list of RefPath records. Is it a checkpoint?")
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def _from_line(line: str, find: Callable[[str], ImageFile], magnification: int | None) -> Sample:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        why = getattr(error, "msg", "too deep or too long")
        raise _Malformed(f"it is not JSON ({why}). Write one whole object on each line.") from None
    keys = "image", "bbox", "expression"
    if missing := [key for key in keys if not isinstance(record, dict) or key not in record]:
        raise _Malformed(f"it has no {missing[0]!r}. Each line needs image, bbox and expression.")
    picture = find(_text(record["image"], "image"))
    if (mpp := record.get("mpp")) is not None:
        if type(mpp) not in (int, float) or not 0 < mpp < math.inf:
            raise _Malformed(f"mpp is {mpp!r:.60}. Give the image's µm per pixel as a number.")
        picture = replace(picture, mpp=mpp)
    expression = record["expression"]
    if isinstance(expression, list) and expression:
        expression = expression[0]
    expression = _text(expression, "expression")
    if expression.startswith("[") and expression.endswith("]"):
        expression = _text(expression[1:-1], "expression")
    box = None
    if record["bbox"] is not None:
        box = _inside(_numbers(record["bbox"]), picture, "x1, y1, x2, y2")
    magnification = record.get("magnification", magnification)
    if magnification not in (None, 20, 40):
        raise _Malformed(f"magnification is {magnification!r}. Give 40 or 20, or leave it out.")
    return Sample(picture, expression, box, _sentences(record.get("knowledge")), magnification)


def _from_tuple(record: Any, find: Callable[[str], ImageFile], magnification: int | None) -> Sample:
    if not isinstance(record, list | tuple) or len(record) != 6:
        raise _Malformed("expected six items: image, unused, box, expression, unused, knowledge.")
    picture = find(_text(record[0], "image"))
    x, y, width, height = _numbers(record[2])
    box = _inside((x, y, x + width, y + height), picture, "x, y, width, height")
    magnification = magnification or _MAGNIFICATION_BY_SIDE.get(max(picture.size))
    return Sample(
        picture, _text(record[3], "expression"), box, _sentences(record[5]), magnification
    )


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _Malformed(f"the {what} is {value!r:.60}. Give some text.")
    return " ".join(value.split())


def _sentences(value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    sentences = [value] if isinstance(value, str) else value
    if not isinstance(sentences, list | tuple) or not all(isinstance(s, str) for s in sentences):
        raise _Malformed(f"the knowledge is {value!r:.60}. Give a list of sentences.")
    return tuple(sentences)


def _numbers(value: Any) -> Box:
    listed = isinstance(value, list | tuple) and len(value) == 4
    if not listed or not all(type(n) in (int, float) and abs(n) < math.inf for n in value):
        raise _Malformed(f"the box is {value!r:.60}. Give a list of four numbers, in pixels.")
    return value[0], value[1], value[2], value[3]


def _inside(box: Box, picture: ImageFile, order: str) -> Box:
    (left, top, right, bottom), (width, height) = box, picture.size
    slack = _OVERHANG * max(width, height)
    clipped = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if right <= left or bottom <= top:
        problem = "has no area"
    elif max(box) <= 1:
        problem = "looks like shares of the image"
    elif min(left, top, width - right, height - bottom) < -slack or not (
        clipped[0] < clipped[2] and clipped[1] < clipped[3]
    ):
        problem = f"reaches outside {picture.path.name}, which is {width} × {height}"
    else:
        return clipped
    raise _Malformed(f"the box {problem}. Give it in pixels, as {order}.")


def _find_image(name: str, folders: list[Path], mpp: float | None) -> ImageFile:
    relative = PureWindowsPath(name)  # it reads both kinds of separator
    paths = [folder / part for part in (relative.as_posix(), relative.name) for folder in folders]
    for path in paths:
        try:
            with Image.open(path) as image:
                return ImageFile(path.absolute(), image.size, mpp)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError, Image.DecompressionBombError):
            raise _Malformed(f"{path} cannot be read as an image tile. Replace it.") from None
    raise _Malformed(
        f"the image {name} is not in {folders[0]}.", remedy="Name its folder with {images}."
    )
