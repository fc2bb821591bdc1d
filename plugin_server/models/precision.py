"""The arithmetic of the nuclei and tissue networks, which an index or a run never mixes."""

from collections.abc import Callable

from plugin_server.core.jobs import Job
from plugin_server.core.settings import Precision, Settings
from plugin_server.workers.devices import has_gpu_driver
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.task import Worker


class _GetDevice:
    def run(self, worker: Worker) -> str:
        return worker.device


def choose_precision(
    settings: Settings, pool: WorkerPool, job: Job, has_float_index: Callable[[], bool] = bool
) -> Precision:
    """The configured precision, or for "auto" float32 with a GPU and int8 without.

    Only a worker can tell whether torch can use a GPU. None is started for that if the slide was
    indexed in floats, which a query on it would otherwise wait for.
    """
    if settings.precision != "auto":
        return settings.precision
    if settings.device != "auto":
        return "int8" if pool.is_cpu_only else "float32"
    if not has_gpu_driver():
        return "int8"
    if not pool.devices and has_float_index():
        return "float32"
    device = pool.devices[0] if pool.devices else pool.run(_GetDevice(), job)
    return "int8" if device == "cpu" else "float32"


def device_for(precision: Precision, worker: Worker) -> str:
    """The device, as `pathrag` names it, on which this worker computes in `precision`."""
    if precision == "int8":
        return "cpu"
    return "cpu:0" if worker.device == "cpu" else worker.device
