"""Figures that Unknown nuclei, too few nuclei or Unknown tissue leave empty, on drawn shapes."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Flag
from plugin_server.core.classes import Role
from plugin_server.core.notes import Code
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.source import EVERYWHERE, Source
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.models.registry import open_nuclei_model
from plugin_server.operations.ask.sentences import presence
from plugin_server.query import Vocabulary, read_expression, read_question
from plugin_server.query import nodes as q
from plugin_server.query.binding import bound
from plugin_server.query.definitions import QUANTITIES
from tests.pathrag.scenes import nuclei_at
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.drawn import BULK, NESTS, STROMA, TISSUE, area_of, disc


def flagged(shape, nuclei=None, flag=Flag.POOR_IMAGE):
    nuclei = drawn.drawn_nuclei() if nuclei is None else nuclei
    flags = flag * shapely.contains_xy(shape, nuclei.xy_um)
    return drawn.evaluator_of(drawn.drawn_map(), replace(nuclei, flags=flags.astype(np.uint8)))


def figure(evaluator, question, shape=None):
    (quantity,) = read_question(question, evaluator.vocabulary).measured.quantities
    return Figures(evaluator, shape and area_of(shape)).of(quantity)


@pytest.fixture(scope="module")
def blurred_nests():
    """A third of all the nuclei are Unknown, and none of those in the stroma."""
    return flagged(NESTS)


def test_unknown_counts_as_a_nucleus_and_as_no_type():
    evaluator = flagged(disc(3300, 3300, 300))
    every, unknown, named, others = (
        figure(evaluator, f"How many {words} are there?").value
        for words in ("nuclei", "unknown nuclei", "lymphocytes", "non-lymphocytes")
    )
    assert every == len(drawn.drawn_nuclei()) == unknown + named + others
    assert unknown == pytest.approx(3500 * drawn.mm2(disc(0, 0, 300)), rel=0.05)


@pytest.mark.parametrize(
    "question",
    [
        "How many lymphocytes are there?",
        "How many non-lymphocytes are there?",
        "What is the density of lymphocytes in the epithelium?",
        "What share of the nuclei are lymphocytes?",
        "What is the ratio of lymphocytes to stromal cells?",
        "How many lymphocytes are in the hottest 0.1 mm²?",
        "What is the median area of the nuclei of lymphocytes?",
        "What is the median distance from lymphocytes to fat?",
        "How many lymphoid aggregates are there?",
    ],
)
def test_a_typed_figure_is_empty_among_many_unknown(blurred_nests, question):
    found = figure(blurred_nests, question)
    assert (found.value, found.code) == (None, Code.TOO_MANY_UNKNOWN)


@pytest.mark.parametrize(
    "question", ["How many nuclei are there?", "What is the density of lymphocytes in the stroma?"]
)
def test_unknown_nuclei_outside_a_figure_do_not_touch_it(blurred_nests, question):
    clean = figure(drawn.drawn_evaluator(), question).value
    assert figure(blurred_nests, question).value == pytest.approx(clean, rel=0.002)


def test_given_nuclei_of_the_class_unknown_have_no_type():
    nuclei = replace(drawn.drawn_nuclei(), class_names=("Unknown", "Lymphocyte", "Stromal"))
    evaluator = drawn.evaluator_of(drawn.drawn_map(), nuclei)
    question = "How many lymphocytes are there?"

    assert figure(evaluator, question, NESTS).code == Code.TOO_MANY_UNKNOWN
    assert figure(evaluator, question, STROMA).value > 0
    unknown = figure(evaluator, "How many unknown nuclei are there?")
    assert unknown.value == np.count_nonzero(nuclei.classes == 0)


@pytest.mark.parametrize("question", ["Is there tumour?", "Are there tumour cells?"])
def test_nothing_is_said_to_be_absent_where_more_than_a_speck_is_unknown(question):
    def answer(unknown):
        mapped = drawn.drawn_map({"Stroma": TISSUE}, ("Tumor", "Stroma"))
        mapped.labels[drawn.drawn_map({"Fat": unknown}).labels > 0] = 1
        evaluator = drawn.evaluator_of(mapped, drawn.drawn_nuclei())
        (target,) = read_question(question, evaluator.vocabulary).measured.focus
        return presence(target, Figures(evaluator), False).value

    assert answer(disc(2000, 2000, 20)) == 0
    assert answer(disc(2000, 2000, 300)) is None
    assert answer(disc(2000, 2000, 1500)) is None


def test_a_true_zero_is_a_figure(blurred_nests):
    fat = drawn.FAT.buffer(-50)
    assert figure(blurred_nests, "How many epithelial cells are there?", fat).value == 0
    assert figure(blurred_nests, "What is the density of epithelial cells?", fat).value == 0


def test_a_rare_type_that_lies_in_one_blurred_patch_is_not_absent():
    parts = [(TISSUE, 1000, 2), (drawn.CLUSTER, 5000, 1)]
    nuclei = [nuclei_at(drawn.even_points(shape, n), label, 20) for shape, n, label in parts]
    evaluator = flagged(drawn.CLUSTER, Nuclei.concatenate(nuclei))
    assert figure(evaluator, "How many lymphocytes are there?").code == Code.TOO_MANY_UNKNOWN
    assert figure(evaluator, "How many stromal cells are there?").value > 14_000


def test_a_hotspot_that_is_partly_unknown_is_empty():
    evaluator = flagged(disc(700, 3400, 90))
    found = figure(evaluator, "How many lymphocytes are in the hottest 0.07 mm²?")
    assert found.code == Code.TOO_MANY_UNKNOWN


@pytest.mark.parametrize(
    "words", ["epithelium without lymphocytes", "epithelium far from lymphocytes"]
)
def test_no_type_is_absent_from_blurred_tissue(words):
    evaluator = flagged(NESTS.buffer(300))
    (target,) = read_expression(words, evaluator.vocabulary).measured.targets
    assert not evaluator.tissue_in(target).mask.any()


@pytest.mark.parametrize(
    "question",
    [
        "How many intraepithelial lymphocytes are there per 100 epithelial cells?",
        "What share of the nuclei are lymphocytes?",
        "What is the density of lymphocytes?",
        "What is the median area of the nuclei of lymphocytes?",
    ],
)
def test_a_typed_figure_needs_enough_nuclei(question):
    evaluator = drawn.drawn_evaluator()
    assert figure(evaluator, question, disc(1900, 1400, 30)).code == Code.TOO_FEW_NUCLEI
    assert figure(evaluator, question, disc(1900, 1400, 200)).value > 0


@pytest.mark.parametrize("question", ["What is the area of tumour?", "How many TILs are there?"])
def test_unknown_nuclei_do_not_say_that_their_epithelium_is_no_tumour(question):
    nuclei = replace(drawn.drawn_nuclei(), class_names=("Tumor", "Lymphocyte", "Stromal"))

    def evaluator(shape):
        flags = Flag.UNCERTAIN * (shapely.contains_xy(shape, nuclei.xy_um) & (nuclei.classes == 0))
        source = drawn.evaluator_of(
            drawn.drawn_map(), replace(nuclei, flags=flags.astype(np.uint8))
        ).source
        return Evaluator(replace(source, vocabulary=replace(source.vocabulary, stated=None)))

    unsure = evaluator(NESTS)
    assert figure(unsure, question).code == Code.TOO_MUCH_UNKNOWN
    assert figure(unsure, "What is the area of epithelium?").value > 2
    assert Figures(unsure, area_of(NESTS.buffer(-50))).mm2(q.Not(q.Tissue(Role.TUMOUR))) == 0
    assert figure(evaluator(disc(1900, 1400, 200)), question).value > 2


CORE = disc(1900, 2000, 500)
SLIVER = disc(1900, 2000, 100)


def taught_figure(name, lost_is):
    """A taught map that names a sliver of the bulk's core, and leaves the rest of it Unknown."""
    classes, outside = ("Tumor", "Stroma"), STROMA - BULK
    taught = drawn.drawn_map({"Tumor": BULK - CORE, "Stroma": SLIVER | outside}, classes)
    taught.labels[drawn.drawn_map({"Fat": CORE - SLIVER}).labels > 0] = 1
    default = drawn.drawn_map({"Stroma": TISSUE, "Epithelium": BULK - CORE, lost_is: CORE - SLIVER})
    taught = replace(taught, card=replace(taught.card, taught=True))
    source = drawn.evaluator_of(taught, drawn.drawn_nuclei()).source
    evaluator = Evaluator(replace(source, read_default_map=lambda: default))
    return Figures(evaluator).of(bound(QUANTITIES[name], evaluator.vocabulary))


@pytest.mark.parametrize("name", ["tumour over stroma", "tumour-stroma ratio", "TIL score"])
def test_a_taught_maps_unknown_counts_only_if_it_may_be_a_part_of_the_figure(name):
    assert taught_figure(name, "Muscle").code == Code.TOO_MUCH_UNKNOWN
    assert taught_figure(name, "Fat").value > 0


def test_unknown_that_could_double_the_stroma_empties_the_ratio_of_the_default_map():
    def ratio(unknown_radius_um):
        mapped = drawn.drawn_map()
        mapped.labels[drawn.drawn_map({"Fat": disc(1900, 1400, unknown_radius_um)}).labels > 0] = 1
        evaluator = drawn.evaluator_of(mapped, drawn.drawn_nuclei())
        areas = (q.Area(q.Tissue(name=it)) for it in ("Epithelium", "Necrosis"))
        return Figures(evaluator).of(q.Ratio(*areas))

    assert ratio(250).value > 0
    assert ratio(320).code == Code.TOO_MUCH_UNKNOWN


def with_shipped_cells(tissue_map):
    known = Vocabulary.of(tissue_map.card, open_nuclei_model().card, assumed=True)
    bands = [(NeighbourGraph(drawn.drawn_nuclei()), EVERYWHERE)]
    return Evaluator(Source(drawn.WHOLE, drawn.SIZE, known, lambda: tissue_map, lambda _: bands))


@pytest.mark.parametrize(
    ("question", "is_withheld"),
    [
        ("How many IELs per 100 enterocytes?", True),
        ("What is the density of lymphocytes in the epithelium?", True),
        ("How many intratumoral TILs are there?", True),
        ("What share of the nuclei in the epithelium are lymphocytes?", True),
        ("How many lymphocytes are there?", False),
        ("What is the density of stromal TILs?", False),
        ("How many lymphocytes are within 50 µm of the epithelium?", False),
        ("How many nuclei are in the epithelium?", False),
    ],
)
def test_a_class_has_no_figure_in_a_tissue_where_its_card_says_it_is_miscounted(
    question, is_withheld
):
    usual, shipped = (
        figure(it, question)
        for it in (drawn.drawn_evaluator(), with_shipped_cells(drawn.drawn_map()))
    )

    assert usual.value > 0
    expected = (None, Code.MISCOUNTED) if is_withheld else (usual.value, None)
    assert (shipped.value, shipped.code) == expected


def test_miscounted_nuclei_are_not_said_to_be_absent():
    evaluator = with_shipped_cells(drawn.drawn_map())
    (target,) = read_expression("IELs", evaluator.vocabulary).measured.targets

    assert presence(target, Figures(evaluator), False).value is None
