"""A list of slides, with their pixel sizes and whatever else its columns say.

The slide column is the one that holds slide files, or of several the one headed `slide`, `path` or
the like. A cell is a path, a `file:` URI, or a name without its ending, which is sought in the
list's folder and below it. A column headed `mpp`, `µm/px` or `pixel size` overrules the files.
Other columns pass through as text. Whatever could be read in two ways is an error.
"""

# Where a folder is closed to us, os.path says no, but Path raises.
# ruff: noqa: PTH110

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from plugin_server.errors import RequestError
from plugin_server.runs.records import SlideEntry
from plugin_server.scans.inputs.discovery import Finder, FoundSlide, has_slide_ending
from plugin_server.scans.inputs.names import ByName
from plugin_server.scans.inputs.tables import (
    InputTable,
    ListRow,
    named_header,
    plain_name,
    read_table,
)
from plugin_server.slides.opening import local_path

_SLIDE_COLUMNS = {
    thing + part
    for thing in ("", "slide", "image", "wsi", "file", "full")
    for part in ("", "s", "path", "paths", "file", "files", "name", "filename", "filepath", "uri")
} - {"", "s", "full", "fulls", "name"}
_ID_COLUMNS = {"slideid", "imageid", "wsiid"}
_LENGTH = r"([nmcu]m|microns?|(micro|nano|milli)met(er|re)s?)"
_MPP_NAME = r"(mpp|pixel(size|width|spacing)|(um|microns?|micromet(er|re)s?)(per)?(px|pixel))"
_MPP_DETAIL = (
    rf"([xy]|in|at|of|per|px|pixels?|{_LENGTH}|mpp|[0-9]+x|l(evel)?0|width|height"
    r"|value|base|native|slide|scan(ner)?|override)"
)
_MPP_COLUMN = re.compile(rf"{_MPP_NAME}{_MPP_DETAIL}{{0,8}}")
"""A name for the pixel size with at most its axis, unit or level. MPP is also a cell and a gene."""
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
NO_VALUE = ("", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")


def read_slide_list(path: Path, finder: Finder, notes: list[str]) -> list[SlideEntry]:
    """Relative paths start at the list's folder, or failing that at the working folder."""
    return _SlideList(path, finder, notes).entries()


def name_under(path: Path, folder: Path) -> str:
    """`path` from `folder` on, or whole if it lies elsewhere."""
    if path in (folder, folder.parent / f"{folder.name}.mrxs"):
        return path.name
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


class _SlideList:
    def __init__(self, path: Path, finder: Finder, notes: list[str]) -> None:
        self._folder, self._finder, self._notes = path.parent, finder, notes
        self._by_id = False
        """Whether the list names its slides without their endings."""
        self._table: InputTable = read_table(path, self._find_header)
        if not self._names_a_file(self._table):  # R's write.table parts its columns by spaces
            with suppress(RequestError):
                spaced = read_table(path, self._find_header, " ")
                if spaced.header and self._names_a_file(spaced):
                    self._table = spaced
        if not any(self._is_slide(cell) for row in self._table.rows for cell in row.cells):
            self._by_id = True
            self._table = read_table(path, self._find_header)

    def entries(self) -> list[SlideEntry]:
        first_seen: dict[str, tuple[ListRow, SlideEntry]] = {}
        for row, entry in self._from_columns() if self._table.header else self._from_lines():
            earlier, same = first_seen.setdefault(entry.path, (row, entry))
            if same != entry:
                raise self._table.error(
                    row,
                    f"{entry.name} is in row {earlier.number} too, with other values. Keep one.",
                )
        return [entry for _, entry in first_seen.values()]

    def _names_a_file(self, table: InputTable) -> bool:
        cells = (cell for row in table.rows for cell in row.cells)
        return any(has_slide_ending(cell) and self._exists(cell) for cell in cells)

    @property
    def _slide_headers(self) -> set[str]:
        return _SLIDE_COLUMNS | _ID_COLUMNS if self._by_id else _SLIDE_COLUMNS

    def _find_header(self, rows: Sequence[ListRow]) -> int | None:
        """A row that names a slide column, or else the one above the first slide."""
        with_slides = (at for at, row in enumerate(rows) if any(map(self._is_slide, row.cells)))
        first = next(with_slides, len(rows))
        at = named_header(rows[:first], self._slide_headers)
        if at is None and 0 < first < len(rows):
            above, below = rows[first - 1], rows[first]
            return first - 1 if len(above.filled) > 1 and len(below.filled) > 1 else None
        return at

    def _from_lines(self) -> Iterator[tuple[ListRow, SlideEntry]]:
        begun = False
        for row in self._rows():
            text = row.filled[0]
            parts = [part.strip('" ') for part in re.split(r"[\t;,|]", text)]
            is_split = len(parts) > 1 and any(map(self._is_slide, parts))
            if len(row.filled) > 1 or (is_split and self._splits(text, parts)):
                raise self._table.error(
                    row,
                    "it has several cells, but the list has no header to say what they are. "
                    "Add one, such as slide,mpp.",
                )
            begun = begun or self._is_slide(text)
            if begun:
                yield row, self._entry(row, text)
            else:
                self._notes.append(f"Row {row.number} of the list was taken for a title: {text}")

    def _splits(self, text: str, parts: list[str]) -> bool:
        """A file's name may hold a comma, as in "case 1, block 2.svs"."""
        only_last = not any(map(self._is_slide, parts[:-1])) and not self._exists(parts[-1])
        return not self._exists(text) and not only_last

    def _from_columns(self) -> Iterator[tuple[ListRow, SlideEntry]]:
        table, rows = self._table, self._rows()
        assert table.header
        column = self._slide_column(rows)
        sizes = list(self._mpp_columns(table.header))
        for row in rows:
            others = table.other_cells(row, [column, *sizes])
            if not row[column]:
                raise table.error(row, "it names no slide. Give one, or delete the row.")
            values = {mpp for at in sizes if (mpp := self._mpp(row, at))}
            if values and max(values) > 1.01 * min(values):
                raise table.error(row, "it gives two pixel sizes. Keep one such column.")
            update = {"mpp": min(values, default=None), "columns": others}
            yield row, self._entry(row, row[column]).model_copy(update=update)

    def _mpp_columns(self, header: ListRow) -> Iterator[int]:
        for column, name in enumerate(header.cells):
            if _MPP_COLUMN.fullmatch(plain_name(name)) and not re.search("[%#+]", name):
                if re.search(r"(?i)(?<![a-z])[nmc]m(?![a-z])|nanomet|millimet", name):
                    raise self._table.error(header, f"{name!r} is not in µm. Convert it to µm/px.")
                yield column
            elif re.match(_MPP_NAME, plain_name(name)):
                self._notes.append(
                    f"The column {name!r} was not taken for the pixel size. "
                    "If it is that, head it `mpp`."
                )

    def _slide_column(self, rows: Sequence[ListRow]) -> int:
        """Headers such as `slide` often stand over identifiers, so the cells decide."""
        table = self._table
        assert table.header
        named = table.columns(self._slide_headers)

        def merit(column: int) -> tuple[bool, bool, bool]:
            cells = [row[column] for row in rows]
            return any(map(self._is_slide, cells)), column in named, any(map(self._exists, cells))

        merits = [merit(column) for column in range(len(table.header.cells))]
        best = [column for column, its in enumerate(merits) if its == max(merits)]
        for row in rows:
            if len({self._path(row[column]) for column in best}) > 1:
                names = " and ".join(table.header[column] for column in best)
                raise table.error(
                    row, f"{names} could each be the slide. Head only the right column `slide`."
                )
        return best[0]

    def _mpp(self, row: ListRow, column: int) -> float | None:
        text = unicodedata.normalize("NFKC", row[column])
        if text.lower() in NO_VALUE:
            return None
        number = re.fullmatch(r"\+?([0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?)\s*(\D*)", text)
        if number and re.fullmatch(r"mpp|(um|microns?)?((per)?(px|pixel))?", plain_name(number[2])):
            value = float(number[1].replace(",", "."))
            if 0.01 <= value < 10 and "%" not in text:
                return value
        raise self._table.error(
            row,
            f"{text!r} is not a pixel size. Give µm/px (about 0.25 for 40× and 0.5 for 20×), "
            "or leave the cell empty.",
        )

    def _rows(self) -> list[ListRow]:
        """Without comments and totals."""
        return [row for row in self._table.rows if not self._is_comment(row)]

    def _is_comment(self, row: ListRow) -> bool:
        """An identifier or a file's name may start with # too."""
        first, *rest = row.filled
        is_marked = first[0] == "#" or plain_name(first) in ("total", "sum", "mean", "average")
        return is_marked and not self._exists(first) and not any(map(self._is_slide, rest))

    def _entry(self, row: ListRow, text: str) -> SlideEntry:
        try:
            found = self._look_for(text, row) or self._finder.one(self._path(text))
        except RequestError as error:
            raise self._table.error(row, str(error)) from None
        return SlideEntry(name=name_under(found.known_as, self._folder), path=str(found.path))

    def _look_for(self, text: str, row: ListRow) -> FoundSlide | None:
        """The slide that a cell stands for, if the cell is not its path.

        The Genomic Data Commons puts each file in a folder named by another cell of its row.
        """
        if self._exists(text) and not (self._by_id and self._named(text)):
            return None
        if has_slide_ending(text) and not any(map(_UUID.fullmatch, row.cells)):
            return None
        found = self._named(text)
        in_own_folder = [one for one in found if one.path.parent.name in row.cells]
        found = in_own_folder if in_own_folder or has_slide_ending(text) else found
        if len(found) > 1:
            first, second = (name_under(one.known_as, self._folder) for one in found[:2])
            raise RequestError(f"{text} could be {first} or {second}. Give the file's path.")
        return found[0] if found else None

    def _named(self, text: str) -> list[FoundSlide]:
        return self._slides_below.called(text)

    @cached_property
    def _slides_below(self) -> ByName[FoundSlide]:
        """The slides in the list's folder and below it."""
        found = replace(self._finder, closed=[]).in_folder(self._folder)
        return ByName((name_under(one.known_as, self._folder), one) for one in found)

    def _is_slide(self, text: str) -> bool:
        if has_slide_ending(text) or (self._by_id and self._named(text)):
            return True
        return self._exists(text) and self._finder.is_one_slide(self._path(text))

    def _exists(self, text: str) -> bool:
        return bool(text.strip("./\\~")) and self._there(self._path(text))

    def _there(self, path: Path) -> bool:
        return self._finder.allowed(path) and os.path.exists(path)

    def _path(self, text: str) -> Path:
        spellings = [local_path(text), local_path(text.replace("\\", "/"))]
        if re.match(r"[A-Za-z]:/", spellings[1].as_posix()):
            return spellings[0]
        folders = self._folder, Path.cwd()
        paths = [Path(os.path.normpath(folder / path)) for folder in folders for path in spellings]
        return next(filter(self._there, paths), paths[1])
