"""Running paquo in a process of its own: it is GPL, and its JVM survives no restart or fork."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from plugin_server.errors import RequestError, StorageError, UnavailableError

_CHILD = Path(__file__).with_name("paquo_child.py")
_GET_QUPATH = (
    "Install QuPath 0.6 or 0.7 from https://qupath.github.io, and if it is not in a usual "
    "place, set PAQUO_QUPATH_DIR to its folder."
)


def require_qupath() -> None:
    """Fail unless paquo is installed and finds QuPath. This starts no JVM."""
    if find_spec("paquo") is None:
        raise UnavailableError(
            "QuPath projects need paquo and QuPath. Run `pip install paquo`. " + _GET_QUPATH
        )
    if _run("locate").returncode:
        raise UnavailableError(f"QuPath was not found, and projects need it. {_GET_QUPATH}")


def run_paquo(action: str, project: Path, folder: Path, **values: Any) -> dict[str, Any]:
    """Call a function of paquo_child.py. `folder` is for the files that pass between us."""
    order, reply = folder / "order.json", folder / "reply.json"
    order.write_text(json.dumps({"project": str(project), "folder": str(folder), **values}))
    child = _run(action, str(order), str(reply))
    if not reply.exists():
        last = (child.stdout.strip().splitlines() or [f"status {child.returncode}"])[-1]
        raise StorageError(
            f"QuPath stopped ({last[:300]}). The project is as it was. "
            "Check that QuPath 0.6 or 0.7 starts on this computer and opens the project."
        )
    answer: dict[str, Any] = json.loads(reply.read_text())
    if "refusal" in answer:
        raise RequestError(answer["refusal"])
    return answer


def _search_places() -> dict[str, str]:
    """The per-user folders, to be added to those in which paquo looks for QuPath.

    Its own list has them too, but with a "~" that it never expands.
    """
    home = Path.home()
    local = Path(os.environ.get("LOCALAPPDATA") or home / "AppData/Local")
    places = [str(place) for place in (home / "Applications", local, home)]
    return {"PAQUO_QUPATH_SEARCH_DIRS": f"@merge {json.dumps(places)}"}


def _run(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-P", str(_CHILD), *arguments],
        env={**_search_places(), **os.environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
