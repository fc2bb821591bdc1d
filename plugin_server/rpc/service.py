"""The service's behaviour, whatever the transport: a message in, messages out."""

import hmac
import queue
import threading
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from plugin_server.engine import Engine
from plugin_server.errors import AuthenticationError
from plugin_server.jobs import Event, Job, Progress
from plugin_server.operations import BY_RPC
from plugin_server.results import Result
from plugin_server.rpc import messages

HEARTBEAT_S = 2.0
_QUEUED_EVENTS = 8
_POLL_S = 0.1


class Call:
    """One request. The transport calls `cancel` as soon as its client has gone."""

    def __init__(
        self,
        engine: Engine,
        method: MethodDescriptor,
        message: Message,
        *,
        authorization: str | None,
        timeout_s: float | None,
    ) -> None:
        _authenticate(engine, authorization)
        self._engine = engine
        self._operation = BY_RPC[method.name]
        self._request = messages.to_request(message, self._operation.request)
        self._kind = messages.response_class(method)
        self._outbox: queue.Queue[Event | Result[Any] | Exception] = queue.Queue(_QUEUED_EVENTS)
        self._gone = threading.Event()
        self._job = Job(self._put if method.server_streaming else None, timeout_s=timeout_s)

    def cancel(self) -> None:
        self._gone.set()
        self._job.cancel()

    def reply(self) -> Message:
        """Run a unary method."""
        result = self._engine.run(self._operation, self._request, self._job)
        return messages.to_message(result.summary, self._kind)

    def stream(self) -> Generator[Message, None, None]:
        """Run a streaming method. Closing the generator stops the work."""
        threading.Thread(target=self._work, daemon=True).start()
        latest = Progress("Working")
        try:
            while True:
                try:
                    item = self._outbox.get(timeout=HEARTBEAT_S)
                except queue.Empty:
                    self._job.check()
                    item = latest
                if isinstance(item, Exception):
                    raise item
                if isinstance(item, Result):
                    yield from messages.result_messages(item, self._kind)
                    return
                latest = item if isinstance(item, Progress) else latest
                yield from messages.event_messages(item, self._kind)
        finally:
            self.cancel()

    def _work(self) -> None:
        try:
            self._put(self._engine.run(self._operation, self._request, self._job))
        except Exception as error:
            self._put(error)

    def _put(self, item: Event | Result[Any] | Exception) -> None:
        """Wait for room, so that a slow client slows its own work instead of filling memory."""
        while not self._gone.is_set():
            with suppress(queue.Full):
                return self._outbox.put(item, timeout=_POLL_S)
        return None


def _authenticate(engine: Engine, authorization: str | None) -> None:
    token = engine.settings.token
    given = (authorization or "").encode(errors="replace")
    if token and not hmac.compare_digest(given, f"Bearer {token.get_secret_value()}".encode()):
        raise AuthenticationError(
            "This server needs its token. Ask whoever runs it, and set SLIDEQUERY_TOKEN."
        )
