"""The notes on a study's slide and area, gathered as the work goes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import shapely

from plugin_server.core.area import Area
from plugin_server.core.notes import Code, Note
from plugin_server.slides.slide import Slide


@dataclass
class Notes:
    """Those that were added, with the slide's own and one on any damage that reads have met."""

    slide: Slide
    area: Area
    _added: dict[Code, Note] = field(default_factory=dict)

    def add(self, text: str, code: Code, **facts: Any) -> None:
        """A later note replaces an earlier one with the same code."""
        self._added[code] = Note(text, code, facts)

    def get(self, code: Code) -> Note | None:
        """The note with that code, if there is one."""
        return next((note for note in self if note.code == code), None)

    def copy(self) -> Self:
        return replace(self, _added=dict(self._added))

    def __iter__(self) -> Iterator[Note]:
        yield from (*self.slide.notes, *self.area.notes, *self._added.values())
        boxes = [shapely.box(*box.corners) for box in self.slide.damaged.copy()]
        if (lost := shapely.union_all(boxes).intersection(self.area.outline_px)).area:
            x, y = lost.bounds[:2]
            text = (
                f"The file is damaged: {lost.area:,.0f} pixels, the first near x {x:.0f}, "
                f"y {y:.0f}, could not be decoded and were left out."
            )
            yield Note(text, Code.DAMAGE, {"pixels": lost.area, "x_px": x, "y_px": y})
