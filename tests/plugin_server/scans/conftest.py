import csv
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from benchmarks.scan_cohort import write_cohort


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """A scan in a process of its own still waits for each file."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(scope="session")
def full_size():
    """SCAN_TESTS_FULL=1 runs the tests of killed scans and nodes on 20 slides."""
    return bool(os.environ.get("SCAN_TESTS_FULL"))


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("samples"), 20, side=320)


@pytest.fixture
def cohort(samples, tmp_path):
    """Copy distinct slides to the given names, or make that many, and give their folder."""

    def make(*names, first=0):
        if isinstance(names[0], int):
            names = [f"s{number}.tiff" for number in range(names[0])]
        for sample, name in zip(samples[first:], names, strict=False):
            (tmp_path / "slides" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(sample, tmp_path / "slides" / name)
        return tmp_path / "slides"

    return make


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def rows():
    def read(run):
        with (run / "summary.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture(scope="session")
def contents():
    """Every file of a run but its report, which holds the folder's name."""

    def read(run):
        files = (path for path in run.rglob("*") if path.is_file() and path.name != "report.html")
        return {path.relative_to(run): path.read_bytes() for path in files}

    return read


@pytest.fixture(scope="session")
def stamps():
    """What changes when a file is written again."""

    def read(run, pattern="outcome.json"):
        files = run.glob(f"results/*/{pattern}")
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}

    return read


@pytest.fixture
def start_scan():
    """Start `slidequery scan`, and give its process."""
    started = []

    def start(*arguments, **variables):
        command = [sys.executable, "-m", "plugin_server", "scan", *map(str, arguments)]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        # A shell's background job ignores SIGINT, and the scan would inherit that.
        former = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            started.append(
                subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
            )
        finally:
            signal.signal(signal.SIGINT, former)
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait
