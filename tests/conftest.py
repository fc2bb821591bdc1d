import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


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
