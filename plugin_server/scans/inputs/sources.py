"""From a scan's INPUT to its slides."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH100, PTH110, PTH112, PTH113

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from plugin_server.core.jobs import Job
from plugin_server.errors import AccessError, NotFoundError, RequestError
from plugin_server.qupath import project_images
from plugin_server.runs.records import SlideEntry
from plugin_server.scans.inputs.discovery import Finder, FoundSlide, has_slide_ending, is_glob
from plugin_server.scans.inputs.slide_lists import name_under, read_slide_list
from plugin_server.slides.access import path_under
from plugin_server.slides.opening import local_path
from plugin_server.slides.scenes import scenes_in

_LARGEST_LIST_BYTES = 100 << 20


@dataclass(frozen=True)
class Reach:
    """The files that a scan may read: any, or if `roots` is given, those under them."""

    roots: Sequence[Path] | None = None

    def locate(self, name: str) -> Path:
        if self.roots is None:
            return Path(os.path.abspath(local_path(name)))
        return path_under(self.roots, name)

    def allows(self, path: Path) -> bool:
        try:
            self.locate(str(path))
        except AccessError:
            return False
        return True


def list_slides(text: str, reach: Reach, job: Job, notes: list[str]) -> list[SlideEntry]:
    """The slides of a folder, a glob, a slide, a slide list or a QuPath project."""
    finder, path = Finder(reach.allows, job.check), reach.locate(text)
    if os.path.isdir(path):
        entries = _in_folder(path, finder, reach)
    elif path.suffix.lower() == ".qpproj":
        entries = _in_project(path, reach)
    elif os.path.exists(path):
        entries = _in_file(path, finder, notes)
    elif is_glob(text):
        parts = local_path(text).parts
        fixed = _fixed_parts(parts, reach)
        base = reach.locate(str(Path(*parts[:fixed])))
        entries = _entries(finder.matching(base, parts[fixed:]), base)
    else:
        raise NotFoundError(f"There is no file or folder {text}. Check the name.")
    if not entries:
        raise RequestError(
            f"There are no slides in {text}. Give a folder of slides, a glob in quotes, a QuPath "
            "project, or a list with one slide file on each row."
        )
    if finder.companions:
        notes.append(f"Left out as pictures of a slide beside them: {finder.companions} files.")
    notes += [f"Could not look into the folder {folder}." for folder in finder.closed]
    return [entry.model_copy(update={"source": str(path)}) for entry in entries]


def with_scenes(
    slides: Sequence[SlideEntry], series: int | None, reach: Reach, job: Job
) -> list[SlideEntry]:
    """An entry for each scene of a file that has several, unless `series` or a project chooses."""
    entries = []
    for entry in slides:
        job.check()
        path = Path(entry.path)
        is_open = series is None and not entry.problem and reach.allows(path)
        scenes = scenes_in(path) if is_open else []
        if entry.series is None and len(scenes) > 1:
            names = {n: f"{entry.name} (series {n})" for n in scenes}
            entries += [entry.model_copy(update={"name": names[n], "series": n}) for n in scenes]
        else:
            # A project's number for a file's only scene must not be taken for its first plane.
            own = None if scenes == [entry.series] == [0] else entry.series
            entries.append(entry.model_copy(update={"series": series if own is None else own}))
    return entries


def scene_suffix(entry: SlideEntry) -> str:
    """What `with_scenes` added to the entry's name, if anything."""
    suffix = f" (series {entry.series})"
    return suffix if entry.name.endswith(suffix) else ""


def _fixed_parts(parts: Sequence[str], reach: Reach) -> int:
    """How many of a glob's first parts are plain names. A real folder may have [ in its name."""
    for count, part in enumerate(parts[:-1]):
        if is_glob(part) and not os.path.isdir(reach.locate(str(Path(*parts[: count + 1])))):
            return count
    return len(parts) - 1


def _entries(found: Sequence[FoundSlide], folder: Path) -> list[SlideEntry]:
    return [SlideEntry(name=name_under(one.known_as, folder), path=str(one.path)) for one in found]


def _in_folder(folder: Path, finder: Finder, reach: Reach) -> list[SlideEntry]:
    """A project's folder stands for the project, unless it holds slides itself."""
    entries, project = _entries(finder.in_folder(folder), folder), folder / "project.qpproj"
    if not entries and reach.allows(project) and os.path.isfile(project):
        return _in_project(project, reach)
    return entries


def _in_file(path: Path, finder: Finder, notes: list[str]) -> list[SlideEntry]:
    if has_slide_ending(path.name) or finder.is_one_slide(path):
        return _entries([FoundSlide(path, path)], path.parent)
    if path.stat().st_size > _LARGEST_LIST_BYTES:
        raise RequestError(
            f"{path} is too large for a list, and is not named like a slide. "
            "If it is one, put its name in a list under the header `slide`."
        )
    return read_slide_list(path, finder, notes)


def _in_project(project: Path, reach: Reach) -> list[SlideEntry]:
    entries: dict[object, SlideEntry] = {}
    names: set[str] = set()
    for image in project_images(project):
        hidden = image.path is not None and not reach.allows(image.path)
        entry = SlideEntry(
            name=f"{image.name} ({image.id})" if image.name in names else image.name,
            path=str(image.path or ""),
            mpp=image.mpp,
            from_project=True,
            no_crop=image.no_crop,
            series=image.series,
            stain_vectors=image.stain_vectors,
            columns=dict(image.metadata),
            problem="" if hidden else image.problem or "",  # opening it gives the refusal
        )
        entries.setdefault(entry.key, entry)
        names.add(image.name)
    return list(entries.values())
