"""Projects through paquo and real QuPath. These run when PAQUO_QUPATH_DIR is set."""

import json
import subprocess
import sys

import numpy as np
import pytest
import shapely

from plugin_server.annotations.features import Annotation
from plugin_server.api.features import locked
from plugin_server.errors import RequestError
from plugin_server.qupath import Addition, project_images, read_objects, write_project
from plugin_server.qupath.install import scripts_folder
from tests.qupath_scripts.support import boxes_of

pytestmark = pytest.mark.slow

DRAW = """
def roi = ROIs.createRectangleROI(200, 0, 300, 300, ImagePlane.defaultPlane)
addObject(PathObjects.createAnnotationObject(roi, getPathClass('Tumor')))
"""


def hit(x, model="one", slide="by path"):
    metadata = {"kind": "hit", "expression": "cells", "model": model}
    box = shapely.box(x, 10, x + 40, 30)
    return Annotation(box, "Größe", "Match", "a\n<b>", {"Score": 0.87}, metadata).feature(slide)


@pytest.fixture
def slide(write_slide, tissue):
    return write_slide(tissue, "Größe #2 50%+a.tiff")


def script(name, *arguments):
    command = [sys.executable, scripts_folder() / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_new_project_reopens_in_qupath(qupath, slide, shared, client, tmp_path):
    bounds, nuclei = shared / "data/slides/bounds.scn", client.nuclei(slide).features
    additions = [
        Addition(slide, [hit(0)], mpp=0.4),
        Addition(bounds, no_crop=True),
        Addition(bounds),
        Addition(slide, nuclei),
    ]
    report = write_project(tmp_path / "v1.2", additions)
    assert (report.new_images, report.added, report.backup) == (3, len(nuclei) + 1, None)
    assert not report.warnings
    code = """[getCurrentServer().width, getCurrentServer().pixelCalibration.pixelWidthMicrons,
        getAnnotationObjects()*.name, getDetectionObjects().size()]"""
    assert qupath.evaluate(code, "-p", report.project) == [
        [512, 0.4, ["Größe"], len(nuclei)],
        [4000, 0.5, [], 0],
        [1024, 0.5, [], 0],
    ]
    listed = [(image.no_crop, image.mpp) for image in project_images(report.project)]
    assert listed == [(False, 0.4), (True, 0.5), (False, 0.5)]


def test_writing_again_adds_no_twins_and_keeps_the_users_work(qupath, slide, tmp_path, contents):
    project = write_project(tmp_path / "p", [Addition(slide, map(hit, (0, 100, 200, 300)))]).project
    edit = """
        def (a, b, c, d) = getAnnotationObjects().sort { it.getROI().boundsX }
        d.metadata.remove('_slidequery.locked')
        a.metadata['slidequery.review'] = 'accepted'
        b.setROI(b.getROI().translate(0, 50))
    """
    qupath.evaluate(edit + DRAW, "-p", project, "--save")
    before, objects = contents(project.parent), read_objects(project)["1"]
    again = write_project(project, [Addition(slide, [hit(200), hit(0, slide="by pixels")])])
    assert (again.added, again.kept) == (0, 2) and contents(project.parent) == before

    newer = write_project(project, [Addition(slide, [hit(x, "two") for x in range(0, 400, 100)])])
    assert (newer.added, newer.kept) == (1, 3) and "open in QuPath" in str(newer)
    assert (newer.backup / "data/1/data.qpdata").read_bytes() == before["data/1/data.qpdata"]
    now = read_objects(project)["1"]
    [changed] = [feature for feature in now if feature not in objects]
    assert len(now) == 5 and changed["id"] == hit(200)["id"]
    assert changed["properties"]["metadata"] == locked(hit(200, "two"))["properties"]["metadata"]
    assert changed["properties"]["isLocked"]


def test_nuclei_take_a_new_class_unless_the_user_gave_one(qupath, slide, client, tmp_path):
    def nuclei(name):
        features = [client.nuclei(slide).features[number] for number in range(2)]
        for about in (feature["properties"] for feature in features):
            about["classification"] = {"name": name, "color": [0, 0, 0]}
            about["metadata"]["slidequery.class"] = name
        return [Addition(slide, features)]

    project = write_project(tmp_path / "p", nuclei("Before")).project
    edit = """
        getDetectionObjects().each { it.measurements['My column'] = 1 }
        getDetectionObjects()[0].classification = 'Mine'
    """
    qupath.evaluate(edit, "-p", project, "--save")
    write_project(project, nuclei("After"))
    code = "getDetectionObjects().collect { [it.classification, it.measurements['My column']] }"
    [saved] = qupath.evaluate(code, "-p", project)
    assert sorted(saved) == [["After", 1], ["Mine", 1]]


def test_failures_leave_the_project_as_it_was(qupath, slide, demo_slide, tmp_path, contents):
    project = qupath.make_project(tmp_path / "p", demo_slide, "plain", "rotated")
    before, refused = contents(project.parent), hit(0) | {"properties": None}
    with pytest.raises(RequestError, match="refused a feature"):
        write_project(project, [Addition(slide, [hit(0)]), Addition(demo_slide, [refused])])
    with pytest.raises(RequestError, match="rotated view"):
        write_project(project, [Addition(project_images(project)[1], [hit(0)])])
    assert contents(project.parent) == before

    data = project.parent / "data/1/data.qpdata"
    data.write_bytes(data.read_bytes()[:-300])
    before = contents(project.parent)
    with pytest.raises(RequestError, match="cannot read the saved objects"):
        write_project(project, [Addition(demo_slide, [hit(0)])])
    assert contents(project.parent) == before


def test_a_project_that_moved_with_its_slide(qupath, slide, tmp_path):
    (tmp_path / "old").mkdir()
    write_project(tmp_path / "old/p", [Addition(slide.rename(tmp_path / "old/a.tiff"))])
    new = (tmp_path / "old").rename(tmp_path / "new")
    report = write_project(new / "p", [Addition(new / "a.tiff", [hit(0)])])
    assert (report.new_images, report.added) == (0, 1)
    assert len(read_objects(new / "p")["1"]) == 1


def test_the_command_line_reads_regions_writes_and_exports(
    qupath, write_slide, tissue, run_cli, tmp_path
):
    slide = write_slide(tissue)
    project = qupath.make_project(tmp_path / "p", slide, "plain")
    qupath.evaluate(DRAW, "-p", project, "--save")
    find = "find", slide, "epithelial cells", "--roi", project, "--project", project
    assert "no area annotations" in run_cli(*find, "--roi-class", "Stroma").stderr
    run = run_cli(*find, "--roi-class", "tumor")
    assert run.returncode == 0, run.stderr
    assert run_cli("qupath", "export", project, "-o", "out").returncode == 0
    boxes = boxes_of(json.loads((tmp_path / "out/slide.tiff.geojson").read_text())["features"])
    assert len(boxes) > 1 and (boxes >= (200, 0, 0, 0)).all() and (boxes <= (500, 300) * 2).all()


def test_the_python_scripts(qupath, slide, client, server, tmp_path):
    project, result = tmp_path / "p/project.qpproj", client.find(slide, "stroma")
    result.save(tmp_path / "a.geojson")
    assert script("create_project.py", project, slide, tmp_path / "a.geojson").returncode == 0
    qupath.evaluate(DRAW, "-p", project, "--save")
    options = "--within", "--server", server.address
    run = script("annotate_project.py", project, "epithelial cells", *options)
    assert run.returncode == 0, run.stderr
    [file] = script("export_annotations.py", project, tmp_path / "out").stdout.splitlines()
    features = json.loads((tmp_path / file).read_text())["features"]
    inside = client.find(slide, "epithelial cells", region=(200, 0, 300, 300))
    expected = [*boxes_of([*result.features, *inside.features]).tolist(), [200, 0, 500, 300]]
    np.testing.assert_allclose(sorted(boxes_of(features).tolist()), sorted(expected), atol=0.01)


def test_a_project_is_mapped_taught_and_measured(qupath, slide, client, http_server, tmp_path):
    project = qupath.make_project(tmp_path / "p", slide, "plain")
    draw = """
        for (x in [0, 150, 300]) {
            def roi = ROIs.createRectangleROI(x, 150, 100, 100, ImagePlane.defaultPlane)
            addObject(PathObjects.createAnnotationObject(roi, getPathClass('Mine')))
        }
    """
    qupath.evaluate(draw, "-p", project, "--save")
    model = project.parent / "classifiers/slidequery/mine.safetensors"
    for name, *arguments in [
        ("map_project.py", "--classes", "Stroma"),
        ("map_project.py",),
        ("map_project.py", "--overlay"),
        ("teach_project.py", "mine"),
        ("measure_project.py",),
        ("measure_project.py", "--tissue-model", model),
        ("annotate_project.py", "--like", "Mine"),
    ]:
        run = script(name, project, *arguments)
        assert run.returncode == 0, run.stderr
    saved = [feature["properties"] for feature in read_objects(project)["1"]]
    kinds = [about.get("metadata", {}).get("slidequery.kind") for about in saved]
    assert kinds.count("tissue") == len(client.tissue(slide).features) and "hit" in kinds
    figures = [about["measurements"] for about, kind in zip(saved, kinds, strict=True) if not kind]
    assert [("mine_mm2" in row, "stroma_mm2" in row) for row in figures] == [(True, False)] * 3

    stored = "getCurrentImageData().getProperty('slidequery.overlay.map')"
    assert "Stroma" in json.loads(*qupath.evaluate(stored, "-p", project))["legend"]

    [steps] = qupath.evaluate("getCurrentImageData().historyWorkflow.steps*.script", "-p", project)
    ours = [step for step in steps if "slidequery" in step]
    (tmp_path / "again.groovy").write_text("\n".join(ours))
    run = qupath.script(
        "-p", project, tmp_path / "again.groovy", f"--args=server={http_server.url}"
    )
    assert len(ours) == 6 and run.stdout.count("Measured 3 objects") == 2, run.stderr
    assert run.stdout.count("Added 0 annotations") == 3


def test_tma_cores_are_measured_by_both_kinds_of_script(qupath, slide, http_server, tmp_path):
    project = qupath.make_project(tmp_path / "p", slide, "plain")
    grid = """
        def cores = [130, 380].collect { PathObjects.createTMACoreObject(it, 200, 200, false) }
        getCurrentHierarchy().setTMAGrid(qupath.lib.objects.hierarchy.DefaultTMAGrid.create(cores, 2))
    """  # noqa: E501
    qupath.evaluate(grid, "-p", project, "--save")
    run = script("measure_project.py", project)
    assert "Measured 2 objects" in run.stdout, run.stderr
    taken = "getTMACoreList().collect { it.measurements.remove('tissue_mm2') }"
    [by_paquo] = qupath.evaluate(taken, "-p", project, "--save")
    given = f"--args=server={http_server.url}"
    qupath.script("-p", project, "--save", scripts_folder() / "measure.groovy", given)
    assert qupath.evaluate(taken, "-p", project) == [pytest.approx(by_paquo, abs=1e-4)]
    assert min(by_paquo) > 0
