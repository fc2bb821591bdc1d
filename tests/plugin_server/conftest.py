import hashlib
import json
import os
import pickle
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
from pathrag.tissue.ensemble import EnsembleModel
from plugin_server.assets import DEMO_SLIDE
from plugin_server.cli import _reuse_freed_memory, main
from plugin_server.core.settings import load_settings
from plugin_server.rpc.connect_server import ConnectServer
from plugin_server.rpc.grpc_server import GrpcServer
from plugin_server.rpc.messages import SERVICE
from plugin_server.scans.engine import ScanEngine
from plugin_server.slides.readers import Readers

_reuse_freed_memory()
_CLASSIFIED = {}


@pytest.fixture(scope="module", autouse=True)
def _classify_once():
    """The index keeps no map of a small slide, so each request would classify its features anew.

    The key is the whole model and every byte of the features. Whatever reaches the classifier
    changed is therefore classified again.
    """
    classify = EnsembleModel.classify

    def remembered(model, features):
        digest = hashlib.sha256(pickle.dumps((model, features.shape)))
        digest.update(np.ascontiguousarray(features))
        if (key := digest.digest()) not in _CLASSIFIED:
            _CLASSIFIED[key] = classify(model, features)
        return tuple(array.copy() for array in _CLASSIFIED[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EnsembleModel, "classify", remembered)
        yield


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
                    compressionargs={"level": 1} if compression == "zlib" else None,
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


@pytest.fixture(scope="session")
def borrowing_engine(engine):
    """The class of engines that borrow the running workers and readers, on the same device."""

    class Borrowing(ScanEngine):
        def __init__(self, settings, roots=(), readers=None):
            super().__init__(settings, roots, readers)
            self.own_pool = self.pool
            if settings.device == engine.settings.device:
                self.pool, self._readers = engine.pool, engine._readers

        def close(self):
            self.scans.close()
            self.own_pool.close()

    return Borrowing


@pytest.fixture
def run_cli(tmp_path, borrowing_engine, capfd):
    """Run the command in this process, in `tmp_path`. It borrows the running workers."""

    def run(*arguments, **variables):
        capfd.readouterr()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["slidequery", *map(str, arguments)])
            patch.setattr("gc.freeze", lambda: None)
            patch.setattr("plugin_server.scans.engine.ScanEngine", borrowing_engine)
            patch.setattr("plugin_server.cli.checkup.Engine", borrowing_engine)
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
