"""Taught cell types, and figures that are left empty, as the headless scripts give them."""

from collections import Counter

import pytest
from PIL import ImageFilter

from tests.qupath_scripts.support import CELL, GroovyError

pytestmark = pytest.mark.slow

WHOLE = [[0, 0, 700, 560, None]]
OUTCOME = """
def slide = new PlainSlide(picture), settings = new Settings(server: url)
def region = slide.draw([0, 0, 700, 560]).tap { it.measurements.putAll(earlier) }
def query = new Query(kind: kind, text: text, area: Area.of([region]))
def outcome = new Session().run(new Client(settings), settings, slide, query, new Job())
Results.apply(slide, outcome)
[warning: outcome.warning(), details: outcome.details(), figures: region.measurements]
"""


@pytest.fixture(scope="module")
def blurred(save, tissue):
    return save(tissue.filter(ImageFilter.GaussianBlur(2)), "blurred")


@pytest.mark.parametrize("given", ["name", "file"])
def test_a_cell_model_is_chosen(batch, client, picture, cell_model, given):
    argument = f"cell_model={cell_model[given]}"
    expected = client.nuclei(picture["path"], cell_model=cell_model["name"]).summary.counts

    done = batch("nuclei", [argument], ["measure", argument], drawn=WHOLE)

    region, *nuclei = done["marks"]
    assert Counter(each["classification"] for each in nuclei) == expected
    assert region["measurements"][f"own_{CELL.lower()}_nuclei"] == expected[CELL] > 0
    assert all(argument in step for step in done["workflow"])


@pytest.mark.parametrize(
    ("model", "advice"), [("none", "cell_model=NAME"), ("none.safetensors", "Cannot read")]
)
def test_a_missing_cell_model_is_named(batch, model, advice):
    with pytest.raises(GroovyError, match=advice):
        batch("nuclei", [f"cell_model={model}"])


def test_an_unticked_class_leaves_no_detection_but_those_that_the_user_classed(
    groovy, server, client, picture
):
    code = """
        def slide = new PlainSlide(picture), classes = { slide.objects.countBy { it.classification } }
        Batch.run('nuclei', [server, 'without=Stromal'], slide) {}
        def first = classes()
        slide.objects.find { it.classification == 'Epithelial' }.classification = 'Mine'
        Batch.run('nuclei', [server, 'without=Epithelial;Unknown'], slide) {}
        [first, classes()]
    """  # noqa: E501
    found = client.nuclei(picture["path"]).features
    counts = Counter(each["properties"]["classification"]["name"] for each in found)

    first, then = groovy(code, picture=picture, server=f"server={server.url}")

    assert counts["Stromal"] and first == {k: n for k, n in counts.items() if k != "Stromal"}
    del counts["Epithelial"], counts["Unknown"]
    assert then == {**counts, "Mine": 1}


def test_detecting_again_changes_classes_but_not_the_users_work(
    groovy, server, client, picture, cell_model
):
    code = """
        def slide = new PlainSlide(picture)
        Batch.run('nuclei', [server], slide) {}
        slide.objects.find { it.id == corrected }.classification = 'Mine'
        slide.objects*.measure('My column', 1d)
        Batch.run('nuclei', [server, model], slide) {}
        slide.objects*.describe()
    """
    taught = client.nuclei(picture["path"], cell_model=cell_model["name"]).features
    expected = {each["id"]: each["properties"] for each in taught}
    corrected = next(key for key, it in expected.items() if it["classification"]["name"] == CELL)
    given = {"server": f"server={server.url}", "model": f"cell_model={cell_model['name']}"}

    marks = groovy(code, picture=picture, corrected=corrected, **given)

    classes = {key: it["classification"]["name"] for key, it in expected.items()}
    assert {it["id"]: it["classification"] for it in marks} == classes | {corrected: "Mine"}
    assert all(it["measurements"]["My column"] == 1 for it in marks)
    changed = [it for it in marks if it["classification"] == CELL]
    assert changed
    for mark in changed:
        assert mark["metadata"] == expected[mark["id"]]["metadata"]
        assert mark["measurements"] == expected[mark["id"]]["measurements"] | {"My column": 1}


def test_measure_warns_of_empty_figures_and_gives_the_reason_after_the_rest(
    groovy, server, client, blurred
):
    notes = client.measure(blurred["path"]).summary.coded_notes
    empty = {column for note in notes for column in note.facts.get("columns", ())}

    seen = groovy(OUTCOME, picture=blurred, url=server.url, kind="measure", text="", earlier={})

    assert "lymphocyte_nuclei" in empty and not empty & seen["figures"].keys()
    assert f" {len(empty)} " in seen["warning"]
    figures, notes = seen["details"].split("\n\n")
    assert f"Nuclei: {seen['figures']['nuclei']:.0f}" in figures
    assert any(column in notes.splitlines()[1] for column in empty)


def test_an_answer_without_a_number_empties_the_earlier_one(groovy, server, blurred):
    text = "How many lymphocytes are there?"
    earlier = {f"{text} (lymphocytes)": 12, "My column": 1}

    seen = groovy(OUTCOME, picture=blurred, url=server.url, kind="ask", text=text, earlier=earlier)

    assert seen["figures"] == {"My column": 1}
