import json
from pathlib import Path

import openslide
import pytest

import pknet

DEMO_SLIDE = Path(pknet.__file__).parents[1] / "plugin_server/assets/CMU-1-Small-Region.svs"


@pytest.fixture(scope="session")
def compact():
    return pknet.load()


@pytest.fixture(scope="session")
def skin():
    """Real H&E at 0.5 µm/px: epidermis and dermis."""
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        return slide.read_region((900, 700), 0, (384, 384)).convert("RGB")


@pytest.fixture
def write_lines(tmp_path, skin):
    """Write records as JSON lines, beside a 200 × 100 px image named a.png."""
    skin.crop((0, 0, 200, 100)).save(tmp_path / "a.png")

    def write(*records, name="train.jsonl"):
        lines = (line if isinstance(line, str) else json.dumps(line) for line in records)
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / name

    return write
