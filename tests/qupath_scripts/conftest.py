"""After `.ci/install-jvm`, the scripts run with Groovy 4 and 5 against a real server.

`qupath_scripts/slidequery/` knows QuPath only through `Slide` and `Mark`, so these tests need none.
What imports QuPath or JavaFX is in its `app/` folder, and is tested if PAQUO_QUPATH_DIR is set.
QuPath 0.7 needs JavaFX 19 or later, or its own Image tab throws (JDK-8251483).
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import openslide
import pytest
import shapely
import tifffile

import plugin_server
from plugin_server.assets import DEMO_SLIDE
from plugin_server.core.settings import load_settings
from plugin_server.engine import Engine
from plugin_server.rpc.connect_server import ConnectServer
from tests.qupath_scripts.support import CELL, JVM, GroovyError, qupath  # noqa: F401

HERE = Path(__file__).parent
BATCH = """
def slide = new PlainSlide(picture), lines = []
drawn.each { slide.draw(it.take(4), it[4]) }
runs.each { Batch.run(it[0], it.drop(1), slide) { lines << it } }
[lines: lines, marks: slide.objects*.describe(), steps: slide.steps, workflow: slide.workflow]
"""


class Jvm:
    """One JVM for all tests. It has the core of Groovy and Gson, and nothing of QuPath."""

    def __init__(self, groovy, home, trust_store, checkout=HERE.parents[1]):
        self.home = home
        (home / "hosts").write_text("127.0.0.1 localhost\n")
        libraries = [
            JVM / f"lib/groovy-{groovy}.jar",
            JVM / "lib/gson.jar",
            checkout / "qupath_scripts",
        ]
        command = [
            *(JVM / "jdk/bin/java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
            *(f"-Duser.home={home}", f"-Djdk.net.hosts.file={home / 'hosts'}"),
            *(f"-Djavax.net.ssl.trustStore={trust_store}", "-Djava.awt.headless=true"),
            *("-Djavax.net.ssl.trustStorePassword=changeit", "-Duser.language=de"),
            *("-cp", os.pathsep.join(map(str, libraries)), "groovy.ui.GroovyMain"),
            checkout / "tests/qupath_scripts/driver.groovy",
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, code, **variables):
        order = json.dumps({"code": code, "variables": variables}, default=str)
        self.process.stdin.write(order.encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        assert "crash" not in reply, reply["crash"][:3000]
        if "failure" in reply:
            raise GroovyError(reply["failure"])
        return reply.get("value")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """`trusted.pem` is in the JVM's `store`; `unknown.pem` is not."""
    if not (JVM / "complete").exists():
        pytest.skip("needs a JDK and Groovy: run .ci/install-jvm")
    folder = tmp_path_factory.mktemp("tls")
    commands = [
        f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem "
        f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1".split()
        for name in ("trusted", "unknown")
    ]
    store = "-importcert -noprompt -file trusted.pem -keystore store -storepass changeit"
    for command in [*commands, [JVM / "jdk/bin/keytool", *store.split()]]:
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session", params=["4", "5"], ids="groovy{}".format)
def groovy(request, tmp_path_factory, certificates):
    jvm = Jvm(request.param, tmp_path_factory.mktemp("home"), certificates / "store")
    with jvm.process:
        assert jvm("GroovySystem.version").startswith(request.param)
        yield jvm


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("slides")


@pytest.fixture(scope="session")
def engine(root, pytestconfig):
    roots = [root, pytestconfig.rootpath.parent / "shared/data/slides"]
    engine = Engine(load_settings(vlm="none"), roots)
    yield engine
    engine.close()


@pytest.fixture(scope="session")
def client(engine):
    return plugin_server.Client(engine)


@pytest.fixture(scope="session")
def server(engine):
    server = ConnectServer(engine, "127.0.0.1", 0)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def tissue():
    """Real H&E at 0.5 µm/px: epidermis and dermis."""
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        return slide.read_region((850, 600), 0, (700, 560)).convert("RGB")


@pytest.fixture(scope="session")
def save(root):
    """Store a picture as a slide for the server, and as the fields of a PlainSlide."""

    def write(image, name, mpp=0.5):
        scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"}
        path = root / f"{name}.tiff"
        tifffile.imwrite(path, np.asarray(image), tile=(256, 256), metadata=None, **scale)
        image.save(root / f"{name}.png", compress_level=1)
        return {"picture": root / f"{name}.png", "path": path, "mpp": [mpp, mpp]}

    return write


@pytest.fixture(scope="session")
def picture(save, tissue):
    return save(tissue, "skin")


@pytest.fixture(scope="session")
def cell_model(client, picture, tmp_path_factory):
    """The `name` and the `file` of a model that calls epithelial nuclei CELL."""
    found = client.nuclei(picture["path"]).features
    epithelial = found.nuclei.classes == found.nuclei.names.index("Epithelial")
    clicks = shapely.MultiPoint(found.pixel_size.points_px(found.nuclei.xy_um[epithelial][::5]))
    drawn = {"geometry": clicks.__geo_interface__, "properties": {"classification": CELL}}
    file = tmp_path_factory.mktemp("cells") / "skin.safetensors"
    given = {"cells": True, "name": "skin cells"}
    client.teach(picture["path"], [{"type": "Feature", **drawn}], output=file, **given)
    return {"name": "skin cells", "file": file}


@pytest.fixture
def ten_clicks(client, picture):
    found = client.nuclei(picture["path"]).features
    epithelial = found.nuclei.classes == found.nuclei.names.index("Epithelial")
    clicks = found.pixel_size.points_px(found.nuclei.xy_um[epithelial][::5][:10]).tolist()
    return [["MultiPoint", clicks, CELL]]


@pytest.fixture
def batch(groovy, server, picture):
    """What headless scripts do, once for each list of arguments, on one PlainSlide.

    A list that starts with the name of a script runs that one in place of `kind`. `drawn` are the
    user's own rectangles, each as x, y, width, height and class.
    """

    def run(kind, *runs, drawn=(), **fields):
        runs = [given if given and "=" not in given[0] else [kind, *given] for given in runs]
        runs = [[script, f"server={server.url}", *arguments] for script, *arguments in runs]
        return groovy(BATCH, runs=runs, drawn=drawn, picture=picture | fields)

    return run
