"""What the user should know about a result, gathered as the work goes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import shapely

from plugin_server.core.area import Area
from plugin_server.slides.slide import Slide


@dataclass(frozen=True)
class Note:
    text: str
    kind: str = ""
    """What it is about, for programs: "damage", "ink", "scale" and so on."""
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Notes:
    """Those that were added, with the slide's own and one on any damage that reads have met."""

    slide: Slide
    area: Area
    _added: dict[str, Note] = field(default_factory=dict)

    def add(self, text: str, kind: str = "", **facts: Any) -> None:
        """A later note of the same `kind`, or with the same text, replaces the earlier."""
        self._added[kind or text] = Note(text, kind, facts)

    def texts(self) -> list[str]:
        return [*self.slide.notes, *self.area.notes, *(note.text for note in self._all())]

    def facts(self, kind: str) -> Mapping[str, Any] | None:
        """The facts of the note of that kind, or None if there is no such note."""
        return next((note.facts for note in self._all() if note.kind == kind), None)

    def copy(self) -> Self:
        return replace(self, _added=dict(self._added))

    def _all(self) -> list[Note]:
        boxes = [shapely.box(*box.corners) for box in self.slide.damaged.copy()]
        lost = shapely.union_all(boxes).intersection(self.area.outline_px)
        if not lost.area:
            return list(self._added.values())
        text = (
            f"The file is damaged: {lost.area:,.0f} pixels, the first near x {lost.bounds[0]:.0f}, "
            f"y {lost.bounds[1]:.0f}, could not be decoded and were left out."
        )
        return [*self._added.values(), Note(text, "damage", {"pixels": lost.area})]
