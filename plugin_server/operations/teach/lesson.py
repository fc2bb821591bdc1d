"""What the examples of a request come to: classes, and the described cells of each slide."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import numpy as np

from pathrag.tissue.ensemble import EnsembleModel
from pathrag.tissue.teaching.cells import Floats, encoder_projection
from pathrag.tissue.teaching.correction import DrawnOver
from pathrag.tissue.teaching.fitting import DescribedExample
from pathrag.tissue.teaching.kinds import shipped_kind_heads
from pathrag.tissue.teaching.model import LONGEST_CLASS_NAME, MOST_CLASSES, TaughtClass
from plugin_server.annotations.examples import (
    LINE_WIDTH_UM,
    Example,
    left_out_note,
    no_area_error,
    read_examples,
    require_on_slide,
)
from plugin_server.api.requests import SlideRequest
from plugin_server.api.teach import SlideExamples
from plugin_server.core.area import polygons_of
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import Job, Progress
from plugin_server.core.notes import Note
from plugin_server.errors import LimitError, RequestError
from plugin_server.models.encoders.catalogue import Encoder
from plugin_server.models.nuclei import NucleiModel
from plugin_server.operations.teach.sampling import ExampleCells, SampledTile, SlideSampler
from plugin_server.study.cell_reader import CellReader
from plugin_server.study.study import Study

OpenStudy = Callable[[SlideRequest, Job], AbstractContextManager[Study]]
MOST_EXAMPLES = 5000
_REST_TILES, _LEAST_REST_TILES = 16, 3
_MOST_PATCHES, _MOST_SAMPLED_TILES = 2000, 48


@dataclass(frozen=True)
class Spot:
    """A small square of tissue that is in no example."""

    slide: int
    """The position of its slide in the request."""
    slide_name: str
    fingerprint: str
    box: BoxPx


@dataclass
class Lesson:
    """All that a model is fitted to."""

    classes: list[TaughtClass]
    notes: list[Note]
    examples: list[DescribedExample] = field(default_factory=list)
    areas_mm2: list[float] = field(default_factory=list)
    """One for each of `examples`."""
    mapped: list[DrawnOver] = field(default_factory=list)
    """For each of `examples`, what the map that is being corrected calls its cells."""
    rest: list[Floats] = field(default_factory=list)
    """Descriptions of unlabelled tissue, which when joined have a row for each of `spots`."""
    spots: list[Spot] = field(default_factory=list)
    sample: list[SampledTile] = field(default_factory=list)
    """Tiles that stand for all the tissue of the slides."""
    projection: Floats | None = None


@dataclass
class LessonReader:
    """Reads the slides of one request, one at a time."""

    open_study: OpenStudy
    job: Job
    nuclei: NucleiModel
    encoder: Encoder | None
    base: EnsembleModel | None = None
    """The map to correct."""
    _left_out: Counter[str] = field(default_factory=Counter)

    def read(self, slides: list[SlideExamples]) -> Lesson:
        """Raises on examples that cannot be used, before any tile is indexed."""
        drawn = self._drawn(slides)
        lesson = Lesson(_classes([each for examples in drawn.values() for each in examples]), [])
        spelt = {name.casefold(): name for name in (self.base.classes if self.base else ())}
        for each in lesson.classes:
            each.name = spelt.get(each.name.casefold(), each.name)
        for number, examples in drawn.items():
            with self.open_study(slides[number], self.job) as study:
                drawn[number] = self._within_area(examples, study)
        drawn = {number: examples for number, examples in drawn.items() if examples}
        _require_each_class(lesson, [each for examples in drawn.values() for each in examples])
        rest_tiles = max(_REST_TILES // len(drawn), _LEAST_REST_TILES)
        if self.encoder:
            lesson.projection = self._projection(slides, drawn, rest_tiles)
        found: list[tuple[int, ExampleCells]] = []
        numbers: dict[str, int] = {}
        for done, (number, examples) in enumerate(drawn.items()):
            self.job.emit(Progress("Reading the examples", done, len(drawn)))
            with self.open_study(slides[number], self.job) as study:
                sampler = SlideSampler(study, examples, rest_tiles)
                reader, slide = self._prepared(sampler.study, lesson.projection), study.slide
                # Two entries of a project may show one slide, which must be left out as one.
                first = numbers.setdefault(slide.fingerprint, number)
                found += [(first, cells) for cells in sampler.example_cells(reader, self.base)]
                for rest in sampler.rest_cells(reader):
                    lesson.rest.append(rest.rows)
                    lesson.spots += [
                        Spot(number, slide.name, slide.fingerprint, box) for box in rest.boxes
                    ]
                # With more slides than tiles, those that give one are evenly spaced.
                due = (done + 1) * _MOST_SAMPLED_TILES // len(drawn) - len(lesson.sample)
                lesson.sample += sampler.sampled_tiles(reader, due)
                prefix = f"{slide.name}: " if len(drawn) > 1 else ""
                lesson.notes += [
                    Note(prefix + note.text, note.code, {**note.facts, "slide": slide.name})
                    for note in sampler.study.notes
                ]
                slide.check_unchanged()
        self._add_examples(lesson, found)
        lesson.notes[:0] = left_out_note(self._left_out)
        return lesson

    def _drawn(self, slides: list[SlideExamples]) -> dict[int, list[Example]]:
        """The examples of each slide that has any, by its position."""
        drawn, without_area = {}, []
        for number, slide in enumerate(slides):
            with self.open_study(slide, self.job) as study:
                found = read_examples(
                    slide.examples_geojson,
                    study.slide.plane,
                    classified=True,
                    names_as_classes=slide.names_as_classes,
                    line_width_px=LINE_WIDTH_UM / study.slide.pixel_size.x_um,
                )
            self._left_out += found.left_out
            without_area += found.without_area
            if found.examples:
                drawn[number] = found.examples
        examples = [each for found in drawn.values() for each in found]
        names = {each.name.casefold() for each in examples if not each.rejected}
        if lacking := [name for name in without_area if name and name.casefold() not in names]:
            raise no_area_error(f'Each example of "{lacking[0]}"')
        if not names:
            only = " other than rejected ones" if examples else ""
            advice = "Draw a few areas and give each a class, or add {names_as_classes}."
            said = [note.text for note in left_out_note(self._left_out)]
            raise RequestError(" ".join([f"There are no examples{only}.", *said]), remedy=advice)
        if len(examples) > MOST_EXAMPLES:
            raise LimitError(f"There are over {MOST_EXAMPLES:,} examples. Teach from fewer.")
        return drawn

    def _within_area(self, examples: list[Example], study: Study) -> list[Example]:
        require_on_slide(examples, study.slide.box, study.slide.name)
        area = study.area.outline_px
        parts = [
            replace(e, outline_px=polygons_of(e.outline_px.intersection(area))) for e in examples
        ]
        inside = [each for each in parts if each.outline_px.area > 1e-3]
        self._left_out += Counter({"annotations outside the region": len(parts) - len(inside)})
        return inside

    def _prepared(self, study: Study, projection: Floats | None) -> CellReader:
        study.require_stain()
        layer = study.encoder_layer(self.encoder) if self.encoder else None
        reader = CellReader(study.layers, self.nuclei, shipped_kind_heads(), layer, projection)
        study.prepare(*reader.layers)
        return reader

    def _projection(
        self, slides: list[SlideExamples], drawn: dict[int, list[Example]], rest_tiles: int
    ) -> Floats:
        """The main directions of the encoder's vectors over the tiles that will be read."""
        vectors = []
        for number, examples in drawn.items():
            with self.open_study(slides[number], self.job) as whole:
                study = SlideSampler(whole, examples, rest_tiles).study
                layer = self._prepared(study, None).encoded
                assert layer
                own = np.concatenate([v[v.any(axis=2)] for v in study.layers.read(layer).values()])
                vectors.append(own[:: len(own) * len(drawn) // _MOST_PATCHES + 1])
        if not sum(map(len, vectors)):
            raise RequestError("The examples lie on glass or ink. Draw them on tissue.")
        return encoder_projection(np.concatenate(vectors))

    def _add_examples(self, lesson: Lesson, found: list[tuple[int, ExampleCells]]) -> None:
        labels = {each.name.casefold(): n for n, each in enumerate(lesson.classes)}
        for each in lesson.classes:
            glass = [
                cells.glass
                for _, cells in found
                if cells.example.name.casefold() == each.name.casefold()
                and not cells.example.rejected
            ]
            each.on_glass = 2 * sum(map(np.sum, glass)) > sum(map(len, glass))
        used = []
        for slide, cells in found:
            example = cells.example
            label = labels.get(example.name.casefold(), len(labels))
            keeps_glass = label < len(labels) and lesson.classes[label].on_glass
            rows = cells.rows if keeps_glass else cells.rows[~cells.glass]
            if label == len(labels) and example.name and len(labels) > 1:
                self._left_out["rejected results of other classes"] += 1
            elif not len(rows):
                self._left_out["annotations on glass or ink"] += 1
            else:
                lesson.examples.append(DescribedExample(rows, label, example.rejected, slide))
                lesson.areas_mm2.append(cells.area_mm2)
                lesson.mapped.append(cells.mapped if keeps_glass else cells.mapped[~cells.glass])
                used.append(example)
        _require_each_class(lesson, used)


def _classes(examples: list[Example]) -> list[TaughtClass]:
    """In the order of their first examples. Names that differ only in case are one class."""
    firsts: dict[str, Example] = {}
    for example in examples:
        if not example.rejected:
            firsts.setdefault(example.name.casefold(), example)
    if len(firsts) > MOST_CLASSES:
        raise LimitError(
            f"The examples have {len(firsts)} different classes or names, and a model can have "
            f"{MOST_CLASSES}. Give the examples of one kind of tissue the same class."
        )
    for name in (each.name for each in firsts.values()):
        if len(name) > LONGEST_CLASS_NAME:
            raise RequestError(
                f"{name[:40]!r} cannot be the name of a class. "
                f"Give up to {LONGEST_CLASS_NAME} characters."
            )
    return [TaughtClass(name=each.name, colour=each.colour) for each in firsts.values()]


def _require_each_class(lesson: Lesson, examples: list[Example]) -> None:
    shown = {each.name.casefold() for each in examples if not each.rejected}
    for name in (each.name for each in lesson.classes):
        if name.casefold() not in shown:
            raise RequestError(
                f'No example of "{name}" can be used: each lies on glass or ink, outside the '
                "region, or under an example of another class. Draw one on tissue."
            )
