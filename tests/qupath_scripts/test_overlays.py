"""Overlays as the scripts store and draw them."""

import io
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from plugin_server.core.classes import Role
from plugin_server.qupath import overlay_of
from tests.qupath_scripts.support import CELL, EXAMPLES, TAUGHT, GroovyError

pytestmark = pytest.mark.slow

SHOWN = """
def slide = new PlainSlide(picture), lines = []
drawn.each { slide.draw(it.take(4), it[4]) }
sketched.each { slide.sketch(*it) }
roles.each { given -> Choices.change(slide) { it.giveRole(*given) } }
runs.each { Batch.run(it[0], it.drop(1), slide) { lines << it } }
def overlay = Overlay.on(slide, Choices.of(slide).overlay)
def image = new java.awt.image.BufferedImage(700, 560, 2), file = new ByteArrayOutputStream()
overlay.paint(image.createGraphics(), hidden.toSet(), 1)
javax.imageio.ImageIO.write(image, 'png', new File(output))
[
    kind: overlay.kind, legend: overlay.legend, amounts: overlay.amounts(), recipe: overlay.recipe, hints: overlay.hints.size(),
    lacking: overlay.covered.lacking(slide.bounds).bounds2D.width, ours: slide.marks().size(), workflow: slide.workflow,
    said: lines.join(' '),
]
"""  # noqa: E501


@pytest.fixture
def shown(groovy, server, picture, tmp_path):
    """The overlay after these scripts, each a name and arguments, with its `pixels` as RGBA."""

    def run(*runs, drawn=(), sketched=(), hidden=(), roles=(), **fields):
        runs = [[script, f"server={server.url}", *arguments] for script, *arguments in runs]
        given = {"runs": runs, "drawn": drawn, "sketched": sketched, "hidden": hidden}
        given["roles"] = roles
        seen = groovy(SHOWN, picture=picture | fields, output=tmp_path / "shown.png", **given)
        return seen | {"pixels": np.asarray(Image.open(tmp_path / "shown.png"))}

    return run


def expected(client, picture, density=""):
    _, [tile] = client.overlay(picture["path"], density)
    squares = np.asarray(Image.open(io.BytesIO(tile.png)).convert("RGBA"))
    return squares.repeat(16, 0).repeat(16, 1)[:560, :700]


@pytest.mark.parametrize("transfer", ["auto", "pixels"])
@pytest.mark.parametrize("text", ["", "nuclei"])
def test_an_overlay_is_the_servers_picture_and_adds_no_object(
    shown, client, picture, transfer, text
):
    seen = shown(["overlay", f"text={text}", f"transfer={transfer}"])

    np.testing.assert_array_equal(seen["pixels"], expected(client, picture, text))
    assert (seen["kind"], seen["ours"]) == ("density" if text else "map", 0)


def test_the_legend_has_the_areas_and_an_unticked_class_is_not_drawn(shown, client, picture):
    areas = client.tissue(picture["path"]).summary.areas_mm2

    seen = shown(["overlay"], hidden=["Stroma"])

    listed = {name: float(text.split()[0]) for name, text in seen["amounts"].items()}
    assert listed == pytest.approx({name: mm2 for name, mm2 in areas.items() if mm2}, abs=5e-4)
    drawn = {int.from_bytes(each[:3]) for each in np.unique(seen["pixels"].reshape(-1, 4), axis=0)}
    assert seen["legend"]["Epithelium"] in drawn and seen["legend"]["Stroma"] not in drawn


def test_an_overlay_grows_by_parts_but_never_mixes_models(shown, client, picture):
    left, right = ["overlay", "region=0,0,320,560"], ["overlay", "region=320,0,380,560"]

    joined, replaced = shown(left, right), shown(left, [*right, "model=colon"])

    np.testing.assert_array_equal(joined["pixels"], expected(client, picture))
    assert (joined["lacking"], replaced["lacking"]) == (0, 320)
    assert not replaced["pixels"][:, :320].any() and replaced["pixels"][:, 320:].any()


def test_an_overlay_from_python_is_drawn_alike(groovy, client, picture, shown):
    drawn = client.overlay(picture["path"], region=(320, 0, 380, 560))
    overlay = overlay_of(drawn, client.describe(picture["path"]))

    seen = shown(memory={overlay.key.removeprefix("slidequery."): overlay.text})

    own = shown(["overlay", "region=320,0,380,560"])
    np.testing.assert_array_equal(seen["pixels"], own["pixels"])
    assert (seen["amounts"], seen["legend"]) == (own["amounts"], own["legend"])


def test_only_the_chosen_classes_become_annotations(batch):
    done = batch("tissue", ["classes=Epithelium"], ["classes=Stroma"])

    assert {mark["classification"] for mark in done["marks"]} == {"Epithelium", "Stroma"}
    with pytest.raises(GroovyError, match="no class Tumor"):
        batch("tissue", ["classes=Tumor"])


def test_lines_teach_an_overlay_and_add_no_object(shown):
    lines = [["LineString", [[x, y + 25], [x + w, y + 25]], TAUGHT] for x, y, w, _ in EXAMPLES]

    seen = shown(["teach", "tidy=true"], sketched=lines)

    x, y, width, height = EXAMPLES[1]
    there = seen["pixels"][y + height // 2, x + width // 2]
    assert int.from_bytes(there[:3]) == seen["legend"][TAUGHT]
    assert seen["ours"] == 0 and seen["recipe"]["model"].startswith("draft:")


def test_one_stroke_corrects_the_map_and_keeps_its_other_classes(shown):
    before = shown(["overlay"])

    after = shown(["teach", "tidy=true", "corrects=default"], drawn=[[*EXAMPLES[1], TAUGHT]])

    assert after["legend"] == before["legend"] | {TAUGHT: after["legend"][TAUGHT]}
    changed = before["pixels"][(after["pixels"] != before["pixels"]).any(axis=2)]
    colours = Counter(int.from_bytes(pixel[:3]) for pixel in changed)
    assert colours[before["legend"]["Epithelium"]] > 0.97 * len(changed) > 0


def test_ten_clicks_retype_the_nuclei(shown, client, picture, ten_clicks, tmp_path):
    tissue = [[0, 0, 700, 560, "Stroma"]]
    teach = ["cells", "tidy=true", "name=project:mine", f"roles={CELL}=epithelium"]
    again = ["nuclei", "tidy=true", "cell_model=project:mine"]

    seen = shown(teach, again, drawn=tissue, sketched=ten_clicks, project=tmp_path)

    model = tmp_path / "classifiers/slidequery/cells/mine.safetensors"
    counts = client.nuclei(picture["path"], cell_model=model).summary.counts
    assert {name: int(text) for name, text in seen["amounts"].items()} == counts
    assert counts[CELL] > 100 and "Stroma" not in counts and seen["ours"] == 0


def test_the_legend_does_not_count_a_class_that_was_not_learned(shown, ten_clicks):
    seen = shown(["cells", "tidy=true"], sketched=ten_clicks)

    assert seen["amounts"][CELL] == "" and int(seen["amounts"]["Epithelial"]) > 100
    assert f'"{CELL}" has no role' in seen["said"]


def test_the_roles_saved_with_an_image_go_with_its_examples(shown, ten_clicks):
    roles = [[True, CELL, "epithelium"], [True, "Never clicked", "immune"], [False, CELL, "fat"]]

    seen = shown(["cells", "tidy=true"], sketched=ten_clicks, roles=roles)

    assert int(seen["amounts"][CELL]) > 100 and "has no role" not in seen["said"]


def test_every_role_is_offered(groovy):
    assert set(groovy("Lesson.ROLES")) == {*Role, "none"}


def test_nuclei_of_overlapping_views_are_drawn_once(shown):
    whole = shown(["nuclei", "tidy=true"])

    parts = shown(*(["nuclei", "tidy=true", f"region={x},0,450,560"] for x in (0, 250)))

    assert parts["amounts"] == whole["amounts"]


def test_a_draft_outlives_the_servers_memory(groovy, server, picture, engine):
    code = """
        def slide = new PlainSlide(picture)
        drawn.each { slide.draw(it, taught) }
        Batch.run('teach', [server, 'tidy=true'], slide) {}
        def draft = Models.TISSUE.draftOn(slide) + [model: 'draft:0000000000000000']
        Models.TISSUE.keepDraft(slide, draft)
        Batch.run('tissue', [server, "model=${draft.model}".toString()], slide) {}
        slide.marks()*.classification
    """
    given = {"server": f"server={server.url}", "drawn": EXAMPLES, "taught": TAUGHT}
    assert TAUGHT in groovy(code, picture=picture, **given)
