"""Keeping writers of a project apart. QuPath itself locks nothing, and the last save wins."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from plugin_server.errors import RequestError

CLOSE_FIRST = (
    "If this project is open in QuPath, close it without saving and open it again: "
    "QuPath's next save would erase what was added."
)


def own_folder(project: Path) -> Path:
    return project.parent / ".slidequery"


@contextmanager
def sole_writer(project: Path) -> Iterator[None]:
    """Wait for our other writers of `project`."""
    refuse_if_open(project)
    own_folder(project).mkdir(parents=True, exist_ok=True)
    with FileLock(own_folder(project) / "write.lock"):
        yield


def refuse_if_open(project: Path) -> None:
    """Our menu in QuPath holds a lock on this file while the project is open there."""
    if _is_locked(own_folder(project) / "open.lock"):
        raise RequestError(
            f"{project} is open in QuPath, whose next save would erase what is written now. "
            "Close the project there, and try again."
        )


def _is_locked(path: Path) -> bool:
    """Java takes POSIX record locks, which `flock`, and so `FileLock`, does not see."""
    try:
        file = path.open("r+b")
    except OSError:
        return False
    with file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in (errno.EACCES, errno.EAGAIN)
    return False
