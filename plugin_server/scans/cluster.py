"""Slide jobs on Ray: an actor for each GPU, or without GPUs for each node.

Actors send their results back, so only the scan's own computer needs the run folder, the regions
and the user's nuclei. The settings that change results come from that computer, and API keys never
do. A node keeps indexes in its own cache, or if it has set none, at the path of the scan's.
"""

import logging
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from plugin_server.core import addresses
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Precision, Settings, load_settings
from plugin_server.engine import Engine
from plugin_server.errors import RequestError, SlideQueryError, UnavailableError
from plugin_server.models.precision import choose_precision
from plugin_server.scans import recorded
from plugin_server.scans.slide_job import SlideJob, SlideResult

try:
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError as error:
    raise UnavailableError("Ray is not installed. Install it with: pip install ray") from error

_SLIDES_EACH = 2
"""So that an actor's device works on one slide while another is searched."""
_TRIES = 3
_LOOK_EVERY_S = 0.5
_POLL_S = 0.1


class Scanner:
    """The actor. Its engine, and so its models, last as long as the scan."""

    def __init__(self) -> None:
        self._engine: Engine | None = None

    def prepare(self, shared: dict[str, Any], cache: Any, on_gpu: bool) -> dict[str, str]:
        """Take the driver's settings for results, and give this node's versions."""
        own_cache = "cache" in load_settings().model_fields_set
        local = {"device": "auto" if on_gpu else "cpu", "cache": None if own_cache else cache}
        self._engine = Engine(load_settings(**local).model_copy(update=shared))
        return recorded.versions()

    def precision(self) -> Precision:
        assert self._engine
        return choose_precision(self._engine.settings, self._engine.pool, Job(trusted=True))

    def scan(self, slide_job: SlideJob) -> SlideResult | SlideQueryError:
        assert self._engine
        try:
            return slide_job.run(self._engine, Job(trusted=True))
        except SlideQueryError as error:
            return error


@dataclass
class _Actor:
    handle: Any
    host: str
    starting: Any
    """The reply to `prepare`, until it has come."""
    busy: int = 0


class Cluster:
    """Follows the nodes as they come and go. A slide whose actor dies goes to another."""

    def __init__(self, address: str, settings: Settings) -> None:
        self._settings = settings
        self._ours = not ray.is_initialized()
        if self._ours:
            _connect(address)
        self._remote: Any = ray.remote(Scanner)
        self._actors: dict[tuple[str, int], _Actor] = {}
        self._lock = threading.Lock()
        self._looked_at = 0.0
        self._had_actor_at = time.monotonic()
        self._last_failure = ""

    def capacity(self) -> int:
        with self._lock:
            if time.monotonic() - self._looked_at > _LOOK_EVERY_S:
                self._follow_nodes()
                self._looked_at = time.monotonic()
            ready = sum(actor.starting is None for actor in self._actors.values())
        if ready:
            self._had_actor_at = time.monotonic()
        elif time.monotonic() - self._had_actor_at > self._settings.ray_wait_s:
            raise UnavailableError(
                f"The Ray cluster has had no free node for {self._settings.ray_wait_s:g} s"
                f"{self._last_failure}. Check `ray status`; the same command resumes the scan."
            )
        return max(ready, 1) * _SLIDES_EACH

    def precision(self, job: Job) -> Precision:
        """The precision that the first free node would choose for itself."""
        while True:
            job.check()
            self.capacity()
            if actor := next((it for it in self._actors.values() if it.starting is None), None):
                try:
                    precision: Precision = ray.get(actor.handle.precision.remote())
                    return precision
                except RayError:
                    self._drop(actor)
            time.sleep(_POLL_S)

    def run(self, slide_job: SlideJob, job: Job) -> SlideResult:
        for tries in range(_TRIES):
            # This slide may be what killed the actor, so a retry has one to itself.
            slots = _SLIDES_EACH if tries else 1
            actor = self._reserve(slots, job)
            try:
                reply = actor.handle.scan.remote(slide_job)
                while not ray.wait([reply], timeout=_POLL_S)[0]:
                    job.check()
                result: SlideResult | SlideQueryError = ray.get(reply)
            except RayError:
                self._drop(actor)
                continue
            finally:
                with self._lock:
                    actor.busy -= slots
            if isinstance(result, SlideQueryError):
                raise result.placed(f"On the Ray node {actor.host}")
            return result
        return slide_job.failed(
            f"A Ray worker died each of the {_TRIES} times that it had this slide, most often "
            "for lack of memory. Try `slidequery index` on it."
        )

    def close(self) -> None:
        for actor in list(self._actors.values()):
            self._drop(actor)
        if self._ours:
            ray.shutdown()

    def _reserve(self, slots: int, job: Job) -> _Actor:
        while True:
            job.check()
            with self._lock:
                ready = [actor for actor in self._actors.values() if actor.starting is None]
                actor = min(ready, key=lambda actor: actor.busy, default=None)
                if actor and actor.busy + slots <= _SLIDES_EACH:
                    actor.busy += slots
                    return actor
            time.sleep(_POLL_S)

    def _drop(self, actor: _Actor) -> None:
        with self._lock:
            self._actors = {at: other for at, other in self._actors.items() if other is not actor}
        ray.kill(actor.handle)

    def _follow_nodes(self) -> None:
        nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
        places = set()
        for node in nodes:
            gpus, cpus = (int(node["Resources"].get(name, 0)) for name in ("GPU", "CPU"))
            count = gpus if has_gpus else min(cpus, 1)
            for place in ((node["NodeID"], number) for number in range(count)):
                places.add(place)
                if place not in self._actors:
                    self._actors[place] = self._start(node, cpus // count, has_gpus)
        for place, actor in list(self._actors.items()):
            if place not in places or not self._is_well(actor):
                ray.kill(self._actors.pop(place).handle)

    def _start(self, node: dict[str, Any], cpus: int, on_gpu: bool) -> _Actor:
        handle = self._remote.options(
            num_cpus=cpus,
            num_gpus=int(on_gpu),
            max_concurrency=_SLIDES_EACH,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        ).remote()
        settings = self._settings
        cache = settings.cache.absolute() if "cache" in settings.model_fields_set else None
        reply = handle.prepare.remote(recorded.shared_settings(settings), cache, on_gpu)
        return _Actor(handle, node["NodeManagerHostname"], reply)

    def _is_well(self, actor: _Actor) -> bool:
        if actor.starting is None or not ray.wait([actor.starting], timeout=0)[0]:
            return True
        try:
            theirs, ours = ray.get(actor.starting), recorded.versions()
        except RayError as error:
            cause = str(error).strip().splitlines()[-1]
            if "ModuleNotFoundError" in str(error) or isinstance(error, SlideQueryError):
                raise UnavailableError(
                    f"slidequery cannot start on the Ray node {actor.host} ({cause}). "
                    "Install and configure it there as it is here."
                ) from error
            self._last_failure = f" (on {actor.host}: {cause})"
            return False
        if theirs != ours:
            raise RequestError(
                f"The Ray node {actor.host} has {' and '.join(theirs.values())}, but this computer "
                f"has {' and '.join(ours.values())}. Install the same slidequery on both."
            )
        actor.starting = None
        return True


def cluster_precision(address: str, settings: Settings) -> Precision:
    """The precision for a new run on that cluster. The driver's own devices say nothing of it."""
    asking = Job(trusted=True)

    def ask() -> Precision:
        with closing(Cluster(address, settings)) as cluster:
            return cluster.precision(asking)

    with ThreadPoolExecutor(1) as thread:  # on the main one, Ray would take over SIGTERM
        try:
            return thread.submit(ask).result()
        finally:
            asking.cancel()


def _connect(address: str) -> None:
    advice = "Start a cluster with `ray start --head`, and give the address that it prints."
    try:
        if ":" in address and "://" not in address:  # Ray itself would retry for many minutes
            socket.create_connection(addresses.split(address), timeout=10).close()
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UnavailableError(f"Cannot join Ray at {address}: {cause}. {advice}") from error
