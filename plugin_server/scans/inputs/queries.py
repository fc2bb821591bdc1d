"""The expressions and questions of a scan, from flags and from a list.

A list has one query a line, which may start with `find:` or `ask:`. Or it has a column `query` with
an optional `kind`, or columns headed `find` and `ask`. A query of no stated kind is a question if
it ends with a question mark, or starts with a word such as how, what, is or describe.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from plugin_server.errors import RequestError
from plugin_server.runs.records import Kind, ScanQuery
from plugin_server.scans.inputs.tables import (
    InputTable,
    ListRow,
    named_header,
    plain_name,
    read_table,
)

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("find", "expression", "expressions"), "find"),
    **dict.fromkeys(("ask", "question", "questions"), "ask"),
}
_TEXT_COLUMNS = {*_KINDS, "query", "queries", "querytext", "text", "prompt", "prompts"}
_KIND_COLUMNS = {"kind", "type", "querytype", "mode", "command"}
_PREFIXED = re.compile(r'"?(find|ask)"?\s*[:,;\t]\s*("?)(.+?)\2', re.IGNORECASE | re.DOTALL)
_QUESTION = re.compile(
    r"(how|what|which|why|is|are|does|do|describe|count)\b.*|.*[?\uff1f]", re.IGNORECASE | re.DOTALL
)


def read_queries(path: Path) -> Iterator[tuple[str, ScanQuery]]:
    """Each query of a list, after the place where it stands."""
    table = read_table(path, _find_header)
    rows = [row for row in table.rows if not row.filled[0].startswith("#")]
    if not rows:
        raise RequestError(f"{path} holds no queries. Put one on each line.")
    for row in rows:
        for query in _from_columns(table, row) if table.header else [_from_line(table, row)]:
            yield f"{path}, row {row.number}", query


def typed_query(kind: Kind | None, text: str, columns: dict[str, str] | None = None) -> ScanQuery:
    """A query without the separator that may end it. Without `kind`, its wording decides."""
    text = text.rstrip().rstrip(";,\uff1b\t ")
    kind = kind or ("ask" if _QUESTION.fullmatch(text) else "find")
    return ScanQuery(kind=kind, text=text, columns=columns or {})


def _find_header(rows: Sequence[ListRow]) -> int | None:
    """The words find and ask head columns, but also stand in cells, before a query."""
    at = named_header(rows, _TEXT_COLUMNS)
    if at is None or plain_name(rows[at].filled[0]) not in ("find", "ask"):
        return at
    lines = [plain_name(row.filled[0]) in ("find", "ask") for row in rows[at:]]
    return None if all(lines) and len(rows[at].filled) > 1 else at


def _from_line(table: InputTable, row: ListRow) -> ScanQuery:
    if prefixed := _PREFIXED.fullmatch("\t".join(row.filled)):
        return typed_query(_KINDS[prefixed[1].lower()], prefixed[3])
    if len(row.filled) > 1 or "\t" in row.filled[0]:
        raise table.error(
            row, "it has several cells, but the list has no header. Head one column `query`."
        )
    return typed_query(None, row.filled[0])


def _from_columns(table: InputTable, row: ListRow) -> list[ScanQuery]:
    assert table.header
    columns, kind_columns = table.columns(_TEXT_COLUMNS), table.columns(_KIND_COLUMNS)
    kinds = [_KINDS.get(plain_name(table.header[column])) for column in columns]
    if len(columns) > 1 and (None in kinds or len(set(kinds)) < len(kinds)):
        names = " and ".join(table.header[column] for column in columns)
        raise table.error(table.header, f"{names} could each hold the queries. Rename all but one.")
    # A column called `type` that never says find or ask is the user's own.
    stating = [c for c in kind_columns if any(plain_name(r[c]) in _KINDS for r in table.rows)][:1]
    stated = row[stating[0]] if stating else ""
    if stated and plain_name(stated) not in _KINDS:
        raise table.error(row, f"{stated!r} is not a kind of query. Write find or ask.")
    others = table.other_cells(row, columns + stating)
    queries = [
        typed_query(_KINDS.get(plain_name(stated)) or kind, row[column], others)
        for column, kind in zip(columns, kinds, strict=True)
        if row[column]
    ]
    if not queries:
        raise table.error(row, "it has no query. Write one, or delete the row.")
    return queries
