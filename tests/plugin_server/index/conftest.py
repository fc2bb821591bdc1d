import numpy as np
import pytest

import plugin_server
from plugin_server.core.settings import load_settings
from plugin_server.engine import Engine


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def fresh(engine, cache):
    """Make clients with a cache of their own, which borrow the running workers."""

    def make(**settings):
        other = Engine(load_settings(**{"cache": cache} | settings))
        other.pool, other._readers = engine.pool, engine._readers
        return plugin_server.Client(other)

    return make


@pytest.fixture(scope="module")
def strip(tissue):
    """Three tiles long, with tissue across both borders."""
    return np.roll(np.tile(tissue[192:448], (1, 5, 1)), 300, axis=1)
