"""The scripts in real QuPath. These run when PAQUO_QUPATH_DIR is set."""

import socket

import numpy as np
import openslide
import pytest
import shapely
from PIL import Image

from plugin_server.qupath import project_images, read_objects
from plugin_server.qupath.install import scripts_folder
from tests.qupath_scripts.support import HOSTILE, boxes_of, covered_by

pytestmark = pytest.mark.slow

EXPRESSION = "epithelial cells"


def arguments(**values):
    return [f"--args={key}={value}" for key, value in values.items()]


def ordered(boxes):
    return np.array(sorted(np.round(boxes, 1).tolist()))


@pytest.mark.parametrize("kind", ["find", "ask", "nuclei"])
def test_a_script_ends_with_its_count(qupath, server, client, picture, kind):
    texts = {"find": [EXPRESSION], "ask": ["Wie groß? How many lymphocytes?"], "nuclei": []}[kind]
    count = len(getattr(client, kind)(picture["path"], *texts).features)
    given = arguments(server=f" {server.address}/", **dict.fromkeys(["text"][: len(texts)], *texts))
    run = qupath.script("-i", picture["path"], scripts_folder() / f"{kind}.groovy", *given)
    unit = "detections" if kind == "nuclei" else "annotations"
    assert run.stdout.splitlines()[-1] == f"Added {count} {unit}", run.stdout + run.stderr
    assert run.returncode == 0 and count > 0


def test_mapping_a_part_again_cuts_the_old_outlines(qupath, server, client, picture, tmp_path):
    project = qupath.make_project(tmp_path / "project", picture["path"], "plain")
    run = "slidequery.app.Headless"
    code = f"""
        def library = new GroovyClassLoader(getClass().classLoader)
        library.addClasspath('{scripts_folder()}')
        for (area in ['scope=slide', 'region=100,100,300,250', 'region=300,200,300,250']) {{
            library.loadClass('{run}').run('tissue', this, ['server={server.url}', area])
        }}
        [objects: getAnnotationObjects(), classes: getProject().pathClasses*.toString()]
    """
    [saved] = qupath.evaluate(code, "-p", project)
    whole = covered_by(client.tissue(picture["path"]).features).area
    assert covered_by(saved["objects"]).area == pytest.approx(whole, rel=0.02)
    assert sum(covered_by([each]).area for each in saved["objects"]) == pytest.approx(
        whole, rel=0.02
    )
    assert "Epithelium" in saved["classes"]


def test_an_unreachable_server_gives_advice_and_no_trace(qupath, picture):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        given = arguments(server=f"127.0.0.1:{unused.getsockname()[1]}", text=EXPRESSION)
        run = qupath.script("-i", picture["path"], scripts_folder() / "find.groovy", *given)
    assert run.returncode == 1 and "Error: Cannot reach a server" in run.stderr
    assert "\tat " not in run.stdout + run.stderr


def test_every_kind_of_geojson_imports(qupath, client, picture, tmp_path):
    slide = picture["path"]
    results = [client.find(slide, EXPRESSION), client.nuclei(slide), client.ask(slide, HOSTILE)]
    results.append(client.find(slide, EXPRESSION, region=(0, 0, 5, 5)))
    files = [str(tmp_path / f"{number}.geojson") for number in range(len(results))]
    for result, file in zip(results, files, strict=True):
        result.save(file)
    imported = qupath.evaluate(f"{files}.collect {{ PathIO.readObjects(new File(it)) }}")
    for result, features in zip(results, imported, strict=True):
        assert [f["id"] for f in features] == [f["id"] for f in result.features]
        np.testing.assert_allclose(boxes_of(features), boxes_of(result.features), atol=0.01)
        for got, sent in zip(features, result.features, strict=True):
            assert got["properties"]["metadata"].items() >= sent["properties"]["metadata"].items()
            is_annotation = sent["properties"]["objectType"] == "annotation"
            assert got["properties"].get("isLocked", False) == is_annotation
            assert got["properties"]["objectType"] == sent["properties"]["objectType"]


@pytest.mark.parametrize("transfer", ["auto", "pixels"])
@pytest.mark.parametrize("views", [("plain", "rotated"), ("no-crop",)], ids="+".join)
def test_results_land_on_the_same_tissue_in_every_frame(
    qupath, server, client, save, shared, tmp_path, views, transfer
):
    """One process for each crop, since QuPath 0.6 mixes up their cached tiles.

    The overlap is that of outlines: boxes over the same tissue differ with the way it is turned.
    """
    slide = shared / "data/slides/bounds.scn"
    project = qupath.make_project(tmp_path / "project", slide, *views)
    given = arguments(server=server.url, text=EXPRESSION, shape="outline", transfer=transfer)
    run = qupath.script("-p", project, "--save", scripts_folder() / "find.groovy", *given)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("from its file") == (transfer == "auto")

    with openslide.OpenSlide(slide) as file:
        scanned = file.read_region((1000, 500), 0, (1024, 768)).convert("RGB")
    turned = save(scanned.transpose(Image.Transpose.ROTATE_270), "turned")["path"]
    sources = {"plain": slide, "no-crop": slide, "rotated": turned}
    to_plain = {
        "plain": lambda xy: xy,
        "no-crop": lambda xy: xy - (1000, 500),
        "rotated": lambda xy: np.c_[xy[:, 1], 768 - xy[:, 0]],
    }
    plain = covered_by(client.find(slide, EXPRESSION, shape="outline").features)
    saved = read_objects(project)
    for image in project_images(project):
        boxes = boxes_of(saved[image.id])
        expected = client.find(
            sources[image.name], EXPRESSION, shape="outline", no_crop=image.no_crop
        )
        np.testing.assert_allclose(ordered(boxes), ordered(boxes_of(expected.features)), atol=0.11)
        covered = shapely.transform(covered_by(saved[image.id]), to_plain[image.name])
        assert covered.intersection(plain).area / covered.union(plain).area > 0.6


def test_a_project_run_keeps_to_annotations_and_reports_a_failure(
    qupath, server, picture, tmp_path
):
    project = qupath.make_project(tmp_path / "project", picture["path"], "plain", "cropped")
    draw = """
        def roi = ROIs.createEllipseROI(200, 50, 300, 240, ImagePlane.defaultPlane)
        addObject(PathObjects.createAnnotationObject(roi, getPathClass('Tumor')))
    """
    qupath.evaluate(draw, "-p", project, "--save")
    given = arguments(server=server.url, text=EXPRESSION, scope="class:tumor", transfer="path")
    run = qupath.script("-p", project, "--save", scripts_folder() / "find.groovy", *given)
    assert run.returncode == 1 and "cannot be sent by its path" in run.stderr
    plain, cropped = read_objects(project).values()
    assert len(plain) > 1 and len(cropped) == 1
    assert (boxes_of(plain)[:, :2] >= (200, 50)).all()
    assert (boxes_of(plain)[:, 2:] <= (500, 290)).all()
