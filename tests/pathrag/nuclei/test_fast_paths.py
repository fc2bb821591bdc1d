"""Each quick way to nuclei, against the plain one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openslide
import pytest
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from pathrag.nuclei import SHIPPED_MODELS, glass
from pathrag.nuclei.detector import NucleiDetector
from pathrag.nuclei.floats import find_peaks_on_device
from pathrag.nuclei.model_file import read_model
from pathrag.nuclei.network import load_network
from pathrag.nuclei.peaks import find_peaks
from pathrag.nuclei.quantised import QuantisedNetwork
from plugin_server.assets import DEMO_SLIDE

GPU_CHECK = Path(__file__).parents[3] / "benchmarks" / "gpu.py"


@pytest.fixture(scope="module")
def skin():
    with openslide.OpenSlide(DEMO_SLIDE) as slide:
        return np.array(slide.read_region((700, 1900), 0, (768, 768)).convert("RGB"))


@pytest.fixture(params=SHIPPED_MODELS)
def weights(request):
    return SHIPPED_MODELS[request.param]


def agreement(found, wanted):
    distances, nearest = KDTree(found.xy_um).query(wanted.xy_um)
    same = (distances < 1.5) & (found.classes[nearest] == wanted.classes)
    return same.sum() / max(len(found), len(wanted))


@pytest.mark.parametrize("shape", [(16, 16), (48, 400), (768, 768)])
def test_quantised_maps_follow_the_floats_to_the_very_edge(skin, weights, shape):
    trained = load_network(weights)
    rgb = skin[-shape[0] :, -shape[1] :].copy()

    fast, _ = QuantisedNetwork(read_model(weights))(rgb)

    plain = trained.network(torch.from_numpy(rgb).permute(2, 0, 1)[None].float())[0].numpy()
    error = np.abs(fast - plain)
    assert error[:, [0, -1]].mean() < 0.12
    assert error[:, :, [0, -1]].mean() < 0.12
    assert error.mean() < 0.1


def test_the_quantised_network_finds_what_floats_find(skin, weights):
    fast, exact = (NucleiDetector(weights, exact=exact).detect(skin) for exact in (False, True))

    assert len(fast) == pytest.approx(len(exact), rel=0.02)
    assert agreement(fast, exact) > 0.93
    nearest = KDTree(fast.xy_um).query(exact.xy_um)[1]
    assert np.median(abs(fast.contours_um()[nearest] - exact.contours_um())) < 0.1
    assert np.median(abs(fast.darkness[nearest] / exact.darkness - 1)) < 0.02


def test_floats_for_a_gpu_give_the_nuclei_of_int8(skin):
    island = np.full((500, 610, 3), 240, np.uint8)
    images = [skin, island.copy(), island, island.copy()]
    island[130:430, 90:390] = images[3][130:430, 90:390] = skin[300:600, 300:600]

    int8, floats = (NucleiDetector(device=it).detect_batch(images) for it in ("cpu", "cpu:0"))

    for found, wanted in zip(floats, int8, strict=True):
        assert found.to_rows() == pytest.approx(wanted.to_rows(), abs=1e-3)
        assert np.abs(found.looks - wanted.looks.astype(int)).sum() <= 0.01 * found.looks.size
    assert [len(each) > 100 for each in floats] == [True, False, True, True]


def test_skipping_glass_moves_no_nucleus(skin, monkeypatch):
    image = np.full((1200, 1300, 3), 240, np.uint8)
    image[130:430, 90:390] = image[810:1110, 950:1250] = skin[300:600, 300:600]
    assert glass.squeezed(image[:1200, :1296]).rgb.size < 0.5 * image.size

    skipping = NucleiDetector().detect(image)
    monkeypatch.setattr(glass, "_BLANK", 256)
    whole = NucleiDetector().detect(image)

    assert len(whole) > 100
    assert agreement(skipping, whole) > 0.93


@pytest.mark.parametrize("seed", range(20))
def test_every_speck_on_glass_is_kept_and_put_back_in_its_place(seed):
    rng = np.random.default_rng(seed)
    image = np.full((*(16 * rng.integers(1, 30, 2)), 3), 235, np.uint8)
    image[tuple(rng.integers(image.shape, size=(rng.integers(1, 6), 3)).T)] = 200

    small = glass.squeezed(image)

    specks = np.argwhere(small.rgb.min(axis=2) == 200)[:, ::-1].astype(np.float32) + 0.5
    assert np.array_equal(small.restored(specks), np.argwhere(image.min(2) == 200)[:, ::-1] + 0.5)


@pytest.mark.parametrize("exact", [False, True])
def test_a_batch_gives_what_its_images_give_alone(skin, exact):
    images = [skin[at : at + 200, 300:500] for at in range(0, 540, 90)]
    images.insert(5, skin[300:411, 300:377])
    detector = NucleiDetector(exact=exact)

    for image, found in zip(images, detector.detect_batch(images), strict=True):
        alone = detector.detect(image)
        assert found.xy_um == pytest.approx(alone.xy_um, abs=0.01)
        assert found.probabilities == pytest.approx(alone.probabilities, abs=0.01)


@pytest.mark.parametrize("exact", [False, True])
def test_a_batch_can_be_stopped(skin, exact):
    def stop():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        NucleiDetector(exact=exact).detect_batch([skin] * 4, stop)


@pytest.mark.parametrize("seed", range(5))
def test_peaks_are_the_maxima_of_a_plain_filter(seed):
    maps = np.zeros((6, 30, 40), np.float32)
    maps[0] = np.random.default_rng(seed).normal(-1, 1, (30, 40))

    peaks = find_peaks(maps, 0.5)
    none, on_device = find_peaks_on_device(torch.from_numpy(np.stack([maps - 99, maps])), 0.5)

    wanted = np.argwhere((maps[0] == ndimage.maximum_filter(maps[0], 3)) & (maps[0] > 0))
    assert np.array_equal(peaks.xy_px, wanted[:, ::-1] * 4 + 2)
    assert all(map(np.array_equal, peaks, on_device))
    assert not len(none.xy_px)


def test_onnx_runtime_is_told_to_report_nothing_before_it_loads_and_torch_stays_out(tmp_path):
    script = """
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            sys.exit("it would load with telemetry on")
sys.meta_path.insert(0, Watch())
from pathrag.nuclei.detector import NucleiDetector
NucleiDetector()
assert "onnxruntime" in sys.modules and "torch" not in sys.modules
"""
    bare = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}

    subprocess.run([sys.executable, "-c", script], env={**bare, "HOME": str(tmp_path)}, check=True)

    assert not list(tmp_path.rglob("*onnxruntime*"))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_the_gpu_check_runs_without_our_other_dependencies(device):
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    absent = "pydantic shapely zarr openslide imagecodecs accelerate psutil"
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent.split()}));"
        f"runpy.run_path({str(GPU_CHECK)!r}, run_name='__main__')"
    )
    options = "--device", device, "--side", "256", "--batch", "1", "--seconds", "0"

    run = subprocess.run([sys.executable, "-c", script, *options], capture_output=True, text=True)

    assert run.stdout.endswith(f"{device} agrees with the CPU.\n"), run.stdout + run.stderr
