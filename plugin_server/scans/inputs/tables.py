"""Lists as people save them (CSV, TSV, xlsx or plain lines), as numbered rows of text."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from plugin_server.core.text import read_text
from plugin_server.errors import RequestError

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

WORKBOOKS = (".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_DELIMITERS = "\t;,|"
_TITLE_ROWS = 20
_R_VALUE = r'(?>"(?:\\"|""|[^"])*+"|[-+.:\w]+)'
_R_LINE = re.compile(rf'(?="){_R_VALUE}(?:[ \t;,|]{_R_VALUE})*')
"""A line of R's write.table, which quotes all text, and by default begins with a row's name."""
_HISTOQC_SETTING = re.compile(r"#[a-z_]+:(\s|$)")
_INVISIBLE = re.compile(r"[\ufeff\u200b\u200e\u200f\u202a\u202c\x1a]|\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class ListRow:
    number: int
    """As an editor or a spreadsheet shows it."""
    cells: tuple[str, ...]
    """Trimmed, and without the empty ones at the end."""

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


@dataclass(frozen=True)
class InputTable:
    path: Path
    header: ListRow | None
    rows: list[ListRow]
    """Below the header, without empty ones. In a file of plain lines, each has one cell."""

    def error(self, row: ListRow, problem: str) -> RequestError:
        return RequestError(f"{self.path}, row {row.number}: {problem}")

    def columns(self, names: Collection[str]) -> list[int]:
        """The columns whose `plain_name` is one of `names`."""
        cells = self.header.cells if self.header else ()
        return [column for column, cell in enumerate(cells) if plain_name(cell) in names]

    def other_cells(self, row: ListRow, used: Collection[int]) -> dict[str, str]:
        """The cells of `row` outside the columns `used`, under their headers."""
        assert self.header
        if len(row.cells) > len(self.header.cells):
            raise self.error(
                row,
                f"{row.cells[-1]!r} is in a column without a header. Name that column, or if "
                "a comma split one value in two, put the value in quotes.",
            )
        others: dict[str, str] = {}
        for column, name in enumerate(self.header.cells):
            if column not in used and (name or row[column]):
                name = " ".join(name.split()) or f"column {column + 1}"
                others[f"{name} (column {column + 1})" if name in others else name] = row[column]
        # The same word must be one group, whichever system typed its accents.
        return {name: unicodedata.normalize("NFC", cell) for name, cell in others.items()}


FindHeader = Callable[[Sequence[ListRow]], int | None]


def plain_name(header: str) -> str:
    """A header's letters and digits, in lower case: "Pixel size (µm)" is "pixelsizeum"."""
    text = unicodedata.normalize("NFKD", header.casefold()).replace("\u03bc", "u")
    return "".join(filter(str.isalnum, text))


def named_header(rows: Sequence[ListRow], names: Collection[str]) -> int | None:
    """The first row with one of `names`, unless it is a title and another such row follows."""
    named = [at for at, row in enumerate(rows) if any(plain_name(c) in names for c in row.cells)]
    return next((at for at in named if len(rows[at].filled) > 1), named[-1] if named else None)


def read_table(path: Path, find_header: FindHeader, delimiters: str = _DELIMITERS) -> InputTable:
    """Read a list. `find_header` picks the header among the first rows that are not empty."""
    suffix = path.suffix.lower()
    if suffix in OTHER_WORKBOOKS:
        raise RequestError(f"{path} is a {suffix} workbook. Save it as .xlsx or .csv.")
    if suffix in WORKBOOKS:
        return _best_sheet(path, find_header)
    text = read_text(path)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if is_r := all(map(_R_LINE.fullmatch, lines)):
        text, delimiters = text.replace('\\"', '""'), delimiters + " "
    if hint := re.match(r'"?sep=(.)"?[ \t,;]*$', text, re.IGNORECASE | re.MULTILINE):
        delimiters, text = hint[1], text[hint.end() :]
    # A separator is judged by the header that it gives. General sniffers, which do not know the
    # header, are misled by titles and by commas in notes and in the names of files.
    readings = {
        mark: _table(path, _with_row_names(_split(path, text, mark), mark, is_r), find_header)
        for mark in delimiters
    }
    mark = max(readings, key=lambda mark: _width(readings[mark]))
    if _width(readings[mark]) > 1:
        _check_quotes(path, text, mark)
        return readings[mark]
    return _table(path, _lines(text), find_header)


def _with_row_names(rows: list[ListRow], delimiter: str, is_r: bool) -> list[ListRow]:
    """R gives its first column no header. Between commas, that could also be a split number."""
    if len(rows) < 2 or max(len(row.cells) for row in rows[1:]) != len(rows[0].cells) + 1:
        return rows
    signs = is_r, all(row[0].isdecimal() for row in rows[1:])
    if not (all(signs) if delimiter == "," else any(signs)):
        return rows
    return [ListRow(rows[0].number, ("row", *rows[0].cells)), *rows[1:]]


def _width(table: InputTable) -> int:
    return len(table.header.filled) if table.header else 0


def _table(path: Path, rows: list[ListRow], find_header: FindHeader) -> InputTable:
    at = find_header(rows[:_TITLE_ROWS])
    if at is None:
        return InputTable(path, None, rows)
    return InputTable(
        path, rows[at], [row for row in rows[at + 1 :] if row.cells != rows[at].cells]
    )


def _row(number: int, values: Sequence[str]) -> list[ListRow]:
    cells = [_INVISIBLE.sub("", value).strip() for value in values]
    while cells and not cells[-1]:
        cells.pop()
    if cells and cells[0].startswith("#dataset:"):  # HistoQC's header, below its settings
        cells[0] = cells[0].removeprefix("#dataset:")
    elif cells and _HISTOQC_SETTING.match(cells[0]):
        return []
    is_fence = len(cells) == 1 and cells[0].startswith("```")  # pasted from a chat or a wiki
    return [ListRow(number, tuple(cells))] if cells and not is_fence else []


def _split(path: Path, text: str, delimiter: str) -> list[ListRow]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, number = [], 1
    try:
        for values in reader:
            rows += _row(number, values)
            number = reader.line_num + 1
    except csv.Error:
        raise _unclosed(path, number) from None
    return rows


def _check_quotes(path: Path, text: str, delimiter: str) -> None:
    """An unclosed quote would swallow the rows below it without a word."""
    rows = _split(path, f"{text}\n.", delimiter)
    if rows[-1].cells != (".",):
        raise _unclosed(path, rows[-1].number)


def _unclosed(path: Path, number: int) -> RequestError:
    return RequestError(f"{path}, row {number}: a quotation mark is never closed. Close it.")


def _lines(text: str) -> list[ListRow]:
    """Whole lines, without the quotes and empty cells that a spreadsheet puts around them."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        line = _INVISIBLE.sub("", line).strip().strip(_DELIMITERS + " ")
        if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', line):
            line = quoted[1].replace('""', '"')
        rows += _row(number, [line])
    return rows


def _best_sheet(path: Path, find_header: FindHeader) -> InputTable:
    tables = {name: _table(path, rows, find_header) for name, rows in _sheets(path).items() if rows}
    tables = {name: table for name, table in tables.items() if table.header} or tables
    if len(tables) > 1:
        raise RequestError(
            f"{path} has several sheets that could be the list: {', '.join(tables)}. "
            "Hide the others, or save that one as CSV."
        )
    return next(iter(tables.values()), InputTable(path, None, []))


def _sheets(path: Path) -> dict[str, list[ListRow]]:
    import openpyxl

    if not path.is_file():
        read_text(path)  # for its message
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            sheets = {}
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    # One formatted cell far away would otherwise pad every row out to it.
                    cast("ReadOnlyWorksheet", sheet).reset_dimensions()
                    sheets[sheet.title] = [
                        row
                        for number, values in enumerate(sheet.iter_rows(values_only=True), 1)
                        if values.count(None) < len(values)
                        for row in _row(number, list(map(_cell_text, values)))
                    ]
            return sheets
    except Exception as error:  # zip, XML and openpyxl each have their own errors
        raise RequestError(
            f"Cannot read {path} as a workbook: it is damaged, has a password or is of another "
            "format. Save it again as .xlsx or .csv."
        ) from error


def _cell_text(value: object) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)
