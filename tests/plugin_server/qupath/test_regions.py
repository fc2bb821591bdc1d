"""Which of a project's objects count as regions. These run when PAQUO_QUPATH_DIR is set."""

import subprocess
import sys

import pandas as pd
import pytest
import shapely

from plugin_server.qupath.install import scripts_folder

pytestmark = pytest.mark.slow

HELPERS = """
    def hierarchy = getCurrentHierarchy()
    def draw = { String name, String kind, List box, PathObject parent = null, int z = 0 ->
        def roi = ROIs.createRectangleROI(*box, ImagePlane.getPlane(z, 0))
        def drawn = PathObjects.createAnnotationObject(roi, getPathClass(kind))
        drawn.name = name
        (parent ?: hierarchy.rootObject).addChildObject(drawn)
        drawn
    }
    def cores = [[20, false], [260, true]].collect { x, missing ->
        PathObjects.createTMACoreObject(x, 270, 230, 230, missing, ImagePlane.defaultPlane)
    }
    cores*.setName('Missing')
    cores[0].name = 'Core'
    hierarchy.setTMAGrid(qupath.lib.objects.hierarchy.DefaultTMAGrid.create(cores, 2))
    draw('In the missing core', 'Tumor', [320, 330, 100, 100], cores[1])
"""
DRAWINGS = """
    def outer = draw('Outer', 'Stroma', [200, 0, 300, 260])
    draw('Nested', 'Tumor', [300, 120, 180, 120], outer)
    draw('Subclass', 'Tumor: Invasive', [220, 10, 200, 90])
    draw('Namesake', 'Tumor bed', [100, 100, 90, 150])
    draw('Fold', 'Ignore*', [400, 120, 80, 120])
    draw('Other plane', 'Tumor', [100, 300, 100, 100], null, 1)
"""
FOLD = shapely.box(400, 120, 480, 240)
TUMOR = {
    "Nested": shapely.box(300, 120, 400, 240),
    "Subclass": shapely.box(220, 10, 420, 100),
}
ALL = TUMOR | {
    "Outer": shapely.box(200, 0, 500, 260) - FOLD,
    "Namesake": shapely.box(100, 100, 190, 250),
}
TAKE = """getAllObjects(false).findAll { 'tissue_mm2' in it.measurements.keySet() }
    .collectEntries { [it.name, it.measurements.remove('tissue_mm2')] }"""


@pytest.fixture
def slide(write_slide, tissue):
    return write_slide(tissue)


@pytest.fixture
def project_with(qupath, slide, tmp_path):
    def make(drawings):
        project = qupath.make_project(tmp_path / "p", slide, "plain")
        code = f"{HELPERS}{drawings}; fireHierarchyUpdate()"
        qupath.evaluate(code, "-p", project, "--save")
        return project

    return make


@pytest.fixture
def tissue_in(client, slide):
    """The tissue's area in each of some named outlines, measured without QuPath."""

    def measure(outlines):
        areas = {
            name: client.measure(slide, roi=outline).summary.rows[0]
            for name, outline in outlines.items()
        }
        assert all(row["tissue_mm2"] > 0 for row in areas.values())
        return pytest.approx({name: row["tissue_mm2"] for name, row in areas.items()}, abs=1e-5)

    return measure


def script(name, *arguments):
    command = [sys.executable, scripts_folder() / name, *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run


def test_the_command_line(project_with, slide, tissue_in, run_cli, tmp_path):
    project = project_with(DRAWINGS)
    assert run_cli("qupath", "export", project, "-o", "out").returncode == 0
    for number, (roi, expected) in enumerate([
        ([project], ALL),
        ([project, "--roi-class", "Tumor"], TUMOR),
        ([project, "--roi-class", "Ignore*"], {"Fold": FOLD}),
        ([f"out/{slide.name}.geojson"], ALL),
    ]):  # fmt: skip
        run = run_cli("measure", slide, "--each", "-o", f"{number}.csv", "--roi", *roi)
        assert run.returncode == 0, run.stderr
        table = pd.read_csv(tmp_path / f"{number}.csv")
        assert len(table) == len(expected), table["region"]
        assert table.set_index("region")["tissue_mm2"].to_dict() == tissue_in(expected)


@pytest.mark.parametrize(
    "of_class, expected", [("", ALL), ("Tumor", TUMOR), ("Ignore*", {"Fold": FOLD})]
)
def test_both_kinds_of_script(qupath, project_with, tissue_in, http_server, of_class, expected):
    project = project_with(DRAWINGS)
    script("measure_project.py", project, "--within", of_class)
    by_paquo = qupath.evaluate(TAKE, "-p", project, "--save")
    given = f"--args=server={http_server.url}", f"--args=scope={of_class and 'class:'}{of_class}"
    qupath.script("-p", project, "--save", scripts_folder() / "measure.groovy", *given)
    assert [*by_paquo, *qupath.evaluate(TAKE, "-p", project)] == [tissue_in(expected)] * 2


def test_without_regions_of_its_own_a_tma_gives_the_cores_that_are_there(
    qupath, project_with, http_server
):
    project = project_with("draw('Fold', 'Ignore*', [400, 120, 80, 120])")
    script("measure_project.py", project)
    by_paquo = qupath.evaluate(TAKE, "-p", project, "--save")
    given = f"--args=server={http_server.url}"
    qupath.script("-p", project, "--save", scripts_folder() / "measure.groovy", given)
    measured = [*by_paquo, *qupath.evaluate(TAKE, "-p", project)]
    assert [list(figures) for figures in measured] == [["Core"]] * 2
