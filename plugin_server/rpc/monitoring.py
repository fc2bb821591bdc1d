"""Logs and metrics. Neither holds a token, and by default neither a query nor a slide's name."""

import json
import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from prometheus_client import Counter, Gauge, Histogram

from plugin_server.rpc.statuses import status_of

_LOG = logging.getLogger("slidequery")
_REQUESTS = Counter("slidequery_requests", "Finished requests.", ["method", "code"])
_RUNNING = Gauge("slidequery_running_requests", "Requests under way.")
_SECONDS = Histogram(
    "slidequery_request_seconds",
    "From a request's start to the end of its work.",
    ["method"],
    buckets=(0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname, "event": record.getMessage()}
        return json.dumps(line | getattr(record, "fields", {}))


def log_as_json() -> None:
    """Send the log to standard error, one JSON object a line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    _LOG.addHandler(handler)
    _LOG.setLevel(logging.INFO)


@contextmanager
def observed(method: str, private: dict[str, str] | None) -> Iterator[None]:
    """Count and log one request. Error texts quote queries, so they go only with `private`."""
    fields: dict[str, object] = {"method": method, "code": "OK", **(private or {})}
    start = time.monotonic()
    try:
        with _RUNNING.track_inprogress():
            yield
    except Exception as error:
        fields |= {"code": status_of(error)[0], "error": type(error).__name__}
        if fields["code"] == "INTERNAL":
            frames = traceback.extract_tb(error.__traceback__)
            fields["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        if private is not None:
            fields["message"] = "\n".join([str(error), *getattr(error, "__notes__", [])])
        raise
    finally:
        fields["seconds"] = seconds = round(time.monotonic() - start, 3)
        _SECONDS.labels(method).observe(seconds)
        _REQUESTS.labels(method, fields["code"]).inc()
        level = logging.ERROR if fields["code"] == "INTERNAL" else logging.INFO
        _LOG.log(level, "request", extra={"fields": fields})


def record_refusal(method: str, error: Exception) -> None:
    """Count and log a request that was turned away before any work."""
    with suppress(type(error)), observed(method, None):
        raise error
