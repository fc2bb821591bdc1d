"""The part of a run that an export covers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from plugin_server.annotations.features import box_of
from plugin_server.api.features import Feature
from plugin_server.api.results import SlideInfo
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.errors import RequestError
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.records import Manifest, Outcome, Query, SlideEntry
from plugin_server.slides.opening import open_slide
from plugin_server.slides.slide import Slide


@dataclass(frozen=True)
class Mark:
    """An annotation of a result: a hit, an answer's region, or a patch of its evidence."""

    query: Query
    feature: Feature

    @cached_property
    def box(self) -> BoxPx:
        return box_of(self.feature)

    @property
    def score(self) -> float | None:
        """Only a hit has one."""
        measurements = self.feature["properties"]["measurements"]
        return measurements["Score"] if self.query.kind == "find" else None

    def says(self, key: str) -> str:
        return str(self.feature["properties"]["metadata"].get(f"slidequery.{key}", ""))


@dataclass(frozen=True)
class Scanned:
    """A slide with a finished result, and its selected annotations."""

    entry: SlideEntry
    outcome: Outcome
    info: SlideInfo
    marks: list[Mark]

    @property
    def hits(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.query.kind == "find"]

    @property
    def pixel_size(self) -> PixelSize | None:
        x, y = self.info.mpp_x, self.info.mpp_y
        return PixelSize(x, y) if x and y else None

    @property
    def mpp(self) -> float | None:
        """None if the pixels are not square, which only a file can state."""
        return self.info.mpp_x if self.info.mpp_x == self.info.mpp_y else None

    def open(self) -> Slide:
        """The slide, in the frame and at the scale of its boxes, if it is still the same."""
        slide = open_slide(Path(self.entry.path), mpp=self.mpp, crop=not self.entry.no_crop)
        if slide.fingerprint != self.outcome.fingerprint:
            slide.close()
            raise RequestError(
                f"{self.entry.path} has changed since it was scanned, so the boxes would not fit. "
                "Run the scan again."
            )
        return slide


@dataclass(frozen=True)
class Selection:
    folder: RunFolder
    manifest: Manifest
    queries: Sequence[Query]
    min_score: float = 0

    @property
    def expressions(self) -> list[Query]:
        return [query for query in self.queries if query.kind == "find"]

    @cached_property
    def unused(self) -> dict[str, str]:
        """By the id of each expression that has any, the words that had no effect on its boxes."""
        found = {}
        for _, outcome in self.folder.outcomes(self.manifest):
            for query in filter(outcome.is_done, self.expressions):
                if words := outcome.queries[query.id].summary.get("unused"):
                    found[query.id] = ", ".join(words)
        return found

    def marks(self, entry: SlideEntry, query: Query) -> list[Mark]:
        marks = (Mark(query, feature) for feature in self.folder.features(entry, query))
        return [mark for mark in marks if mark.score is None or mark.score >= self.min_score]

    def slides(self) -> Iterator[Scanned]:
        """One at a time, so that a cohort need not fit in memory."""
        for entry, outcome in self.folder.outcomes(self.manifest):
            done = [query for query in self.queries if outcome.is_done(query)]
            if done and outcome.info:
                marks = [mark for query in done for mark in self.marks(entry, query)]
                yield Scanned(entry, outcome, outcome.info, marks)


def chosen(manifest: Manifest, texts: Sequence[str]) -> list[Query]:
    """The queries with these texts, whatever their case and spacing. No text means all."""

    def plain(text: str) -> str:
        return " ".join(text.casefold().split())

    known = {plain(query.text) for query in manifest.queries}
    if unknown := [text for text in texts if plain(text) not in known]:
        listed = ", ".join(f'"{query.text}"' for query in manifest.queries)
        raise RequestError(f'This run has no query "{unknown[0]}". It has: {listed}.')
    wanted = set(map(plain, texts)) or known
    return [query for query in manifest.queries if plain(query.text) in wanted]
