"""The answers of a run, a line of JSON each, so that a stopped run loses at most one."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from pathrag.errors import PathRagError

FORMAT_VERSION = 1


class JournalError(PathRagError):
    """A run's file cannot be continued."""


@dataclass(frozen=True)
class Row:
    variant: str
    image: str
    question: str
    reference: str
    prediction: str
    he: bool
    """Whether the image was taken for H&E, and so got patches."""

    @property
    def example(self) -> tuple[str, str, str]:
        return self.image, self.question, self.reference


class Journal:
    """The first line holds the settings. A run is continued only under the same ones."""

    def __init__(self, path: Path, settings: Mapping[str, str]) -> None:
        self._path = path
        self._head = {"format_version": FORMAT_VERSION, **settings}
        self.rows: dict[tuple[str, str, str, str], Row] = {}
        data = path.read_bytes() if path.exists() else b""
        self._whole = data.rfind(b"\n") + 1  # past this lies a line that a crash cut short
        if data:
            self._load(data[: self._whole].splitlines())

    def _load(self, lines: list[bytes]) -> None:
        try:
            head, *records = map(json.loads, filter(bytes.strip, lines))
            changed = [name for name, value in self._head.items() if head.get(name) != value]
            rows = [] if changed else [Row(**record) for record in records]
        except (ValueError, TypeError, AttributeError) as error:
            raise JournalError(
                f"{self._path} is not a run of this evaluation. Choose another folder."
            ) from error
        if changed:
            name = changed[0]
            raise JournalError(
                f"{self._path} was made with {name} {head.get(name)!r}, not {self._head[name]!r}. "
                "Use the same settings, or another folder."
            )
        self.rows = {(row.variant, *row.example): row for row in rows}

    def add(self, row: Row) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        records = [asdict(row)] if self._whole else [self._head, asdict(row)]
        data = "".join(json.dumps(record) + "\n" for record in records).encode()
        with self._path.open("ab") as file:
            file.truncate(self._whole)
            file.write(data)
        self._whole += len(data)
        self.rows[row.variant, *row.example] = row
