import numpy as np
import openslide
import pytest

from plugin_server.assets import DEMO_SLIDE


@pytest.fixture(scope="session")
def skin():
    """Epidermis and dermis at 0.5 µm/px: ten rows and six columns of patches of 128 px."""
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        return np.asarray(slide.read_region((800, 600), 0, (768, 1280)).convert("RGB"))


@pytest.fixture(scope="session")
def small_slide(write_slide, tissue):
    return write_slide(tissue)
