"""Fetching a model and putting it on a device. This runs in a worker, and imports torch."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub
import torch
import transformers
from huggingface_hub.constants import HF_HUB_CACHE

from plugin_server.core.jobs import Progress
from plugin_server.errors import CancelledError, WorkerError
from plugin_server.models.language.generation import Generator
from plugin_server.models.language.presets import MEDGEMMA, Preset, display_name

_LARGE_GB = 4


def default_source(device: str) -> str | None:
    """MedGemma on an accelerator that holds it, if its terms were accepted. Otherwise None."""
    if device == "cpu" or memory_gb(device) < MEDGEMMA.memory_gb:
        return None
    if not isinstance(huggingface_hub.try_to_load_from_cache(MEDGEMMA.source, "config.json"), str):
        try:
            huggingface_hub.auth_check(MEDGEMMA.source)
        except Exception:  # gated, offline or unreachable: each has errors of its own
            return None
    return MEDGEMMA.source


def memory_gb(device: str) -> float:
    """All the memory of a device, used or not."""
    if device.startswith("cuda"):
        return float(torch.cuda.get_device_properties(device).total_memory / 1e9)
    if device == "mps":
        return torch.mps.recommended_max_memory() / 1e9
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    except (AttributeError, ValueError):  # Windows does not say
        return float("inf")


def load(preset: Preset, device: str, emit: Callable[[Progress], None]) -> Generator:
    """Load from the disk if the model is there, and otherwise announce its download."""
    name = display_name(preset.source)
    if preset.memory_gb > memory_gb(device):
        raise WorkerError(
            f"{name} needs about {preset.memory_gb:g} GB, and {device} has "
            f"{memory_gb(device):.0f} GB. Choose a smaller model, or an endpoint."
        )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    large = preset.memory_gb > _LARGE_GB
    slow = " on the CPU, where each view takes minutes" if large and device == "cpu" else ""
    dtype = torch.bfloat16 if large or _fast_bfloat16(device) else torch.float32
    emit(Progress(f"Loading {name}{slow}"))
    try:
        try:
            return Generator(preset, device, dtype, local_files_only=True)
        except (OSError, ValueError, TypeError, AttributeError):  # as a partial cache gives
            if Path(preset.source).is_dir():
                raise
        with announcing_download(preset, emit):
            return Generator(preset, device, dtype, local_files_only=False)
    except CancelledError:
        raise
    except Exception as error:
        raise WorkerError(f"Cannot load {name}: {_cause(error, preset)}.") from error


def _fast_bfloat16(device: str) -> bool:
    if device != "cpu":
        return True
    supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(supported and supported())


@contextlib.contextmanager
def announcing_download(preset: Preset, emit: Callable[[Progress], None]) -> Iterator[None]:
    """Report the megabytes on disk each second, which also shows that the worker is alive."""
    blobs = Path(HF_HUB_CACHE) / f"models--{preset.source.replace('/', '--')}" / "blobs"
    size = f"{preset.download_gb:g} GB, once; {preset.licence}" if preset.download_gb else "once"
    stage, total = f"Downloading {preset.source} ({size})", round(preset.download_gb * 1000)
    finished = threading.Event()

    def report() -> None:
        last = 0
        while not finished.wait(1):
            with contextlib.suppress(OSError):  # files are renamed as they finish
                done = sum(file.stat().st_size for file in blobs.iterdir()) // 10**6
                if done != last:
                    emit(Progress(stage, min(done, total or done), total))
                last = done

    emit(Progress(stage, 0, total))
    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _cause(error: Exception, preset: Preset) -> str:
    text = " ".join(str(error).replace(preset.source, display_name(preset.source)).split())
    if "gated" in text.lower():
        return (
            f"it is gated. Accept its terms at huggingface.co/{preset.source}, "
            "then run `hf auth login`, or for a service set HF_TOKEN"
        )
    if isinstance(error, ImportError) and "torchvision" in text.lower():
        return "it needs torchvision. Run `pip install torchvision`, or serve it as an endpoint"
    if isinstance(error, torch.OutOfMemoryError):
        return "the device is out of memory. Free some, or choose a smaller model"
    if isinstance(error, OSError) and not Path(preset.source).is_dir():
        return (
            "it is not on this machine and could not be downloaded. Check the name, the network "
            "and the free space, or give a folder or an endpoint"
        )
    return f"{text[:200].rstrip('.')}. Choose a chat model in the transformers format"
