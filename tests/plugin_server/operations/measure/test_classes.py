"""What `measure` and `ask` make of muscle, artefacts and Unknown, on drawn shapes."""

from dataclasses import replace
from functools import partial

import pytest
import shapely

from pathrag.disagreement import contradicted
from pathrag.tissue import UNKNOWN_LABEL
from plugin_server.api.tissue import TissueSummary
from plugin_server.cli.tissue import report
from plugin_server.core.classes import Role, class_named
from plugin_server.evaluate.evaluator import Evaluator
from tests.pathrag.scenes import nuclei_at, scene_of
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.drawn import BULK, INNER_STROMA, NESTS, TISSUE, mm2
from tests.plugin_server.operations.ask.test_measured_answers import asked
from tests.plugin_server.operations.measure.test_figures import measuring

MUSCLE = INNER_STROMA & shapely.box(2400, 0, 4096, 4096)
ARTEFACT = shapely.box(96, 96, 1000, 600)
OTHERS = {
    name: shapely.box(1200 + 400 * at, 3400, 1504 + 400 * at, 3600 + 80 * at)
    for at, name in enumerate(("Blood", "Mucus", "Keratin", "Neural", "Bone"))
}
TISSUE_MM2 = mm2(TISSUE - ARTEFACT)


@pytest.fixture(scope="module")
def evaluator():
    return drawn.drawn_evaluator(drawn.SHAPES | OTHERS | {"Muscle": MUSCLE, "Artefact": ARTEFACT})


def unknown_below(evaluator, y_um, taught=False):
    """What a `taught` map leaves Unknown is fat to the default map."""
    labels = evaluator.map.labels.copy()
    below = labels[y_um // 8 :]
    below[below > 0] = UNKNOWN_LABEL
    card = replace(evaluator.map.card, taught=taught)
    mapped, default = replace(evaluator.map, labels=labels, card=card), labels.copy()
    default[labels == UNKNOWN_LABEL] = evaluator.map.labels_of(Role.FAT)[0]
    source = drawn.evaluator_of(mapped, drawn.drawn_nuclei()).source
    read = partial(replace, evaluator.map, labels=default) if taught else None
    return Evaluator(replace(source, read_default_map=read))


def test_an_artefact_has_an_area_but_is_not_tissue(evaluator):
    row = measuring(evaluator)()

    assert row["artefact_mm2"] == pytest.approx(mm2(ARTEFACT), rel=0.01)
    assert row["tissue_mm2"] == pytest.approx(TISSUE_MM2, rel=0.001)
    assert [name for name in row if "artefact" in name] == ["artefact_mm2"]
    words = [name.lower().replace(" ", "_") for name in drawn.CLASSES if name != "Artefact"]
    assert sum(row[f"{word}_share"] for word in words) == pytest.approx(1)


def test_muscle_is_in_the_bulk_but_is_not_its_stroma(evaluator):
    row = measuring(evaluator)()

    assert row["epithelium_bulk_mm2"] == pytest.approx(mm2(BULK), rel=0.02)
    stroma = mm2(INNER_STROMA - MUSCLE)
    assert row["epithelium_bulk_stroma_mm2"] == pytest.approx(stroma, rel=0.02)
    assert row["epithelium_stroma_ratio"] == pytest.approx(mm2(NESTS) / stroma, rel=0.02)


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        ("muscle", MUSCLE),
        ("blood", OTHERS["Blood"]),
        ("red cells", OTHERS["Blood"]),
        ("mucin", OTHERS["Mucus"]),
        ("mucus", OTHERS["Mucus"]),
        ("keratin", OTHERS["Keratin"]),
        ("neural tissue", OTHERS["Neural"]),
        ("nerve", OTHERS["Neural"]),
        ("bone", OTHERS["Bone"]),
        ("artifact", ARTEFACT),
    ],
)
def test_each_class_is_measured_by_its_usual_words(evaluator, words, shape):
    found = asked(evaluator, f"What is the area of {words}?")

    assert found.value == pytest.approx(mm2(shape), rel=0.02)
    assert bool(found.notes) == (words == "nerve")
    assert found.measured.area_mm2 == pytest.approx(TISSUE_MM2, rel=0.001)


@pytest.mark.parametrize(
    "question",
    [
        *(
            f"How much {words} is there?"
            for words in ("skeletal muscle", "cartilage", "brain", "bone marrow", "ink", "colloid")
        ),
        *(
            f"What is the area of {words}?"
            for words in ("blood vessels", "keratin pearls", "folds", "haemorrhage")
        ),
        "How many red cells are there?",
        "How many nerves are there?",
        "What percentage of the cells are red cells?",
        "What percentage of the tissue is artefact?",
        "How many lymphocytes are in the artefact?",
    ],
)
def test_what_is_narrower_than_a_class_gets_no_number(evaluator, question):
    found = asked(evaluator, question)

    assert found.value is None
    assert found.text.startswith("No number is given.")


def test_some_unknown_is_stated_beside_a_figure(evaluator):
    partly = unknown_below(evaluator, 3200)
    found = asked(partly, "What is the tumour area?")

    assert found.value == pytest.approx(mm2(NESTS), rel=0.02)
    assert "21% of the tissue Unknown" in found.text
    assert measuring(partly)()["epithelium_stroma_ratio"]


@pytest.mark.parametrize("taught", [False, True])
def test_mostly_unknown_tissue_leaves_figures_empty_unless_it_is_irrelevant(evaluator, taught):
    mostly = unknown_below(evaluator, 1800, taught)
    row, found = measuring(mostly)(), asked(mostly, "What is the tumour area?")

    assert "of the tissue Unknown" in found.text
    assert found.value == pytest.approx(row["epithelium_mm2"])
    assert ("at least" in found.conclusion) != taught
    assert (asked(mostly, "What percentage of the tumour is necrotic?").value is not None) == taught
    assert asked(mostly, "Is there more than 50% stroma?").conclusion.startswith("No.") == taught
    for name in "epithelium_necrotic_share", "epithelium_margin_lymphocytes_per_mm2":
        assert (row[name] is not None) == taught
    assert row["epithelium_cellularity"] is not None  # It rests on the nuclei alone.
    assert row["epithelium_mm2"] and row["epithelium_bulk_mm2"] and row["lymphocyte_per_mm2"]
    assert asked(mostly, "How many lymphocytes are there?").value


def test_a_map_with_much_unknown_does_not_deny_what_a_model_saw():
    def flags(unknown):
        areas = {"Necrosis": 0, "Stroma": 1, "Unknown": unknown}
        scene = scene_of(
            nuclei_at([], 0), class_areas=lambda _: areas, tissue_roles={"Necrosis": "necrosis"}
        )
        return contradicted("There is necrosis.", "Describe it.", scene, None)

    assert flags(0)
    assert not flags(1)


def test_the_command_gives_an_artefact_no_share():
    summary = TissueSummary(
        model="", areas_mm2={"Fat": 2, "Artefact": 3}, tissue_mm2=2, not_tissue=["Artefact"]
    )

    assert report(summary) == [
        "2 mm2 of tissue: Fat 2 mm2 (100%).",
        "Artefact, which is not tissue: 3 mm2.",
    ]


def test_each_class_has_a_colour_of_its_own():
    names = *drawn.CLASSES, "Tumor", "Benign", "Unknown"

    assert len({class_named(name).colour for name in names} - {None}) == len(names)
