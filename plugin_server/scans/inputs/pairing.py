"""Which file of drawings is whose: by the names in a folder, or by a column of the list."""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110, PTH112, PTH113

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path

from plugin_server.api.features import Feature
from plugin_server.errors import NotFoundError, RequestError
from plugin_server.runs.records import EntryKey, SlideEntry
from plugin_server.scans.inputs.slide_lists import NO_VALUE
from plugin_server.scans.inputs.sources import Reach, scene_suffix
from plugin_server.slides.opening import local_path

DRAWINGS_ENDING = re.compile(
    r"(\.(geo)?json|\.xml)?\.(gz|zip)$|\.((geo)?json|xml|annotations)$", re.IGNORECASE
)
_NUCLEI = r"nuclei|nucleus|cells?|detections?"
_REGIONS = r"rois?|regions?(ofinterest)?|annot(ation)?s?|drawings?|outlines?"
_FORMS = r"files?|paths?|names?|uri|(geo)?json|xml|qupath|asap|imagescope|aperio"


@dataclass(frozen=True)
class Paired:
    """The file or the features of each slide that has some."""

    place: str
    """Where they were sought, for a message."""
    files: dict[EntryKey, Path | list[Feature]] = field(default_factory=dict)

    def of(self, entry: SlideEntry, what: str) -> Path | list[Feature]:
        if found := self.files.get(entry.key):
            return found
        advice = (
            f'A scene needs a file whose name ends in "{suffix}.geojson". Or give {{series}}.'
            if (suffix := scene_suffix(entry))
            else "Add them, or leave the slide out."
        )
        raise NotFoundError(f"{entry.name} has no {what} in {self.place}.", remedy=advice)


def columns_of_files(slides: Sequence[SlideEntry], reach: Reach) -> dict[str, str]:
    """For each column that names drawings: "roi", "nuclei", or "" if it does not say."""
    found = {}
    for header in dict.fromkeys(name for entry in slides for name in entry.columns):
        cells = [cell for entry in slides if (cell := _cell(entry, header))]
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", header).lower())
        kinds = [
            kind
            for kind, things in (("nuclei", _NUCLEI), ("roi", _REGIONS))
            if any(re.fullmatch(f"({things})({_FORMS})*", word) for word in words)
        ]
        has_endings = any(map(DRAWINGS_ENDING.search, cells))
        is_plain = kinds and re.fullmatch(f"({_NUCLEI}|{_REGIONS}|{_FORMS})+", "".join(words))
        # `roi` and `region_file` can mean nothing else, but `region` may hold "left breast".
        says_files = (
            re.search(r"^rois?$|file|path|json|xml", "".join(words))
            or any(re.search(r"\w\.[a-z]{3,}$", cell) for cell in cells)
            or any(_is_named_after(entry, _cell(entry, header)) for entry in slides)
        )
        if (kinds and has_endings) or (is_plain and cells and says_files):
            found[header] = kinds[0]
        # A run's own summary names its results in a column `geojson`.
        elif is_plain or (has_endings and not cells[0].startswith("results/")):
            files = from_column(header, slides, reach).files.values()
            if any(isinstance(file, Path) and _is_drawing(file, reach) for file in files):
                found[header] = kinds[0] if kinds else ""
    return found


def from_column(column: str, slides: Sequence[SlideEntry], reach: Reach) -> Paired:
    """A relative path starts at the list's folder, or failing that at the working folder.

    A name without its ending is also sought in the two levels of folders below the list's.
    """

    @cache
    def drawings_in(folder: Path, depth: int) -> dict[str, list[Path]]:
        patterns = ("/".join(["[!.]*"] * level) for level in range(1, depth + 2))
        files = chain.from_iterable(map(folder.glob, patterns)) if reach.allows(folder) else ()
        return _by_stem(files, reach)

    paired = Paired(f"the column {column}")
    for entry in slides:
        if not (cell := _cell(entry, column).replace("\\", "/")):
            continue
        listed, suffix = Path(entry.source).parent, scene_suffix(entry)
        paths = [base / local_path(cell) for base in (listed, Path.cwd())]
        there = [path for path in paths if reach.allows(path) and os.path.isfile(path)][:1]
        if suffix or not (there or DRAWINGS_ENDING.search(cell)):
            stem = _stem(paths[0].name) + suffix
            places = [(path.parent, 0) for path in paths] + [(listed, 2)] * ("/" not in cell)
            there = next(filter(None, (drawings_in(*at).get(stem) for at in places)), [])
        if len(there) > 1:
            raise RequestError(f"{cell} could be {there[0]} or {there[1]}. Give the file's path.")
        if there or not suffix:
            paired.files[entry.key] = (there or paths)[0]
    return paired


def from_folder(folder: Path, slides: Sequence[SlideEntry], reach: Reach) -> Paired:
    """Pair a.svs with a.svs.geojson or a.geojson. One slide may be given its file directly."""
    if not os.path.exists(folder):
        raise NotFoundError(f"There is no folder {folder}. Check the name.")
    if not os.path.isdir(folder):
        if len(slides) > 1:
            raise RequestError(
                f"{folder} is one file, but each slide and scene needs its own. "
                "Give a folder of files that are named after them."
            )
        return Paired(str(folder), {slides[0].key: folder})
    by_stem = _by_stem(sorted(folder.rglob("[!.]*")), reach)
    paired, owners = Paired(str(folder)), dict[Path, SlideEntry]()
    for entry in slides:
        fits = {
            file: (len(file.parts), -rank)
            for rank, name in reversed(list(enumerate(names_of(entry))))
            for file in by_stem.get(name, ())
            if _lies_alike(file.relative_to(folder), entry)
        }
        for file in (file for file, fit in fits.items() if fit == max(fits.values())):
            if entry.key in paired.files:
                clash = f"Both {paired.files[entry.key]} and {file} are named after {entry.name}."
            elif owners.setdefault(file, entry) is not entry:
                clash = f"{file} could belong to {owners[file].name} or to {entry.name}."
            else:
                paired.files[entry.key] = file
                continue
            raise RequestError(f"{clash} Name each slide's file in a column of a slide list.")
    if not paired.files:
        raise RequestError(
            f"No GeoJSON or XML file in {folder} is named after a slide. For {slides[0].name}, it "
            f"would be {Path(slides[0].path).stem}{scene_suffix(slides[0])}.geojson, in that "
            "folder or in one that is named like the slide's."
        )
    return paired


def names_of(entry: SlideEntry) -> Iterator[str]:
    """What a slide's file may be called, without its ending: the most exact name first."""
    suffix = scene_suffix(entry)
    for name in (Path(entry.name.removesuffix(suffix)).name, Path(entry.path).name):
        stem = re.sub(r"\.[a-z][a-z0-9]*$", "", _plain(name))
        yield from (each + suffix for each in (_plain(name), stem, stem.removesuffix(".ome")))


def _is_named_after(entry: SlideEntry, cell: str) -> bool:
    names = "|".join(map(re.escape, names_of(entry)))
    return bool(re.search(rf"(?<![^\W_])({names})(?![^\W_])", _plain(cell))) and " " not in cell


def _lies_alike(file: Path, entry: SlideEntry) -> bool:
    """Whether each folder of `file` is one of the slide's, in order. site1/001 is not site2's."""
    own = iter(map(_plain, (*Path(entry.path).parts, Path(entry.path).stem)))
    return all(_plain(name) in own for name in file.parent.parts)


def _by_stem(files: Iterable[Path], reach: Reach) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in files:
        is_xml = file.suffix.lower() == ".xml"
        if DRAWINGS_ENDING.search(file.name) and (not is_xml or _is_drawing(file, reach)):
            found.setdefault(_stem(file.name), []).append(file)
    return found


def _is_drawing(file: Path, reach: Reach) -> bool:
    """XML and JSON files beside slides more often hold a scanner's or a clinic's records."""
    if not (reach.allows(file) and os.path.isfile(file)):
        return False
    with suppress(OSError), file.open("rb") as content:
        head = content.read(4096).replace(b"\0", b"")
        marks = rb'<(ASAP_)?Annotations\b|"(Feature(Collection)?|geometry|coordinates)"'
        return bool(re.search(marks, head)) or ".geojson" in file.name.lower()
    return False


def _cell(entry: SlideEntry, column: str) -> str:
    cell = entry.columns.get(column, "")
    return "" if cell.lower() in NO_VALUE else cell


def _stem(name: str) -> str:
    return _plain(DRAWINGS_ENDING.sub("", name))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
