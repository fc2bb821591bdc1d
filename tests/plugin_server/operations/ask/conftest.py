import pytest

from tests.plugin_server.models.conftest import endpoint  # noqa: F401


@pytest.fixture(scope="session")
def slide(write_slide, tissue):
    return write_slide(tissue, "Jane Doe 1961.tiff")
