"""A real Ray cluster of two nodes that stays on loopback, for the tests and checks of scans."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

QUIET = {
    # Otherwise Ray finds its own address by opening a socket towards a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
}


@dataclass(frozen=True)
class Nodes:
    address: str
    second_raylet: int
    environment: dict[str, str]
    """For whatever joins the cluster."""

    def kill_second(self) -> None:
        """SIGKILL the second node and all that runs on it."""
        raylet = psutil.Process(self.second_raylet)
        _kill([raylet, *raylet.children(recursive=True)])


@contextmanager
def two_nodes(caches: list[str], gpus: int = 0) -> Iterator[Nodes]:
    """Each node keeps its indexes in its own one of `caches`, and claims to have `gpus`."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        environment = {**QUIET, "RAY_TMPDIR": folder}
        command = [sys.executable, __file__, str(gpus), *caches]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | environment, **pipes) as keeper:
            try:
                yield Nodes(*json.loads(keeper.stdout.readline()), environment)
            finally:
                process = psutil.Process(keeper.pid)
                _kill([process, *process.children(recursive=True)])


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _keep(gpus: int, caches: list[str]) -> None:
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # With the dashboard and usage statistics off, this process would still ask cloud metadata
    # services where it runs, and report that statistics are off. Nothing else needs it.
    Node.start_api_server = lambda *_, **__: None
    cluster = Cluster(enable_token_auth=False)
    # TPU detection asks a metadata service too.
    common = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "resources": {"TPU": 0}}
    quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
    head = {"include_dashboard": False, "no_monitor": True, "_system_config": quick}
    for cache, own in zip(caches, (head, {}), strict=True):
        os.environ["SLIDEQUERY_CACHE"] = cache
        node = cluster.add_node(num_gpus=gpus, **common, **own)
    print(json.dumps([cluster.address, node.all_processes["raylet"][0].process.pid]), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _keep(int(sys.argv[1]), sys.argv[2:])
