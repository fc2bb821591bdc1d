"""Writing results into a project, and reading its objects, through paquo."""

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plugin_server.annotations.features import Feature, to_json
from plugin_server.errors import NotFoundError, RequestError, writing
from plugin_server.qupath.draft import Draft
from plugin_server.qupath.entries import (
    ProjectImage,
    image_of,
    project_file,
    project_images,
    read_document,
)
from plugin_server.qupath.locks import CLOSE_FIRST, sole_writer
from plugin_server.qupath.process import require_qupath, run_paquo
from plugin_server.slides.opening import local_path, open_slide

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

    def __str__(self) -> str:
        text = f"Added {self.added:,} objects to {self.project}"
        text += f"; {self.kept:,} were there already." if self.kept else "."
        backup = [f"The files that it replaced are in {self.backup}"] if self.backup else []
        return "\n".join([text, *backup, *self.warnings])


def write_project(project: PathLike, additions: Iterable[Addition]) -> ProjectReport:
    """Add features to a project, which is made if need be. It gets all of them or none."""
    file = project_file(project)
    require_qupath()
    existed = file.exists()
    if not existed:
        check_new(file)
    with writing(file), sole_writer(file), Draft(file) as draft:
        images = project_images(file) if file.exists() else []
        targets: dict[object, dict[str, Any]] = {}
        for addition in additions:
            key, target = _target(addition, images, file)
            lines = draft.folder / f"{len(targets)}.jsonl"
            target = targets.setdefault(key, {**target, "features": str(lines)})
            with Path(target["features"]).open("a", encoding="utf-8") as out:
                out.writelines(f"{to_json(feature)}\n" for feature in addition.features)
        draft.copy([image for image in images if image.id in targets])
        done = run_paquo("write", draft.file, draft.folder, targets=list(targets.values()))
        for entry in draft.new_entries():
            if problem := image_of(entry, draft.file).problem:
                raise RequestError(problem)
        new_images, backup = len(draft.new_entries()), draft.publish()
    warnings = (CLOSE_FIRST,) if existed and (done["added"] or new_images) else ()
    return ProjectReport(file, new_images, done["added"], done["kept"], backup, warnings)


def read_objects(
    project: PathLike, images: Sequence[ProjectImage] | None = None, *, detections: bool = False
) -> dict[str, list[Feature]]:
    """The saved annotations of `images` (default: all) as GeoJSON features, by entry id."""
    file = project_file(project)
    known = [str(entry["entryID"]) for entry in read_document(file)["images"]]
    ids = known if images is None else [image.id for image in images]
    if missing := set(ids) - set(known):
        raise NotFoundError(f"{file} has no entry {min(missing)}. List its images again.")
    require_qupath()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = {id: str(file.parent / "data" / id / "data.qpdata") for id in ids}
        run_paquo("read", file, folder, data=data, detections=detections)
        return {id: json.loads((folder / f"{id}.json").read_text("utf-8")) for id in ids}


def check_new(file: Path) -> None:
    """QuPath's `data` and `classifiers` must not mix with other files, or another project's."""
    others = (path for path in file.parent.glob("*") if not path.name.startswith("."))
    if next(others, None):
        raise RequestError(
            f"There is no project {file}, and its folder is not empty. "
            "Name an existing project, or an empty or new folder."
        )


def entry_for(images: Sequence[ProjectImage], slide: Path, no_crop: bool) -> ProjectImage | None:
    """The first entry that shows `slide` in the frame that `no_crop` stands for."""
    real = os.path.realpath(slide)
    same = [i for i in images if i.path and not i.problem and os.path.realpath(i.path) == real]
    exact = next((image for image in same if image.no_crop == no_crop), None)
    if exact is None and same and size_of(slide, True) == size_of(slide, False):
        return same[0]
    return exact


def size_of(path: Path, no_crop: bool) -> tuple[int, int]:
    slide = open_slide(path, crop=not no_crop)
    try:
        return round(slide.box.width), round(slide.box.height)
    finally:
        slide.close()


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
    if image := entry_for(images, path, addition.no_crop):
        return image.id, {"id": image.id}
    size = size_of(path, addition.no_crop)
    target = {"uri": Path(os.path.normpath(path)).as_uri(), "no_crop": addition.no_crop}
    return (os.path.realpath(path), size), {**target, "name": path.name, "size": size}
