"""The images of a project, read from project.qpproj without a JVM."""

import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plugin_server.core.text import read_text
from plugin_server.errors import RequestError, SlideQueryError
from plugin_server.qupath.stains import stain_vectors_in
from plugin_server.slides.opening import local_path, open_slide

_USE_QUPATH = "Run the query inside QuPath, which sends the pixels as it shows them."
# In these, every reader takes each image as it is stored.
_ONE_FRAME = (".tif", ".tiff", ".svs", ".png", ".jpg", ".jpeg")


@dataclass(frozen=True)
class ProjectImage:
    """An entry of a project. Unless it has a `problem`, `path` opens in the entry's frame."""

    id: str
    name: str
    path: Path | None
    """The slide file, followed to its new place if it moved with the project."""
    no_crop: bool = False
    mpp: float | None = None
    """Microns per pixel as QuPath has them, which the user may have set. None if not square."""
    problem: str | None = None
    """Why boxes computed from `path` would not land on this entry's tissue, and what to do."""
    metadata: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The keys and values that the user gave the entry."""
    series: int | None = None
    """Which of the file's images the entry shows, from 0. None if it does not say."""
    stain_vectors: tuple[float, ...] = field(default=(), compare=False)
    """Of haematoxylin, DAB and the background, if the user has set them in QuPath and saved."""


def project_file(project: str | os.PathLike[str]) -> Path:
    """The .qpproj file that `project` names: itself, or the one in that folder."""
    path = Path(project).expanduser().absolute()
    if path.suffix.lower() == ".qpproj" and not path.is_dir():
        return path
    if path.is_file():
        raise RequestError(
            f"{path} is not a QuPath project. Give its project.qpproj or its folder."
        )
    found = sorted(path.glob("*.qpproj"))
    if len(found) > 1 and path / "project.qpproj" not in found:
        raise RequestError(f"{path} holds several projects. Name one, such as {found[0].name}.")
    return found[0] if len(found) == 1 else path / "project.qpproj"


def read_document(file: Path) -> dict[str, Any]:
    """The JSON of a project file."""
    try:
        document: dict[str, Any] = json.loads(read_text(file))
        if not all(isinstance(entry["entryID"], int) for entry in document["images"]):
            raise TypeError
    except (ValueError, KeyError, TypeError, RecursionError):
        raise RequestError(
            f"{file} is damaged, or is not a QuPath project. "
            f"QuPath keeps its previous state in {file.name}.backup."
        ) from None
    return document


def project_images(project: str | os.PathLike[str]) -> list[ProjectImage]:
    """The entries of a project (its .qpproj file or its folder), in its order."""
    file = project_file(project)
    document = read_document(file)
    return [image_of(entry, file, document.get("uri")) for entry in document["images"]]


def image_of(entry: dict[str, Any], file: Path, saved_at: str | None = None) -> ProjectImage:
    """One item of `images` in the project `file`, which was last saved at the URI `saved_at`."""
    identity = str(entry["entryID"]), str(entry.get("imageName") or f"Image {entry['entryID']}")
    try:
        builder = plain = entry["serverBuilder"]
        while "builder" in plain:
            plain = plain["builder"]
        uri = plain.get("uri", "")
        path = _relocated(local_path(uri), file, saved_at) if uri.startswith("file:") else None
        reason = _other_frame(builder, path)
        problem = reason and f'The project entry "{identity[1]}" {reason}. {_USE_QUPATH}'
        no_crop = "--no-crop" in plain.get("args", ())
        metadata = dict(entry.get("metadata") or {})
        vectors = stain_vectors_in(file.parent / "data" / identity[0] / "data.qpdata")
        return ProjectImage(
            *identity, path, no_crop, _mpp(builder), problem, metadata, _series(plain), vectors
        )
    except (KeyError, TypeError, AttributeError, ValueError):
        problem = f'The project entry "{identity[1]}" names no image. Add it again in QuPath.'
        return ProjectImage(*identity, None, problem=problem)


def entries_of(images: Sequence[ProjectImage], slide: Path) -> list[ProjectImage]:
    """Those that are backed by the file `slide`, in any frame."""
    real = os.path.realpath(slide)
    return [image for image in images if image.path and os.path.realpath(image.path) == real]


def entry_for(
    images: Sequence[ProjectImage], slide: Path, no_crop: bool, series: int | None = None
) -> ProjectImage | None:
    """The first entry that shows that `series` of `slide`, in the frame of `no_crop`."""
    usable = [
        image
        for image in entries_of(images, slide)
        if not image.problem and (image.series or 0) == (series or 0)
    ]
    exact = next((image for image in usable if image.no_crop == no_crop), None)
    if exact is not None or not usable:
        return exact
    sizes = {size_of(slide, no_crop=whole, series=series) for whole in (True, False)}
    return usable[0] if len(sizes) == 1 else None


def size_of(path: Path, *, no_crop: bool, series: int | None = None) -> tuple[int, int]:
    """The width and height of a slide in full-resolution pixels."""
    with open_slide(path, crop=not no_crop, series=series) as slide:
        return slide.frame.width, slide.frame.height


def _relocated(path: Path, file: Path, saved_at: str | None) -> Path:
    if os.path.exists(path) or not saved_at:  # noqa: PTH110 (Path's raises without permission)
        return path
    old_folder = local_path(saved_at).parent
    relative = posixpath.relpath(f"/{path.as_posix()}", f"/{old_folder.as_posix()}")
    moved = Path(os.path.normpath(file.parent / relative))
    return moved if os.path.exists(moved) else path  # noqa: PTH110


def _other_frame(builder: dict[str, Any], path: Path | None) -> str | None:
    kind = builder["builderType"]
    if kind in ("rotated", "cropped"):
        return f"is a {kind} view of its file"
    if kind != "uri":
        return f"is a transformed view of its file ({kind})"
    if path is None:
        return "is not a file on this computer"
    if "openslide" in builder["providerClassName"].lower():
        return None
    reader = builder["providerClassName"].rpartition(".")[2].removesuffix("ServerBuilder")
    reader = reader.replace("BioFormats", "Bio-Formats")
    series = _series(builder)
    if path.suffix.lower() in _ONE_FRAME and _has_size(path, series, builder.get("metadata", {})):
        return None
    which = f"series {series} of its file, " if series else ""
    return f"is {which}opened by {reader}, whose frame may differ from OpenSlide's"


def _series(builder: dict[str, Any]) -> int | None:
    args = " ".join(builder.get("args", ())).replace("=", " ").split()
    return int(args[args.index("--series") + 1]) if "--series" in args[:-1] else None


def _has_size(path: Path, series: int | None, metadata: dict[str, Any]) -> bool:
    try:
        size = size_of(path, no_crop=False, series=series)
    except SlideQueryError:
        return not series  # if the whole file is unreadable, opening it gives the better message
    flat = metadata.get("sizeZ", 1) == metadata.get("sizeT", 1) == 1
    return flat and size == (metadata.get("width"), metadata.get("height"))


def _mpp(builder: dict[str, Any]) -> float | None:
    calibration = builder.get("metadata", {}).get("pixelCalibration", {})
    sides = [calibration.get(side, {}) for side in ("pixelWidth", "pixelHeight")]
    if any(side.get("unit") != "µm" for side in sides):
        return None
    x, y = (float(side["value"]) for side in sides)
    return x if 0.01 <= x <= 100 and abs(x - y) <= 0.01 * x else None
