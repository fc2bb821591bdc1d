"""The nuclei that a request's examples point at, and a sample of the others."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np
import shapely
from scipy.spatial import KDTree

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Flag, Floats
from pathrag.nuclei.teaching.classifier import Labels, Mask
from pathrag.nuclei.teaching.fitting import CellExamples, evenly
from pathrag.tissue import CURRENT_FEATURES
from plugin_server.annotations.cell_examples import CellExample, read_cell_examples
from plugin_server.annotations.examples import left_out_note, require_on_slide
from plugin_server.api.teach import SlideExamples
from plugin_server.core.area import Area, polygons_of
from plugin_server.core.geometry import Points
from plugin_server.core.jobs import Job, Progress
from plugin_server.core.notes import Note
from plugin_server.errors import RequestError
from plugin_server.operations.teach.cell_classes import CellClasses
from plugin_server.operations.teach.lesson import OpenStudy
from plugin_server.operations.teach.sampling import spread, tiles_with_tissue
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import Tile
from plugin_server.study.study import Study
from plugin_server.study.taught_cells import described

_MOST_OF_A_CLASS, _NUCLEI_OF_AN_AREA, _TILES_OF_AN_AREA = 400, 100, 4
_SAMPLE, _SAMPLE_TILES, _LEAST_SAMPLE_TILES = 3000, 16, 3
_CLICK_UM = 3
"""A point is on the nucleus whose edge is nearest, if that is within this distance."""
_MISSED = "points and detections with no nucleus found at them"


@dataclass(frozen=True)
class Place:
    """Where a nucleus of the sample is."""

    slide: int
    """The position of its slide in the request."""
    slide_name: str
    fingerprint: str
    pixel_um: float
    xy_px: tuple[float, float]
    is_example: bool
    flags: int
    """The reasons for which the slide, whatever the model, leaves it without a type."""


@dataclass(frozen=True)
class CellLesson:
    """All that a cell model is fitted to."""

    classes: CellClasses
    examples: CellExamples
    sample: Floats
    """Described nuclei that stand for all those of the slides."""
    places: list[Place]
    notes: list[Note]

    @property
    def typed(self) -> Mask:
        """Which of the sample lie where the shipped model gives types."""
        return np.array([not each.flags for each in self.places])


@dataclass
class CellLessonReader:
    """Reads the slides of one request, one at a time, and only some of their tiles."""

    open_study: OpenStudy
    job: Job
    _left_out: Counter[str] = field(default_factory=Counter)
    _notes: list[Note] = field(default_factory=list)

    def read(
        self, slides: list[SlideExamples], classes_of: Callable[[list[CellExample]], CellClasses]
    ) -> CellLesson:
        """Raises on examples that cannot be used, before any tile is indexed."""
        drawn = self._drawn(slides)
        shown = [each for examples in drawn.values() for each in examples]
        classes = classes_of(shown)
        parts, sample, places = list[CellExamples](), [], list[Place]()
        numbers: dict[str, int] = {}
        first_drawing = 0
        for done, (number, examples) in enumerate(drawn.items()):
            self.job.emit(Progress("Reading the examples", done, len(drawn)))
            labels = np.array([classes.labels[each.name.casefold()] for each in examples])
            with self.open_study(slides[number], self.job) as whole:
                study, slide = _part_to_read(whole, examples, len(drawn)), whole.slide
                nuclei = _nuclei_of(study)
                chosen, drawings = self._matched(study, nuclei, examples, labels)
                some = _sampled(nuclei, _SAMPLE // len(drawn) + 1)
                groups = chosen, _beside(nuclei, chosen), some
                rows = described(nuclei[np.concatenate(groups)], study.layers, CURRENT_FEATURES)
                own, beside, others = np.split(rows, [len(chosen), 2 * len(chosen)])
                # Two entries of a project may show one slide, which must be left out as one.
                same = np.full(len(chosen), numbers.setdefault(slide.fingerprint, number))
                columns = labels[drawings], first_drawing + drawings, same, nuclei.xy_um[chosen]
                parts.append(CellExamples(own, *columns, beside))
                first_drawing += len(examples)
                sample.append(others)
                places += _places(number, slide, nuclei[some], np.isin(some, chosen))
                self._keep_notes(study, f"{slide.name}: " * (len(drawn) > 1))
                slide.check_unchanged()
        labelled = CellExamples(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))
        notes = [*left_out_note(+self._left_out), *self._notes]
        for name in dict.fromkeys(each.name for each in shown):
            if classes.labels[name.casefold()] not in labelled.labels:
                raise RequestError(
                    f'No example of "{name}" can be used: no nucleus was found at any, or each is '
                    "also an example of another class. Click on nuclei that `slidequery nuclei` "
                    "shows."
                )
        return CellLesson(classes, _thinned(labelled), np.concatenate(sample), places, notes)

    def _drawn(self, slides: list[SlideExamples]) -> dict[int, list[CellExample]]:
        """The examples of each slide that has any, by its position."""
        found = []
        for number, slide in enumerate(slides):
            with self.open_study(slide, self.job) as study:
                plane, area = study.slide.plane, study.area.outline_px
                drawn = read_cell_examples(slide.examples_geojson, plane, slide.names_as_classes)
                require_on_slide(drawn.examples, study.slide.box, study.slide.name)
            inside = [
                (number, each)
                for each in drawn.examples
                if area.intersects(each.outline_px) and not area.touches(each.outline_px)
            ]
            self._left_out += drawn.left_out
            self._left_out["examples outside the region"] += len(drawn.examples) - len(inside)
            found += inside
        if not found:
            said = [note.text for note in left_out_note(+self._left_out)]
            raise RequestError(
                " ".join(["There are no examples of cells.", *said]),
                remedy="Put points on a few nuclei and give them a class, or add "
                "{names_as_classes}.",
            )
        names = np.array([each.name.casefold() for _, each in found])
        kept = [evenly(np.flatnonzero(names == it), _MOST_OF_A_CLASS) for it in set(names)]
        surplus = len(found) - sum(map(len, kept))
        self._left_out[f"examples beyond {_MOST_OF_A_CLASS} of a class"] = surplus
        by_slide: dict[int, list[CellExample]] = {}
        for number, example in (found[at] for at in np.sort(np.concatenate(kept))):
            by_slide.setdefault(number, []).append(example)
        return by_slide

    def _matched(
        self, study: Study, nuclei: Nuclei, examples: list[CellExample], labels: Labels
    ) -> tuple[Labels, Labels]:
        """The rows of the nuclei that are examples, and the example that each comes from.

        A point overrules an area, and a smaller area a larger one.
        """
        size, drawing_of = study.slide.pixel_size, np.full(len(nuclei), -1)
        x, y = size.points_px(nuclei.xy_um).T
        outlines = np.array([each.outline_px for each in examples])
        areas = shapely.area(outlines)
        for at in np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]:
            inside = shapely.contains_xy(outlines[at], x, y)
            drawing_of[inside] = at
            self._left_out["areas with no nucleus"] += not inside.any()
        clicks = np.flatnonzero(areas == 0)
        rows = _clicked(nuclei, shapely.get_coordinates(outlines[clicks]) * (size.x_um, size.y_um))
        self._left_out[_MISSED] += int((rows < 0).sum())
        for row in np.unique(rows[rows >= 0]):
            own = clicks[rows == row]
            disagree = len(set(labels[own])) > 1
            drawing_of[row] = -1 if disagree else own[0]
            self._left_out["points of different classes on one nucleus"] += len(own) * disagree
        groups = [np.flatnonzero(drawing_of == at) for at in range(len(examples))]
        chosen = np.concatenate([evenly(rows, _NUCLEI_OF_AN_AREA) for rows in groups])
        return chosen, drawing_of[chosen]

    def _keep_notes(self, study: Study, prefix: str) -> None:
        self._notes += [
            Note(prefix + note.text, note.code, {**note.facts, "slide": study.slide.name})
            for note in study.notes
        ]


def _part_to_read(study: Study, examples: Sequence[CellExample], slides: int) -> Study:
    """A study of the tiles under the examples, and of a few others from all over the area."""
    grid, area, size = study.layers.grid, study.area.outline_px, study.slide.pixel_size
    tiles: set[Tile] = set(
        tiles_with_tissue(study, max(_SAMPLE_TILES // slides, _LEAST_SAMPLE_TILES))
    )
    for outline in (each.outline_px for each in examples):
        if not outline.area:  # its nucleus may belong to the next tile
            outline = outline.buffer(4 * _CLICK_UM / size.x_um, 2)
        tiles.update(spread(grid.tiles(Area(polygons_of(outline & area))), _TILES_OF_AN_AREA))
    cores = shapely.union_all([shapely.box(*grid.core(tile).corners) for tile in tiles])
    return study.within(Area.of(study.slide.box, None, cores.buffer(-0.01) & area))


def _nuclei_of(study: Study) -> Nuclei:
    """The area's nuclei with their looks, and with the network's types and flags."""
    study.prepare(study.tissue_layer, *study.detected_nuclei.layers())
    found = study.layers.read(study.nuclei_layer.reading(looks=True))
    nuclei = Nuclei.concatenate([found[tile] for tile in sorted(found)])
    nuclei = nuclei[study.area.holds(study.slide.pixel_size.points_px(nuclei.xy_um))]
    typed = study.detected_nuclei.typed(nuclei)
    return replace(nuclei, flags=typed.flags) if study.immunostain else typed


def _sampled(nuclei: Nuclei, most: int) -> Labels:
    """Rows at random, without debris unless there is nothing else."""
    rows = np.flatnonzero(nuclei.flags != Flag.DEBRIS)
    return np.random.default_rng(0).permutation(rows if len(rows) else len(nuclei))[:most]


def _beside(nuclei: Nuclei, chosen: Labels) -> Labels:
    """For each chosen row, the nearest nucleus that is not chosen, if any is not."""
    others = np.setdiff1d(np.arange(len(nuclei)), chosen)
    if not (len(others) and len(chosen)):
        return chosen
    return np.asarray(others[KDTree(nuclei.xy_um[others]).query(nuclei.xy_um[chosen])[1]])


def _places(number: int, slide: Slide, nuclei: Nuclei, examples: Mask) -> list[Place]:
    assert nuclei.flags is not None
    about = number, slide.name, slide.fingerprint, slide.pixel_size.x_um
    columns = slide.pixel_size.points_px(nuclei.xy_um), examples, nuclei.flags
    return [
        Place(*about, (x, y), is_example, flags & ~Flag.UNCERTAIN)
        for (x, y), is_example, flags in zip(*(it.tolist() for it in columns), strict=True)
    ]


def _clicked(nuclei: Nuclei, xy_um: Points) -> Labels:
    """The row of the nucleus at each point, or -1."""
    if not (len(nuclei) and len(xy_um)):
        return np.full(len(xy_um), -1)
    distances, rows = KDTree(nuclei.xy_um).query(xy_um, range(1, min(len(nuclei), 4) + 1))
    gaps = distances - np.sqrt(nuclei.area_um2 / np.pi)[rows]
    nearest = rows[np.arange(len(rows)), gaps.argmin(axis=1)]
    return np.where(gaps.min(axis=1) <= _CLICK_UM, nearest, -1)


def _thinned(examples: CellExamples) -> CellExamples:
    """With a bounded number of nuclei from areas. Every click stays."""
    clicked = np.bincount(examples.drawings)[examples.drawings] == 1
    of_areas = [np.flatnonzero(~clicked & (examples.labels == it)) for it in set(examples.labels)]
    kept = [np.flatnonzero(clicked), *(evenly(rows, _MOST_OF_A_CLASS) for rows in of_areas)]
    return CellExamples(*(it[np.sort(np.concatenate(kept))] for it in astuple(examples)))
