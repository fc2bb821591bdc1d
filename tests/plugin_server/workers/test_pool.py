"""Real worker processes, with tasks that misbehave. They need no torch, and so start quickly."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from plugin_server import errors
from plugin_server.core.jobs import Job
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.process import NO_DEVICE
from plugin_server.workers.task import Worker

TASKS = """
import os, sys, time
from types import SimpleNamespace
from dataclasses import dataclass
from pathlib import Path

def spoil_cuda():
    '''As after an illegal access: each later call of this process fails.'''
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    hooks = SimpleNamespace(register_module_forward_pre_hook=lambda hook: hook)
    sys.modules["torch"] = SimpleNamespace(
        cuda=SimpleNamespace(is_initialized=lambda: True, synchronize=fail),
        nn=SimpleNamespace(modules=SimpleNamespace(module=hooks)),
    )
    return fail

@dataclass
class Do:
    code: str
    def run(self, worker):
        return eval(self.code, globals() | {"worker": worker})
"""


@pytest.fixture
def do(tmp_path, monkeypatch):
    """A task that evaluates an expression of this test's in the worker."""
    (tmp_path / "made_up_tasks.py").write_text(TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "made_up_tasks", raising=False)
    return __import__("made_up_tasks").Do


@pytest.fixture
def pool(do):
    with closing(WorkerPool(NO_DEVICE)) as pool:
        yield pool


def test_tasks_run_elsewhere_in_order_with_models_kept_warm(pool, do):
    loads = [do(f"({n}, print('noise'), worker.model('a', 1, time.time))") for n in range(5)]

    results = list(pool.map(loads, Job()))

    assert [result[0] for result in results] == list(range(5))
    assert len({result[2] for result in results}) == 1
    assert pool.run(do("os.getpid()"), Job()) != os.getpid()


@pytest.mark.parametrize("fault", ["os._exit(1)", "time.sleep(600)"])
def test_a_dead_or_hung_worker_is_replaced_and_its_task_tried_once_more(do, tmp_path, fault):
    mark = f"Path({str(tmp_path / 'tried')!r})"
    with closing(WorkerPool(NO_DEVICE, timeout_s=3)) as pool:
        assert pool.run(do(f"7 if {mark}.exists() else ({mark}.touch(), {fault})"), Job()) == 7
        with pytest.raises(errors.WorkerError, match="died or hung"):
            pool.run(do("os._exit(1)"), Job())
        assert pool.run(do("8"), Job()) == 8


@pytest.mark.parametrize("fault", ["spoil_cuda()()", "bool(spoil_cuda())"])
def test_a_worker_ends_after_a_sticky_cuda_error(pool, do, tmp_path, fault):
    mark, before = f"Path({str(tmp_path / 'tried')!r})", pool.run(do("os.getpid()"), Job())

    assert pool.run(do(f"7 if {mark}.exists() else ({mark}.touch(), {fault})"), Job()) == 7
    assert not psutil.pid_exists(before)
    with pytest.raises(errors.WorkerError, match="illegal memory access"):
        pool.run(do(fault), Job())
    assert pool.run(do("'torch' in sys.modules"), Job()) is False


def test_an_exception_fails_its_task_alone(pool, do):
    before = pool.run(do("os.getpid()"), Job())

    with pytest.raises(errors.WorkerError, match="ZeroDivisionError"):
        pool.run(do("1 / 0"), Job())

    assert pool.run(do("os.getpid()"), Job()) == before


@pytest.mark.parametrize(
    ("wait", "replaced"), [("worker.cancelled.wait()", False), ("time.sleep(600)", True)]
)
def test_cancelling_stops_a_task_even_if_it_does_not_listen(pool, do, wait, replaced):
    job, before = Job(), pool.run(do("os.getpid()"), Job())

    with pytest.raises(errors.CancelledError):
        pool.run(do(f"worker.emit(1), {wait}"), job, lambda _: job.cancel())

    assert (pool.run(do("os.getpid()"), Job()) != before) == replaced
    assert psutil.pid_exists(before) != replaced


def test_a_query_overtakes_background_work(pool, do):
    blocker, running = Job(), threading.Event()
    with ThreadPoolExecutor(1) as threads:
        hold = do("worker.emit(1), worker.cancelled.wait()")
        threads.submit(pool.run, hold, blocker, lambda _: running.set())
        running.wait()
        calls = [pool._submit(do("time.monotonic()"), Job(background=b)) for b in (True, False)]
        blocker.cancel()

        assert pool._wait(calls[1]) < pool._wait(calls[0])


def test_running_out_of_device_memory_halves_the_batch():
    import torch

    sizes = []

    def model(batch):
        sizes.append(len(batch))
        if len(batch) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return [-item for item in batch]

    assert Worker("cpu", print).in_batches("a", model, range(8)) == [-n for n in range(8)]
    assert sizes == [8, 4, 2, 2, 2, 2]


def test_a_script_needs_no_main_guard_and_leaves_no_process(tmp_path, demo_slide):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, psutil, plugin_server\n"
        f"plugin_server.connect().describe({str(demo_slide)!r})\n"
        "print(*(child.pid for child in psutil.Process().children()), flush=True)\n"
        "os._exit(0)\n"
    )

    output = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)

    # The child shares standard error, so `run` returns only once the child has ended too.
    assert len(output.stdout.split()) == 1
    assert output.stderr == ""


def test_a_process_that_cannot_start_fails_its_task_alone(pool, do, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/absent/python")
        with pytest.raises(errors.WorkerError, match="Cannot start"):
            pool.run(do("1"), Job())

    assert pool.run(do("2"), Job()) == 2


def test_a_worker_starts_without_torch_hub_kernels_or_a_pipe_on_its_standard_input(do):
    batches = "worker.in_batches('a', list, [1])"
    facts = "'torch' in os.sys.modules, os.environ['USE_HUB_KERNELS'], os.read(0, 1)"

    with closing(WorkerPool("cpu")) as pool:
        assert pool.run(do(f"{batches}, {facts}"), Job()) == ([1], False, "NO", b"")
