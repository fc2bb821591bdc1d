"""Choosing a worker's device. Without a GPU's driver this needs no torch, which is slow to load."""

import ctypes
import platform
import sys
from pathlib import Path


def choose_device(device: str) -> tuple[str, list[str]]:
    """Return the device for this process, and those that deserve a process of their own.

    A CUDA device is made the current one, or else libraries would also take memory on the first.
    """
    others: list[str] = []
    if device == "auto":
        device, *others = _accelerators() or ["cpu"]
    if device.startswith("cuda:"):
        import torch

        if int(device.removeprefix("cuda:")) < torch.cuda.device_count():  # else its task says so
            torch.cuda.set_device(device)
    return device, others


def _accelerators() -> list[str]:
    if "torch" not in sys.modules and not has_gpu_driver():
        return []
    import torch

    if not torch.cuda.is_available():
        return ["mps"] if torch.backends.mps.is_available() else []
    built = torch.cuda.get_arch_list()
    return [
        f"cuda:{number}"
        for number in range(torch.cuda.device_count())
        if has_kernels(built, torch.cuda.get_device_capability(number))
    ]


def sticky_cuda_error() -> str:
    """The error that has spoiled this process's CUDA context, or "" if it is sound.

    After an illegal memory access or a failed assertion in a kernel, every later call fails in the
    same way, and only a new process recovers. Running out of memory is not such an error.
    """
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).partition("\n")[0] or type(error).__name__
    return ""


def has_kernels(built: list[str], capability: tuple[int, int]) -> bool:
    """Whether a torch that was `built` for these architectures runs on a GPU of `capability`.

    Machine code ("sm_80") runs on later GPUs of its major version, and PTX ("compute_90") on all
    later ones. With the ending "a", either runs on that one alone. AMD's names are not judged.
    """
    targets = [name.partition("_") for name in built if name.startswith(("sm_", "compute_"))]
    for kind, _, number in targets:
        target = divmod(int(number.rstrip("af")), 10)
        later = target < capability and (kind == "compute" or target[0] == capability[0])
        if target == capability or (later and not number.endswith("a")):
            return True
    return not targets


def has_gpu_driver() -> bool:
    """Whether this computer may have a GPU for torch. False means that it surely has none."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return any(Path("/dev", node).exists() for node in ("kfd", "dxg"))  # AMD, also under WSL
    return True
