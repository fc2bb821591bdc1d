"""The files at the top of a run that show all its slides: tables, methods and report."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from plugin_server.core.files import replacing
from plugin_server.errors import RequestError, StorageError, writing
from plugin_server.runs.export.measurements import measurement_table
from plugin_server.runs.export.pooling import pooled_table
from plugin_server.runs.export.selection import RunPart
from plugin_server.runs.export.tables import slide_table
from plugin_server.runs.export.writing import OutputTable
from plugin_server.runs.folder import (
    DICTIONARY,
    MEASUREMENTS,
    METHODS,
    POOLED,
    REPORT,
    SUMMARY,
    RunFolder,
)
from plugin_server.runs.methods.dictionary import dictionary, is_dictionary
from plugin_server.runs.methods.document import is_unedited, write_methods
from plugin_server.runs.methods.facts import RunFacts
from plugin_server.runs.records import Manifest
from plugin_server.runs.report.page import write_report

_IS_OURS = {METHODS: is_unedited, DICTIONARY: is_dictionary}


def write_overviews(folder: RunFolder, manifest: Manifest) -> list[str]:
    """Write them all, and return what the user should know of them."""
    whole = RunPart(folder, manifest, manifest.queries)
    # A table's rows can be read only once, and a locked file is written twice.
    tables, notes, pooled = {SUMMARY: partial(slide_table, whole)}, [], None
    if "measure" in manifest.settings:
        tables[MEASUREMENTS] = partial(measurement_table, whole)
    if "measure" in manifest.settings and manifest.pool:
        try:
            pooled = pooled_table(whole, manifest.pool)
            pooled = replace(pooled, rows=list(pooled.rows))
            tables[POOLED] = partial(replace, pooled)
        except RequestError as error:  # the regions' columns are known only once they are measured
            (folder.path / POOLED).unlink(missing_ok=True)
            notes.append(f"There is no {POOLED}. {error.worded()}")
    facts = RunFacts.of(folder, manifest)
    writers: dict[str, Callable[[Path], None]] = {
        **{name: partial(_write_table, table) for name, table in tables.items()},
        DICTIONARY: partial(_write_table, partial(dictionary, facts, tables)),
        METHODS: partial(write_methods, facts),
        REPORT: partial(write_report, facts, pooled),
    }
    for name, write in writers.items():
        notes += (_write_keeping_edits if name in tables else _write)(folder.path / name, write)
    return notes + whole.revision_notes()


def _write_table(table: Callable[[], OutputTable], path: Path) -> None:
    table().write_csv(path)


def _write_keeping_edits(path: Path, write: Callable[[Path], None]) -> list[str]:
    """Programs read a table, so it must be current. People add to it, so theirs is copied first.

    Its digest is kept in the run and not in the cache, since several computers may scan there.
    """
    record, notes = path.with_name(f".{path.name}.sha256"), []
    recorded, found = "", _digest(path)
    with suppress(OSError):
        recorded = record.read_text("ascii", "replace")
    if recorded and found and found != recorded:
        copy = path.with_suffix(f".edited-{found[:8]}{path.suffix}")
        with replacing(copy) as file:
            file.write(path.read_bytes())
        notes.append(f"{path.name} was edited. Your version is kept as {copy.name}.")
    with writing(record):
        record.unlink(missing_ok=True)  # or after a kill, the new table would pass for an edit
    notes += _write(path, write)
    with replacing(record) as file:
        file.write((_digest(path) or recorded).encode())
    return notes


def _digest(path: Path) -> str:
    """Empty if the file cannot be read, or is a pipe or a device, which may have no end."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _is_the_users(path: Path) -> bool:
    """People edit their methods, and may have had a file of that name before the run."""
    try:
        is_ours = _IS_OURS.get(path.name)
        return is_ours is not None and path.is_file() and not is_ours(path.read_bytes())
    except OSError:
        return False


def _write(path: Path, write: Callable[[Path], None]) -> list[str]:
    """Windows will not replace a file that is open in Excel, and that must not stop a scan."""
    spare = path.with_suffix(f".new{path.suffix}")
    if _is_the_users(path):
        kept = f"{path.name} is yours or was edited, so it is left as it is."
        return _write(spare, write) or [f"{kept} The run's own is {spare.name}."]
    try:
        write(path)
    except StorageError as error:
        if not isinstance(error.__cause__, PermissionError):
            raise
        try:
            write(spare)
        except StorageError:
            return [f"{path.name} is out of date. Close it and {spare.name}, and scan again."]
        return [f"{path.name} is open in another program, so it is out of date. See {spare.name}."]
    with suppress(OSError):
        spare.unlink(missing_ok=True)
    return []
