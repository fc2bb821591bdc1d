"""What the tests of the scripts share with those of projects."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

from plugin_server.qupath.install import find_launchers

JVM = Path(__file__).resolve().parents[2] / ".tools" / "jvm"
HOSTILE = "How many lymphocytes are there? <script>document.title=1</script> ![a](a.png) 2*3*4 <b>"
TAUGHT = "Spinosum"
CELL = "Keratinocyte"
EXAMPLES = [(315, 140, 55, 60), (320, 210, 80, 55), (290, 275, 110, 50)]
"""Epidermis in the `tissue` fixture, each as x, y, width and height in pixels."""


class GroovyError(Exception):
    """A slidequery.Failure."""


class QuPath:
    """The real program, with a home folder and preferences of its own."""

    def __init__(self, home):
        self.program, self.home = find_launchers()[0], home
        options = f"-Duser.home={home} -Djava.util.prefs.userRoot={home}"
        self.variables = {"JAVA_TOOL_OPTIONS": options, "HOME": str(home)}

    def script(self, *arguments):
        return subprocess.run(
            [self.program, "script", *map(str, arguments)],
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def evaluate(self, code, *arguments):
        """The value of Groovy `code`, through JSON; in a project, a list of one for each image."""
        shown = f"println 'VALUE ' + GsonTools.getInstance(false).toJson({{ -> {code} }}.call())"
        run = self.script(*arguments, "-c", shown)
        values = [json.loads(line[6:]) for line in run.stdout.splitlines() if line[:6] == "VALUE "]
        assert values, run.stdout + run.stderr
        return values if "-p" in arguments else values[0]

    def tour(self, steps, project, **order):
        """Open `project` in the GUI, and return what the Groovy file `steps` saw there.

        tour.groovy is the user's own startup script, which installing must keep running.
        """
        if not shutil.which("xvfb-run"):
            pytest.skip("needs xvfb-run")
        here, folder = Path(__file__).parent, project.parents[1]
        preferences = "qupath.lib.gui.prefs.PathPrefs"
        choose = f"{preferences}.startupScriptProperty().set('{here / 'tour.groovy'}')"
        self.evaluate(f"{choose}; {preferences}.savePreferences()")
        variables = os.environ | self.variables
        install = [sys.executable, "-m", "plugin_server", "qupath", "install"]
        for _ in range(2):
            subprocess.run(install, env=variables, check=True)
        order |= {"steps": str(here / steps), "folder": str(folder)}
        run = subprocess.run(
            ["xvfb-run", "-a", self.program, "-q", "-p", project],
            env=variables | {"TOUR": json.dumps(order)},
            capture_output=True,
            text=True,
            timeout=900,
        )
        seen = json.loads((folder / "seen.json").read_text("utf-8"))
        assert "error" not in seen, (seen, run.stdout[-3000:])
        assert "slidequery.app." not in run.stdout + run.stderr, run.stdout + run.stderr
        return seen

    def make_project(self, folder, slide, *views):
        """An entry for each of `views`: plain, no-crop, rotated (by 90°) or cropped."""
        folder.mkdir(parents=True)
        servers = "qupath.lib.images.servers"
        code = f"""
            def project = Projects.createProject(new File('{folder}'), BufferedImage)
            for (view in {list(views)}) {{
                String[] options = view == 'no-crop' ? ['--no-crop'] : []
                def server = {servers}.ImageServers.buildServer(new File('{slide}').toURI(), options)
                def changed = new {servers}.TransformedServerBuilder(server)
                if (view == 'rotated') changed.rotate({servers}.RotatedImageServer.Rotation.ROTATE_90)
                if (view == 'cropped') changed.crop(ImageRegion.createInstance(64, 32, 400, 300, 0, 0))
                def entry = project.addImage(changed.build().builder)
                entry.imageName = view
                entry.saveImageData(entry.readImageData().tap {{ it.setImageType(ImageData.ImageType.BRIGHTFIELD_H_E) }})
            }}
            project.syncChanges()
            true
        """  # noqa: E501
        self.evaluate(code)
        return folder / "project.qpproj"


@pytest.fixture
def qupath(tmp_path):
    if not os.environ.get("PAQUO_QUPATH_DIR"):
        pytest.skip("needs QuPath 0.6 or 0.7: set PAQUO_QUPATH_DIR to its folder")
    (tmp_path / "home").mkdir()
    return QuPath(tmp_path / "home")


def boxes_of(features):
    return np.array([shape(feature["geometry"]).bounds for feature in features])


def covered_by(features):
    return shapely.union_all([shape(feature["geometry"]) for feature in features])
