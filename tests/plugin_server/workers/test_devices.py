"""Choosing devices, with torch's view of the GPUs made up."""

import sys
from types import SimpleNamespace

import pytest

from plugin_server.workers.devices import choose_device

BUILT = ["sm_75", "sm_80", "sm_90a"]


@pytest.mark.parametrize(
    ("built", "gpus", "expected"),
    [
        (BUILT, [(8, 6), (9, 0)], ("cuda:0", ["cuda:1"])),
        (BUILT, [(6, 1), (7, 5), (7, 0)], ("cuda:1", [])),
        (BUILT, [(12, 0)], ("cpu", [])),
        ([*BUILT, "compute_90"], [(12, 0)], ("cuda:0", [])),
        (["gfx90a"], [(9, 0)], ("cuda:0", [])),
    ],
)
def test_auto_takes_the_gpus_that_torch_has_kernels_for(built, gpus, expected, monkeypatch):
    current = []
    cuda = SimpleNamespace(
        is_available=lambda: True,
        get_arch_list=lambda: built,
        device_count=lambda: len(gpus),
        get_device_capability=gpus.__getitem__,
        set_device=current.append,
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))

    assert choose_device("auto") == expected
    assert current == [device for device in expected[:1] if device != "cpu"]
