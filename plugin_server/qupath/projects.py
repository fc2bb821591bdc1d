"""Writing results into a project through paquo."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plugin_server.api.features import Feature, locked_texts
from plugin_server.errors import NotFoundError, RequestError, writing
from plugin_server.qupath.draft import Draft
from plugin_server.qupath.entries import (
    ProjectImage,
    entries_of,
    entry_for,
    image_of,
    project_file,
    project_images,
    size_of,
)
from plugin_server.qupath.install import workflow_step
from plugin_server.qupath.locks import CLOSE_FIRST, sole_writer
from plugin_server.qupath.overlays import Overlay
from plugin_server.qupath.process import require_qupath, run_paquo
from plugin_server.slides.opening import local_path

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Addition:
    """Features for one image of a project."""

    slide: PathLike | ProjectImage
    """An entry, or a slide file. A file that the project lacks is added to it."""
    features: Iterable[Feature] = ()
    """Read once, one at a time."""
    no_crop: bool = False
    """The frame of `features`, if `slide` is a file."""
    mpp: float | None = None
    """Microns per pixel for a slide that is added, in place of what its file states."""
    series: int | None = None
    """Which of the file's images `features` are on, from 0, if `slide` is a file."""
    step: tuple[str, Mapping[str, object]] | None = None
    """A headless script and its arguments, such as `("find", {"text": "fat"})`, that would make
    `features` again. It is added to the image's workflow if the image changes."""
    overlay: Overlay | None = None
    """It replaces the image's overlay of that kind."""


@dataclass(frozen=True)
class ProjectReport:
    """What a write did, as read back from the saved files."""

    project: Path
    new_images: int
    added: int
    """New objects, and those that took the place of an outdated result."""
    kept: int
    """Objects that were there already, or that the user has reviewed or edited since."""
    backup: Path | None
    """The folder with the files that were overwritten."""
    warnings: tuple[str, ...] = ()
    measured: int = 0
    """Annotations and TMA cores that were there, and got new figures."""

    def __str__(self) -> str:
        images = f"{_counted(self.new_images, 'image')} and " if self.new_images else ""
        text = f"Added {images}{_counted(self.added, 'object')} to {self.project}"
        text += f"; {self.kept:,} were there already." if self.kept else "."
        text += f" Measured {_counted(self.measured, 'object')}." if self.measured else ""
        backup = [f"The files that it replaced are in {self.backup}"] if self.backup else []
        return "\n".join([text, *backup, *self.warnings])


def write_project(project: PathLike, additions: Iterable[Addition]) -> ProjectReport:
    """Add features to a project, which is made if need be. It gets all of them or none."""
    file = project_file(project)
    require_qupath()
    existed = file.exists()
    if not existed:
        _check_new(file)
    with writing(file), sole_writer(file), Draft(file) as draft:
        images = project_images(file) if file.exists() else []
        targets: dict[object, dict[str, Any]] = {}
        for addition in additions:
            key, target = _target(addition, images, file)
            lines = draft.folder / f"{len(targets)}.jsonl"
            target = targets.setdefault(key, {**target, "features": str(lines), "steps": []})
            properties = target.setdefault("properties", {})
            properties |= {addition.overlay.key: addition.overlay.text} if addition.overlay else {}
            target["steps"] += [workflow_step(*addition.step)] if addition.step else []
            with Path(target["features"]).open("a", encoding="utf-8") as out:
                out.writelines(f"{text}\n" for text in locked_texts(addition.features))
        draft.copy([image for image in images if image.id in targets])
        done = run_paquo("write", draft.file, draft.folder, targets=list(targets.values()))
        for entry in draft.new_entries():
            if problem := image_of(entry, draft.file).problem:
                raise RequestError(problem)
        new_images, backup = len(draft.new_entries()), draft.publish()
    overlaid = any(target["properties"] for target in targets.values())
    changed = done["added"] or done["measured"] or new_images or overlaid
    warnings = (CLOSE_FIRST,) if existed and changed else ()
    return ProjectReport(
        file, new_images, done["added"], done["kept"], backup, warnings, done["measured"]
    )


def entry_of_slide(
    project: PathLike, slide: PathLike, no_crop: bool, series: int | None = None
) -> ProjectImage | None:
    """The entry that a command on `slide` means, or None if the slide is not in the project yet."""
    file, path = project_file(project), local_path(os.fspath(slide))
    if not file.exists():
        _check_new(file)
        return None
    images = project_images(file)
    entry = entry_for(images, path, no_crop, series)
    others = [image for image in entries_of(images, path) if (image.series or 0) == (series or 0)]
    if entry is None and any(not other.problem for other in others):
        raise RequestError(
            f"{file} shows {path.name} {'cropped to its bounds' if no_crop else 'uncropped'}.",
            remedy="Leave out {no_crop}." if no_crop else "Add {no_crop}.",
        )
    if entry is None and others:
        raise RequestError(str(others[0].problem))
    return entry


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _check_new(file: Path) -> None:
    """QuPath's `data` must not mix with other files, or another project's."""
    if any(file.parent.glob("*.qpproj*")) or any(file.parent.glob("data/*")):
        raise RequestError(
            f"There is no project {file}, and its folder holds another project or a folder `data`. "
            "Name an existing project, or a new folder."
        )


def _target(
    addition: Addition, images: Sequence[ProjectImage], file: Path
) -> tuple[object, dict[str, Any]]:
    """What the child needs to find or make the entry, under a key that is the same for both."""
    if isinstance(addition.slide, ProjectImage):
        given = addition.slide
        image = next((i for i in images if (i.id, i.path) == (given.id, given.path)), None)
        if image is None:
            raise NotFoundError(f'{file} has no entry "{given.name}". List its images again.')
        if image.problem:
            raise RequestError(image.problem)
        return image.id, {"id": image.id}
    path = local_path(os.fspath(addition.slide)).absolute()
    if image := entry_for(images, path, addition.no_crop, addition.series):
        return image.id, {"id": image.id}
    size = size_of(path, no_crop=addition.no_crop, series=addition.series)
    target = {"uri": Path(os.path.normpath(path)).as_uri(), "no_crop": addition.no_crop}
    more = {"name": path.name, "size": size, "mpp": addition.mpp, "series": addition.series}
    return (os.path.realpath(path), size, addition.series or 0), target | more
