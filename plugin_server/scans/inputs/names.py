"""Finding a file by what people call it: with or without its folders and its endings."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class ByName(Generic[T]):
    """Things under their relative paths, such as "2024/a.ome.tif"."""

    def __init__(self, named: Iterable[tuple[str, T]]) -> None:
        self._known: dict[str, dict[int, list[T]]] = defaultdict(lambda: defaultdict(list))
        for path, thing in named:
            *folders, file = _plain(path).split("/")
            pieces = file.split(".")
            for dropped in range(len(pieces)):
                name = ".".join(pieces[: len(pieces) - dropped])
                for first in range(len(folders) + 1):
                    self._known["/".join([*folders[first:], name])][dropped].append(thing)

    def called(self, name: str) -> list[T]:
        """Those that `name` fits with the fewest endings dropped: "a" is a.svs before a.1.svs."""
        fits = self._known.get(_plain(name))
        return fits[min(fits)] if fits else []


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()
