import json
import shutil
from pathlib import Path

import pytest

import plugin_server
from plugin_server.core.settings import load_settings
from plugin_server.scans.engine import ScanEngine

RECORDED = Path(__file__).with_name("0.1.0")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A copy of the files that the release wrote, as if it had written them there."""
    folder = tmp_path_factory.mktemp("release").resolve() / "study"
    shutil.copytree(RECORDED, folder)
    for file in [*folder.glob("*/manifest.json"), folder / "settings.toml"]:
        file.write_text(file.read_text().replace("/RECORDED", folder.as_posix()))
    return folder


@pytest.fixture(scope="module")
def expected():
    return json.loads((RECORDED / "expected.json").read_bytes())


@pytest.fixture(scope="module")
def upgraded_engine(stored):
    """Today's engine."""
    engine = ScanEngine(load_settings(cache=stored / "cache"))
    yield engine
    engine.close()


@pytest.fixture(scope="module")
def upgraded(upgraded_engine):
    return plugin_server.Client(upgraded_engine)
