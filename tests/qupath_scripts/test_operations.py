"""Mapping, teaching, measuring and finding by example, as the headless scripts do them."""

import io
import re
import subprocess
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from plugin_server.core import classes
from plugin_server.errors import RequestError
from plugin_server.operations.find import operation
from tests.qupath_scripts.conftest import Jvm
from tests.qupath_scripts.support import EXAMPLES, TAUGHT, GroovyError, boxes_of

pytestmark = pytest.mark.slow

RELEASE = "a593877"
DRAWN = [[*box, TAUGHT] for box in EXAMPLES]
TYPED = [[0, 0, 350, 560, None], [270, 40, 180, 280, None]]
"""Regions with few enough Unknown nuclei that their types are counted."""
WORDED = """
try {
    new Client(new Settings(server: url)).stream('Find', [slide: slide, expression: text], new Job()) {}
} catch (Failure failure) {
    [window: Failure.explain(failure), script: failure.message]
}
"""  # noqa: E501


def of_kind(done, kind):
    return [mark for mark in done["marks"] if mark["metadata"].get("slidequery.kind") == kind]


@pytest.mark.parametrize("transfer", ["auto", "pixels"])
def test_the_map_is_what_python_gets_and_is_not_stacked(batch, client, picture, transfer):
    expected = client.tissue(picture["path"]).features
    done = batch("tissue", [f"transfer={transfer}"], ["transfer=auto"])
    boxes = sorted(mark["box"] for mark in done["marks"])
    np.testing.assert_allclose(boxes, sorted(boxes_of(expected).tolist()), atol=0.01)
    assert any(line.startswith("Epithelium: ") for line in "\n".join(done["lines"]).splitlines())
    assert done["workflow"] == [["tissue"], ["tissue"]]


def test_each_annotation_gets_its_own_figures(batch, client, picture):
    question = "How many epithelial cells are there?"
    done = batch(
        "measure",
        ["scope=annotations"],
        ["ask", f"text={question}", "scope=annotations"],
        drawn=TYPED,
    )
    for mark, (*box, _) in zip(done["marks"], TYPED, strict=False):
        [row] = client.measure(picture["path"], region=tuple(box)).summary.rows
        figures = {key: value for key, value in row.items() if isinstance(value, int | float)}
        [asked] = [value for key, value in mark["measurements"].items() if question in key]
        assert {key: mark["measurements"][key] for key in figures} == pytest.approx(figures)
        assert asked == row["epithelial_nuclei"] > 0
    assert len(of_kind(done, "answer")) == 2
    assert done["workflow"][0] == ["measure", "scope=annotations"]


@pytest.mark.parametrize("scope", ["annotations", "class:tumor"])
def test_subclasses_are_measured_less_what_is_ignored(batch, scope):
    drawn = [[0, 0, 200, 200, "Tumor: Invasive"], [100, 0, 200, 100, "Ignore*"]]

    tumour, ignored = batch("measure", [f"scope={scope}"], drawn=drawn)["marks"]

    assert tumour["measurements"]["region_mm2"] == pytest.approx(30_000 * 0.25e-6)
    assert not ignored["measurements"]


def test_more_pixels_are_sent_when_a_result_depends_on_them(batch, save, tissue):
    wide = save(Image.fromarray(np.tile(np.asarray(tissue)[128:320], (1, 3, 1))), "wide")
    question = [
        "text=How many lymphocytes are within 300 µm of epithelium?",
        "region=700,0,300,192",
    ]

    by_path, by_pixels = (
        of_kind(batch("ask", [*question, f"transfer={way}"], **wide), "answer")[0]["measurements"]
        for way in ("path", "pixels")
    )

    assert by_pixels == by_path != {}


def test_measuring_the_slide_again_replaces_its_figures(batch):
    [mark] = batch("measure", [], ["model=colon"])["marks"]
    assert "tumor_mm2" in mark["measurements"] and "epithelium_mm2" not in mark["measurements"]


def test_a_model_saved_in_the_project_finds_and_measures(batch, tmp_path):
    model = "model=project:skin"
    runs = [
        ["measure", "scope=annotations"],
        ["teach", "name=project:skin"],
        ["find", f"text={TAUGHT}", "shape=outline", model],
        ["measure", "scope=annotations", model],
    ]
    done = batch("teach", *runs, drawn=DRAWN, project=tmp_path)
    assert (tmp_path / "classifiers/slidequery/skin.safetensors").stat().st_size > 0
    assert {mark["classification"] for mark in of_kind(done, "hit")} == {TAUGHT}
    figures = done["marks"][0]["measurements"]
    assert figures[f"{TAUGHT.lower()}_mm2"] > 0 and "stroma_mm2" not in figures
    with pytest.raises(GroovyError, match="overwrite it with replace=true"):
        batch("teach", ["name=project:skin"], drawn=DRAWN, project=tmp_path)


def test_teaching_learns_from_other_images_and_from_rejections(groovy, server, picture):
    code = """
        def here = new PlainSlide(picture), other = new PlainSlide(picture + [path: null, mpp: [0.501d, 0.501d]])
        drawn.each { other.draw(it.take(4), it[4]) }
        here.neighbours = [other]
        def teach = { Batch.run('teach', ["server=${url}", 'images=project']*.toString(), here) {} }
        def taught = { here.marks().findAll { it.classification == drawn[0][4] && Results.kindOf(it) == 'tissue' } }
        teach()
        def wrong = taught().min { it.area }
        Review.judge(here, [wrong], false)
        teach()
        [wrong in here.objects, taught().size(), new Lesson(here).examples*.get('properties')*.metadata]
    """  # noqa: E501
    stays, outlines, [about] = groovy(code, url=server.url, picture=picture, drawn=DRAWN)
    assert stays and outlines > 0
    assert (about["slidequery.review"], about["slidequery.class"]) == ("rejected", TAUGHT)


@pytest.mark.parametrize("transfer", ["auto", "pixels"])
def test_more_like_an_example_outside_the_area(batch, transfer):
    arguments = [f"like=class:{TAUGHT}", "region=0,250,700,310", "top=2", f"transfer={transfer}"]
    hits = of_kind(batch("like", arguments, drawn=DRAWN[:1]), "hit")
    assert 0 < len(hits) <= 2 and all(hit["box"][1] >= 250 for hit in hits)
    assert {hit["metadata"]["slidequery.class"] for hit in hits} == {TAUGHT}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["teach"], "no examples to learn from"),
        (["tissue", "model=project:none"], "No image of a project is open"),
        (["tissue", "model=none"], "model=NAME"),
        (["find", "text=fat", "min_score=2"], "not a score"),
        (["find", "text=fat", "shape=round"], "Give outline or box"),
        (["ask", "text=And fat?", "follow=true"], "needs the answers"),
    ],
)
def test_mistakes_are_named(batch, arguments, advice):
    with pytest.raises(GroovyError, match=advice):
        batch("find", arguments)


def test_a_remedy_is_worded_for_the_window_and_for_scripts(groovy, server, picture, monkeypatch):
    def refuse(study, request):
        raise RequestError("It is pale.", remedy="Stain it, give {weights}, or add {assume_he}.")

    monkeypatch.setattr(operation, "find", refuse)
    assert groovy(WORDED, url=server.url, slide=picture["path"], text="fat") == {
        "window": 'It is pale. Stain it, or add a tick to "Treat as H&E".',
        "script": "It is pale. Stain it, or add assume_he=true.",
    }


@pytest.mark.parametrize("text", ["granuloma", "qwzx", "Ki-67 positive cells", "neutrophils"])
def test_a_refusal_names_nothing_of_the_command_line(groovy, server, picture, text):
    said = groovy(WORDED, url=server.url, slide=picture["path"], text=text)["window"]
    assert not re.search(r"--|\{|`|weights", said) and said.endswith(".")


def test_the_released_scripts_work_with_this_server(
    certificates, server, client, picture, tmp_path, pytestconfig
):
    command = ["git", "archive", RELEASE, "qupath_scripts", "tests/qupath_scripts/driver.groovy"]
    archive = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the release in git's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    code = """
        def slide = new PlainSlide(picture)
        Batch.run(kind, arguments, slide) {}
        slide.objects.size()
    """
    released = Jvm("4", tmp_path, certificates / "store", tmp_path)
    with released.process:
        for kind, texts in {"find": ["stroma"], "ask": ["How many cells?"], "nuclei": []}.items():
            expected = len(getattr(client, kind)(picture["path"], *texts).features)
            for transfer in ("path", "pixels"):
                given = [
                    f"server={server.url}",
                    f"transfer={transfer}",
                    *(f"text={t}" for t in texts),
                ]
                assert released(code, kind=kind, arguments=given, picture=picture) == expected > 0


def test_a_refusal_for_tumour_names_the_windows_own_tick_box(groovy, server, picture):
    said = groovy(WORDED, url=server.url, slide=picture["path"], text="TILs")
    form = (
        Path(__file__).parents[2] / "qupath_scripts/slidequery/app/QueryForm.groovy"
    ).read_text()

    assert '"All epithelium is tumour"' in said["window"] and "'All epithelium is tumour'" in form
    assert "assume_tumour=true" in said["script"]
    assert "--" not in said["window"] + said["script"]


def test_tumour_is_measured_once_a_class_or_an_argument_says_what_it_is(batch):
    def figures(arguments, *drawn):
        done = batch("measure", arguments, drawn=[[0, 0, 690, 550, "Core"], *drawn])
        row = done["marks"][0]["measurements"]
        return row.get("tumor_cellularity"), row["epithelium_cellularity"], done["workflow"][0]

    scope = ["scope=class:Core"]
    unsaid, epithelial, _ = figures(scope)
    assumed, _, step = figures([*scope, "assume_tumour=true"])
    by_class, *_ = figures(scope, [0, 0, 700, 560, "Tumor"])

    assert unsaid is None and assumed == by_class == epithelial > 0
    assert "assume_tumour=true" in step


def test_every_class_that_bears_on_tumour_is_sent(groovy):
    table = tomllib.loads(Path(classes.__file__).with_suffix(".toml").read_text())["roles"]
    names = [name for role in ("tumour", "benign", "in_situ") for name in table[role]]
    script = "names.findAll { n -> !Scopes.mayBearOnTumour([getClassification: { n }] as Mark) }"
    assert groovy(script, names=names) == []


def test_a_script_sets_the_roles_of_taught_classes(batch):
    done = batch("teach", [f"roles={TAUGHT}=tumour"], drawn=DRAWN)

    assert f"{TAUGHT} = tumour" in str(done["lines"])
    assert f"roles={TAUGHT}=tumour" in done["workflow"][0]


@pytest.mark.parametrize("transfer", ["auto", "pixels"])
def test_qupaths_pixel_size_confirms_nothing_until_the_user_does(batch, save, tissue, transfer):
    enlarged = save(tissue.crop((50, 250, 400, 560)).resize((700, 620), Image.LANCZOS), "enlarged")
    with pytest.raises(GroovyError, match="confirm_mpp=true"):
        batch("nuclei", [f"transfer={transfer}"], **enlarged)
    assert batch("nuclei", [f"transfer={transfer}", "confirm_mpp=true"], **enlarged)["marks"]
