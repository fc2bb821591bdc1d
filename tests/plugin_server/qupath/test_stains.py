"""Stain vectors that the user has set in QuPath are used wherever its project is."""

import json

import pytest

from plugin_server.core.notes import Code
from plugin_server.qupath import project_images
from plugin_server.qupath.install import scripts_folder
from tests.plugin_server.immunostain.painted import DENSITIES, grades, painted

OWN = 0.65, 0.7, 0.29, 0.27, 0.57, 0.78, 190, 190, 190
UNSET = 0.65111, 0.70119, 0.29049, 0.26917, 0.56824, 0.77759, 255, 255, 255


def save_stains(project, *history, second="DAB"):
    """The beginning of a data.qpdata, as QuPath writes it. The workflow has the earlier stains."""
    texts = []
    for values in history:
        first, other, glass = (" ".join(map(str, values[at : at + 3])) for at in (0, 3, 6))
        stains = {"Name": "H-DAB é", "Stain 1": "Hematoxylin", "Values 1": first}
        stains |= {"Stain 2": second, "Values 2": other, "Background": f" {glass}"}
        texts.append(json.dumps(stains, ensure_ascii=False, separators=(", ", " : ")).encode())
    head = b"\xac\xed\x00\x05sr\x00\x29qupath.lib.color.ColorDeconvolutionStains"
    head += b"\0\0\0\0\0\0\0\1\x0c\0\0xpw\x04\0\0\0\1t\0\xc8"
    (project.parent / "data/1").mkdir(parents=True, exist_ok=True)
    (project.parent / "data/1/data.qpdata").write_bytes(head + b"x\nt\0\xc8".join(texts[::-1]))


@pytest.fixture(scope="module")
def ki67(write_slide):
    return write_slide(painted(in_nuclei=DENSITIES[grades()])[128:448, 384:704])


@pytest.fixture
def project(write_qpproj, ki67):
    return write_qpproj({"uri": ki67.as_uri()})


@pytest.mark.parametrize(
    ("history", "second", "vectors"),
    [
        ([UNSET, OWN], "DAB", OWN),
        ([OWN, UNSET], "DAB", ()),
        ([OWN], "Eosin", ()),
        ([OWN[3:6] + OWN[:3] + OWN[6:]], "DAB", ()),
        ([("x",) * 9], "DAB", ()),
        ([], "DAB", ()),
    ],
)
def test_only_vectors_that_the_user_has_set_are_read(project, history, second, vectors):
    save_stains(project, *history, second=second)
    assert project_images(project)[0].stain_vectors == vectors


@pytest.mark.parametrize("given", [None, "1,2,3"])
def test_a_command_takes_the_projects_unless_it_is_given_others(project, ki67, given):
    from plugin_server.cli.one_slide import Where

    save_stains(project, OWN)
    where = Where(marker="ER", stain_vectors=given).stained_as_in(project, str(ki67))
    assert where.options()["stain_vectors"] == ([1, 2, 3] if given else list(OWN))
    assert Where().stained_as_in(project, str(ki67)).options()["stain_vectors"] is None


def test_a_scan_uses_them_and_scores_again_when_they_change(client, project, tmp_path):
    for saved, estimated in (UNSET, True), (OWN, False):
        save_stains(project, saved)
        client.scan(project, tmp_path / "run", measure=True, marker="Ki-67")
        [result] = (tmp_path / "run").glob("results/*/measure*.geojson")
        notes = json.loads(result.read_text("utf-8"))["slidequery"]["coded_notes"]
        [facts] = [it["facts"] for it in notes if it["code"] == Code.GRADING]
        assert (facts["estimated"], facts["stain_vectors"] != list(OWN)) == (estimated, estimated)
        assert ("QuPath project" in (tmp_path / "run/methods.md").read_text("utf-8")) != estimated


@pytest.mark.slow
def test_qupath_gives_the_same_vectors_in_its_file_and_to_a_script(qupath, ki67, tmp_path):
    project = qupath.make_project(tmp_path / "project", ki67, "plain")
    code = f"""
        def library = new GroovyClassLoader(getClass().classLoader)
        library.addClasspath('{scripts_folder()}')
        def slide = library.loadClass('slidequery.app.QuPathSlide').newInstance(getCurrentImageData(), getProject())
        setImageType('BRIGHTFIELD_H_DAB')
        def unset = slide.stainVectors
        setColorDeconvolutionStains('{{"Name": "Ours", "Stain 1": "Hematoxylin", "Values 1": "0.8 0.6 0", "Stain 2": "DAB", "Values 2": "0.36 0.48 0.8", "Background": "230 231 232"}}')
        getProjectEntry().saveImageData(getCurrentImageData())
        [unset, slide.stainVectors]
    """  # noqa: E501
    own = 0.8, 0.6, 0, 0.36, 0.48, 0.8, 230, 231, 232
    assert qupath.evaluate(code, "-p", project) == [[[], list(own)]]
    assert project_images(project)[0].stain_vectors == own
