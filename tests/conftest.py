import gc
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
LONGEST = (
    *("qupath_scripts/", "scans/test_cluster.py", "test_training.py", "test_fast_paths.py"),
    *("test_one_meaning.py", "test_properties.py", "test_tumour.py", "test_runner.py"),
    *("test_pool.py", "test_wsinfer.py", "test_precision.py", "test_commands.py", "test_cells.py"),
)
"""Parts of the paths of the files that take longest. They start first, to keep all cores busy."""


def pytest_configure(config):
    gc.set_threshold(50_000)  # as in the command
    if config.getoption("numprocesses", None):  # Each core has a process, so threads only spin.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    config.option.loadscopereorder = False  # xdist would begin with the files with most tests


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not any(part in item.path.as_posix() for part in LONGEST))


def pytest_collection_finish():
    gc.freeze()  # or each search for cycles would go through all of torch and transformers


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """Keep the tests away from the settings and cache of whoever runs them."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "settings.toml").touch()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SLIDEQUERY_")]:
            patch.delenv(name)
        patch.setenv("SLIDEQUERY_CACHE", str(folder / "cache"))
        patch.setenv("SLIDEQUERY_TISSUE_MODELS", str(folder / "tissue-models"))
        patch.setenv("SLIDEQUERY_CONFIG", str(folder / "settings.toml"))
        yield


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the labelled data and references in ../shared")
    return SHARED
