import json
import os
import struct
import subprocess
import sys
import urllib.request

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import plugin_server
from plugin_server.assets import DEMO_SLIDE
from plugin_server.cli import main
from plugin_server.core.settings import load_settings
from plugin_server.rpc.connect_server import ConnectServer
from plugin_server.rpc.grpc_server import GrpcServer
from plugin_server.rpc.messages import SERVICE
from plugin_server.scans.engine import ScanEngine
from plugin_server.slides.readers import Readers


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
    engine = ScanEngine(load_settings(), [tmp_path_factory.getbasetemp(), DEMO_SLIDE.parent])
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
def http_server(engine):
    server = ConnectServer(engine, "127.0.0.1", 0)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def remote(server):
    with plugin_server.connect(server.address) as client:
        yield client


@pytest.fixture(scope="session")
def post():
    """Call a Connect method with JSON. Returns the HTTP status and the messages of the reply."""

    def call(server, method, body, headers=None, context=None):
        streams = SERVICE.methods_by_name[method].server_streaming
        data = json.dumps(body).encode()
        request = urllib.request.Request(
            f"{server.url}/{SERVICE.full_name}/{method}",
            struct.pack(">BI", 0, len(data)) + data if streams else data,
            {"Content-Type": f"application/{'connect+' * streams}json", **(headers or {})},
        )
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        try:
            reply = urllib.request.build_opener(*handlers).open(request)
        except urllib.error.HTTPError as error:
            return error.code, [json.load(error)]
        if not streams:
            return reply.status, [json.load(reply)]
        sizes = (struct.unpack(">BI", head)[1] for head in iter(lambda: reply.read(5), b""))
        return reply.status, [json.loads(reply.read(size)) for size in sizes]

    return call


@pytest.fixture
def run_cli(tmp_path, engine, capfd):
    """Run the command in this process, in `tmp_path`. It borrows the running workers."""

    class Borrowing(ScanEngine):
        def __init__(self, settings, roots=(), readers=None):
            super().__init__(settings, roots, readers)
            self.own_pool = self.pool
            if settings.device == engine.settings.device:
                self.pool, self._readers = engine.pool, engine._readers

        def close(self):
            self.scans.close()
            self.own_pool.close()

    def run(*arguments, **variables):
        capfd.readouterr()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["slidequery", *map(str, arguments)])
            patch.setattr("gc.freeze", lambda: None)
            patch.setattr("plugin_server.scans.engine.ScanEngine", Borrowing)
            patch.setattr(Readers, "start_one", lambda _: None)
            for name, value in variables.items():
                patch.setenv(name, value)
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture
def run_process(tmp_path):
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
