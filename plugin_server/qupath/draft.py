"""A copy of the parts of a project that a write changes.

QuPath only ever writes to the copy. So a failure or a kill leaves the project as it was, and what
is published has been read back.
"""

import filecmp
import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from plugin_server.errors import StorageError
from plugin_server.qupath.entries import ProjectImage, read_document
from plugin_server.qupath.locks import own_folder, refuse_if_open

_CLASSES = Path("classifiers", "classes.json")
_ENTRY_FILES = ("data.qpdata", "summary.json")


class Draft:
    """Use it while holding `sole_writer`."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self.folder = own_folder(project) / "draft"
        self.file = self.folder / "project" / "project.qpproj"
        self._document: dict[str, Any] = {}
        self._last_id = 0
        self._copied: list[Path] = []
        self._stamps: dict[Path, tuple[int, int] | None] = {}

    def __enter__(self) -> Self:
        shutil.rmtree(self.folder, ignore_errors=True)  # left by a run that was killed
        self.file.parent.mkdir(parents=True)
        self._stamps[self._project] = _stamp(self._project)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def copy(self, images: Sequence[ProjectImage]) -> None:
        """Make the draft a project of only `images`."""
        if not self._project.exists():
            return
        root = self._project.parent
        self._document = read_document(self._project)
        # Folders of removed entries, and of other projects in this folder, keep their numbers.
        used = [int(path.name) for path in root.glob("data/*") if path.name.isdecimal()]
        used += [entry["entryID"] for entry in self._document["images"]]
        self._last_id = max([self._document.get("lastID", 0), *used])
        by_id = {str(entry["entryID"]): entry for entry in self._document["images"]}
        entries = [_pointing_at(by_id[image.id], image.path) for image in images]
        self._write(self.file, {**self._document, "images": entries, "lastID": self._last_id})
        self._copied = [_CLASSES, *(Path("data", i.id, n) for i in images for n in _ENTRY_FILES)]
        for name in [*self._copied, *(Path("data", i.id, "data.qpdata.bkp") for i in images)]:
            self._stamps[root / name] = _stamp(root / name)
            if (root / name).exists():
                (self.file.parent / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(root / name, self.file.parent / name)

    def new_entries(self) -> list[dict[str, Any]]:
        return [e for e in read_document(self.file)["images"] if e["entryID"] > self._last_id]

    def publish(self) -> Path | None:
        """Move what changed into the project. Returns the folder of what that replaced."""
        refuse_if_open(self._project)
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise StorageError(
                    f"Another program changed {path} meanwhile, so nothing was written. "
                    "Close the project in QuPath, and try again."
                )
        root, moves = self._project.parent, self._changes()
        backup = self._back_up([old for old in moves.values() if old.exists()])
        done = []
        try:
            for new, old in moves.items():
                old.parent.mkdir(parents=True, exist_ok=True)
                if old.exists():
                    shutil.copymode(old, new)
                new.replace(old)
                done.append(old)
        except BaseException:
            for path in done:
                if backup and (backup / path.relative_to(root)).exists():
                    (backup / path.relative_to(root)).replace(path)
                else:
                    path.unlink()
            raise
        return backup

    def _changes(self) -> dict[Path, Path]:
        """From draft to project. The project file is last: new entries appear when complete."""
        draft, root, entries = self.file.parent, self._project.parent, self.new_entries()
        names = {_CLASSES, *self._copied}
        for entry in entries:
            names |= {path.relative_to(draft) for path in draft.glob(f"data/{entry['entryID']}/*")}
        moves = {
            draft / name: root / name
            for name in sorted(names)
            if (draft / name).exists()
            and not ((root / name).exists() and filecmp.cmp(draft / name, root / name, False))
        }
        if entries or not self._document:
            saved = read_document(self.file)
            document = self._document or {**saved, "uri": self._project.as_uri(), "images": []}
            images = [*document["images"], *entries]
            merged = self.folder / "merged.qpproj"
            self._write(merged, {**document, "images": images, "lastID": saved["lastID"]})
            moves[merged] = self._project
        return moves

    def _back_up(self, paths: Sequence[Path]) -> Path | None:
        if not paths:
            return None
        backups, now = own_folder(self._project) / "backups", time.strftime("%Y-%m-%d_%H%M%S")
        backup, count = backups / now, 1
        while backup.exists():
            count += 1
            backup = backups / f"{now}_{count}"
        for path in paths:
            copy = backup / path.relative_to(self._project.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
        return backup

    @staticmethod
    def _write(path: Path, document: dict[str, Any]) -> None:
        path.write_text(json.dumps(document, indent=2), "utf-8")


def _pointing_at(entry: dict[str, Any], path: Path | None) -> dict[str, Any]:
    if path is None or not path.is_absolute():
        return entry
    return {**entry, "serverBuilder": {**entry["serverBuilder"], "uri": path.as_uri()}}


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None
