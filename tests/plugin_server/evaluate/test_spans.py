"""Distances and extents on drawn shapes, with the lines that are drawn for them."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from pathrag.tissue import UNKNOWN_LABEL
from plugin_server.core.area import DrawnRegion
from plugin_server.core.notes import Code
from plugin_server.errors import RequestError
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.intervals import interval_of
from plugin_server.operations.drawn_figures import annotations_of
from plugin_server.query import read_question
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.drawn import BULK, FAT, NESTS, area_of, disc, mm2

DEEP, ACROSS = (
    shapely.LineString(it) for it in ([(0, 3300), (4000, 3900)], [(0, 0), (4000, 4000)])
)
INK = shapely.box(96, 3900, 4000, 4000)
FOLD = disc(700, 1200, 80)
"""An artefact that is nearer the tumour than the ink is, and is not at the surface."""
SPECK = shapely.box(3560, 1560, 3576, 1576)
SHAPES = drawn.SHAPES | {"Artefact": FOLD}


def with_lines(tissue_map, coloured=INK):
    """What has the colour of ink or a pen is left off the map, as on a slide."""
    ink = drawn.drawn_map({"Fat": coloured}).labels > 0
    tissue_map.labels[ink] = 0
    lines = (
        DrawnRegion("", name, kind, shapely.transform(line, lambda xy: 2 * xy))
        for name, kind, line in (("Deep margin", "", DEEP), ("", "Cut", ACROSS))
    )
    source = drawn.evaluator_of(tissue_map, drawn.drawn_nuclei()).source
    return Evaluator(replace(source, lines=tuple(lines), read_faults=lambda: {"ink": ink}))


@pytest.fixture(scope="module")
def evaluator():
    tissue = drawn.drawn_map(SHAPES)
    tissue.labels[drawn.drawn_map({"Fat": SPECK}).labels > 0] = 2  # a speck of epithelium
    return with_lines(tissue)


def asked(evaluator, words, region=None):
    (quantity,) = read_question(words, evaluator.vocabulary).measured.quantities
    return Figures(evaluator, region), quantity


def in_um(annotation):
    return shapely.transform(annotation.outline_px, lambda xy: xy / 2)


@pytest.mark.parametrize(
    ("words", "start", "end", "um"),
    [
        ("How far is the tumour from the fat?", NESTS, FAT, NESTS.distance(FAT)),
        ("How far is the tumour from the ink?", NESTS, INK, NESTS.distance(INK)),
        ('Distance from tumour to the line "deep margin"', NESTS, DEEP, NESTS.distance(DEEP)),
        ("Depth of tumour below the line named Cut", NESTS, ACROSS, 1000 + 100 / 2**0.5),
        ("How close do the tumour cells come to the ink?", NESTS, INK, NESTS.distance(INK)),
        ("What is the greatest dimension of the tumour?", BULK, BULK, 2000),
        ("What is the greatest dimension of the fat?", FAT, FAT, np.hypot(400, 1504)),
    ],
)
def test_a_length_is_within_two_percent_and_is_drawn_there(evaluator, words, start, end, um):
    figures, quantity = asked(evaluator, words)
    assert 1000 * figures.of(quantity).value == pytest.approx(um, rel=0.02)
    (annotation,) = annotations_of([quantity], figures)
    line = in_um(annotation)
    assert line.length == pytest.approx(1000 * figures.of(quantity).value)
    first, last = shapely.points(line.coords)
    assert max(start.distance(first), end.distance(last)) < 8
    assert annotation.feature("slide")["geometry"]["type"] == "LineString"


def test_a_line_through_the_tumour_is_at_no_distance(evaluator):
    figures, quantity = asked(evaluator, "How far is the tumour from the line?")
    (annotation,) = annotations_of([quantity], figures)
    assert figures.of(quantity).value == 0
    assert NESTS.distance(in_um(annotation)) < 8 > ACROSS.distance(in_um(annotation))


@pytest.mark.parametrize("to", ["stromal cell", "fat", "drawn line named Deep margin"])
def test_each_cell_is_joined_to_its_nearest(evaluator, to):
    region, nuclei = disc(1900, 1400, 300), drawn.drawn_nuclei()
    words = f"mean distance from lymphocytes to the nearest {to}"
    figures, quantity = asked(evaluator, words, area_of(region))
    other = {"stromal cell": shapely.multipoints(nuclei.xy_um[nuclei.classes == 2]), "fat": FAT}
    own = nuclei.xy_um[(nuclei.classes == 1) & shapely.contains_xy(region, nuclei.xy_um)]
    expected = shapely.distance(shapely.points(own), other.get(to, DEEP))
    (annotation,) = annotations_of([quantity], figures)
    assert figures.of(quantity).value == pytest.approx(expected.mean(), rel=0.02)
    assert in_um(annotation).length / len(own) == pytest.approx(figures.of(quantity).value, 1e-4)


def test_what_lies_near_a_line_is_measured(evaluator):
    near = NESTS & ACROSS.buffer(200)
    for words, expected in (
        ("Area of tumour within 200 um of the line", mm2(near)),
        ("Number of tumour cells within 200 um of the line", 4000 * mm2(near)),
    ):
        figures, quantity = asked(evaluator, words)
        assert figures.of(quantity).value == pytest.approx(expected, rel=0.02)


def test_unknown_tissue_widens_a_distance_and_may_hide_nearer_ink():
    tissue, hidden = drawn.drawn_map(SHAPES), disc(3300, 1600, 100)
    inner = drawn.drawn_map({"Fat": hidden}).labels > 0
    tissue.labels[inner] = UNKNOWN_LABEL
    figures, quantity = asked(with_lines(tissue), "How far is the tumour from the fat?")
    ends = hidden.distance(FAT) / 1000, NESTS.distance(FAT) / 1000
    low, high = interval_of(figures, quantity, figures.of(quantity))
    assert low <= ends[0] and high == pytest.approx(ends[1], rel=0.02)

    tissue.labels[:, :40] = 0  # glass, and then a thin rim of Unknown
    tissue.labels[12:480, 40:45] = UNKNOWN_LABEL
    inked = with_lines(tissue, INK - shapely.box(0, 0, 320, 4096))
    figures, quantity = asked(inked, "How far is the tumour from the ink?")
    assert (figures.of(quantity).value, figures.of(quantity).code) == (None, Code.TOO_MUCH_UNKNOWN)


@pytest.mark.parametrize("margin", [INK, shapely.Polygon()], ids=["inked", "bare"])
@pytest.mark.parametrize(
    ("fold", "pen"),
    [
        (shapely.box(96, 1500, 196, 2500), shapely.Polygon()),
        (FOLD, shapely.box(0, 1500, 400, 2500)),
        (FOLD, shapely.box(0, 1900, 800, 2100)),
        (FOLD, disc(96, 2000, 60)),
    ],
    ids=["a fold", "pen along the edge", "pen across it", "a dot"],
)
def test_a_fold_or_a_pen_mark_at_the_surface_is_not_measured_to_as_ink(fold, pen, margin):
    shapes = {"Stroma": drawn.TISSUE, "Epithelium": disc(1000, 2000, 100), "Artefact": fold}
    evaluator = with_lines(drawn.drawn_map(shapes), pen | margin)
    figures, quantity = asked(evaluator, "How far is the tumour from the ink?")
    found = figures.of(quantity)
    assert found.value is None
    assert "Draw a line" in found.reason


def test_nothing_to_measure_to_gives_no_figure(evaluator):
    plain = drawn.drawn_evaluator(drawn.SHAPES | {"Artefact": FOLD})
    for words in "How far is the tumour from the ink?", "How far is the tumour from muscle?":
        figures, quantity = asked(plain, words)
        assert figures.of(quantity).value is None
        assert not list(annotations_of([quantity], figures))
    for each, words in (plain, "--roi"), (evaluator, "Cut, Deep margin"):
        figures, quantity = asked(each, "How far is the tumour from the line named Other?")
        with pytest.raises(RequestError, match=words):
            figures.of(quantity)
