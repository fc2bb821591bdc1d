import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import plugin_server
from plugin_server.engine import Engine
from plugin_server.rpc.grpc_server import GrpcServer
from plugin_server.settings import load_settings

DEMO_SLIDE = Path(plugin_server.__file__).parent / "assets" / "CMU-1-Small-Region.svs"


@pytest.fixture(scope="session")
def demo_slide():
    return DEMO_SLIDE


@pytest.fixture(scope="session")
def tissue():
    """Real H&E at 0.5 µm/px, 512 px a side: epidermis and dermis."""
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        return np.asarray(slide.read_region((900, 700), 0, (512, 512)).convert("RGB"))


@pytest.fixture(scope="session")
def write_slide(tmp_path_factory):
    """Write pixels as a tiled TIFF that OpenSlide reads, in a folder of its own."""

    def write(pixels, name="slide.tiff", mpp=0.5, downsamples=(1,), compression="zlib"):
        path = tmp_path_factory.mktemp("slide") / name
        with tifffile.TiffWriter(path) as tiff:
            for downsample in downsamples:
                per_cm = 1e4 / (np.broadcast_to(mpp or 1, 2) * downsample)
                scale = {"resolution": tuple(per_cm), "resolutionunit": "centimeter"}
                tiff.write(
                    np.asarray(Image.fromarray(pixels).reduce(downsample)),
                    tile=(256, 256),
                    compression=compression,
                    subfiletype=int(downsample > 1),
                    metadata=None,
                    **(scale if mpp else {}),
                )
        return path

    return write


@pytest.fixture(scope="session")
def blank_slide(write_slide):
    noise = np.random.default_rng(0).integers(241, 246, (1100, 1100, 3), np.uint8)
    return write_slide(noise, "blank.tiff")


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """One engine for all tests, since its worker takes seconds to start."""
    engine = Engine(load_settings(), [tmp_path_factory.getbasetemp(), DEMO_SLIDE.parent])
    yield engine
    engine.close()


@pytest.fixture(scope="session")
def client(engine):
    return plugin_server.Client(engine)


@pytest.fixture(scope="session")
def server(engine):
    server = GrpcServer(engine, "127.0.0.1", 0)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def remote(server):
    with plugin_server.connect(server.address) as client:
        yield client


@pytest.fixture
def run_cli(tmp_path):
    """Run the command in a process of its own, in `tmp_path`."""

    def run(*arguments, **variables):
        return subprocess.run(
            [sys.executable, "-m", "plugin_server", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run
