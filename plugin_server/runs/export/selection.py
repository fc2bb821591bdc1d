"""The part of a run that an export covers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import shapely
from shapely.geometry import shape

from plugin_server.api.features import Feature
from plugin_server.api.results import SlideInfo
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.errors import RequestError
from plugin_server.runs.folder import RunFolder
from plugin_server.runs.records import Manifest, Outcome, QueryOutcome, ScanQuery, SlideEntry
from plugin_server.slides.fingerprint import fingerprint
from plugin_server.slides.opening import open_slide
from plugin_server.slides.slide import Slide


@dataclass(frozen=True)
class StoredMark:
    """An annotation of a result: a hit, an answer's region, or a patch of its evidence."""

    query: ScanQuery
    feature: Feature
    is_outline: bool
    """Whether it is a hit that follows its structure, and so not just a box around it."""

    @cached_property
    def outline_px(self) -> shapely.Geometry:
        return shape(self.feature["geometry"])

    @property
    def box(self) -> BoxPx:
        return BoxPx.from_corners(*self.outline_px.bounds)

    @property
    def score(self) -> float | None:
        """Only a hit has one."""
        measurements = self.feature["properties"]["measurements"]
        return measurements["Score"] if self.query.kind == "find" else None

    def says(self, key: str) -> str:
        """One of our metadata values, or "" if it has none."""
        return str(self.feature["properties"]["metadata"].get(f"slidequery.{key}", ""))


@dataclass(frozen=True)
class Scanned:
    """A slide with a finished result, and its selected annotations."""

    entry: SlideEntry
    outcome: Outcome
    info: SlideInfo
    marks: list[StoredMark]

    @property
    def hits(self) -> list[StoredMark]:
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
        entry, path = self.entry, Path(self.entry.path)
        slide = open_slide(path, mpp=self.mpp, crop=not entry.no_crop, series=entry.series)
        if fingerprint(path) != self.outcome.fingerprint:
            slide.close()
            raise RequestError(
                f"{self.entry.path} has changed since it was scanned, so the boxes would not fit. "
                "Run the scan again."
            )
        return slide


@dataclass(frozen=True)
class RunPart:
    """Some of a run's queries, and of their hits those with at least `min_score`."""

    folder: RunFolder
    manifest: Manifest
    queries: Sequence[ScanQuery]
    min_score: float = 0
    overwrite: bool = False
    """Whether an export may replace files that slidequery did not write."""

    @property
    def expressions(self) -> list[ScanQuery]:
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

    def revision_notes(self) -> list[str]:
        """A line for each query whose results were not all made by one revision of its method."""
        made: dict[str, set[int]] = {}
        for _, outcome in self.folder.outcomes(self.manifest):
            for query in filter(outcome.is_done, self.queries):
                made.setdefault(query.text, set()).add(outcome.queries[query.id].revision)
        return [
            f'The results for "{text}" come from revisions {" and ".join(map(str, sorted(some)))} '
            "of the method, as the column `revision` says. For one alone, scan into a new folder."
            for text, some in made.items()
            if len(some) > 1
        ]

    def marks(self, entry: SlideEntry, query: ScanQuery, result: QueryOutcome) -> list[StoredMark]:
        """The annotations of one result, without the hits that score too little."""
        features = self.folder.features(entry, query, result)
        marks = (StoredMark(query, feature, result.has_outlines) for feature in features)
        return [mark for mark in marks if mark.score is None or mark.score >= self.min_score]

    def slides(self) -> Iterator[Scanned]:
        """One at a time, so that a cohort need not fit in memory."""
        for entry, outcome in self.folder.outcomes(self.manifest):
            done = [query for query in self.queries if outcome.is_done(query)]
            if done and outcome.info:
                marks = [
                    mark
                    for query in done
                    if query.kind != "embed"
                    for mark in self.marks(entry, query, outcome.queries[query.id])
                ]
                yield Scanned(entry, outcome, outcome.info, marks)


def chosen(manifest: Manifest, texts: Sequence[str]) -> list[ScanQuery]:
    """The queries with these texts, whatever their case and spacing. No text means all."""

    def plain(text: str) -> str:
        return " ".join(text.casefold().split())

    known = {plain(query.text) for query in manifest.queries}
    if unknown := [text for text in texts if plain(text) not in known]:
        listed = ", ".join(f'"{query.text}"' for query in manifest.queries)
        raise RequestError(f'This run has no query "{unknown[0]}". It has: {listed}.')
    wanted = set(map(plain, texts)) or known
    return [query for query in manifest.queries if plain(query.text) in wanted]
