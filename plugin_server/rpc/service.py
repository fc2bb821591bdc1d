"""The service's behaviour, whatever the transport: a message in, messages out."""

import hmac
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from plugin_server.api.operations import BY_RPC
from plugin_server.api.results import Result
from plugin_server.core.jobs import Event, Job, Progress
from plugin_server.core.settings import Settings
from plugin_server.engine import Engine
from plugin_server.errors import AuthenticationError, LimitError, SlideQueryError
from plugin_server.rpc import messages
from plugin_server.rpc.monitoring import observed, record_refusal

HEARTBEAT_S = 2.0
_PRIVATE_FIELDS = ("slide", "expression", "question")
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
        hang_up: Callable[[], object],
    ) -> None:
        """`hang_up` ends the call from another thread, for a client that has stopped reading."""
        self._engine = engine
        self._operation = BY_RPC[method.name]
        try:
            authenticate(engine.settings, authorization)
            self._request = messages.to_request(message, self._operation.request)
        except SlideQueryError as error:
            record_refusal(method.name, error)
            raise
        self._hang_up = hang_up
        self._sent_at = time.monotonic()
        self._kind = messages.response_class(method)
        self._outbox: queue.Queue[Event | Result[Any] | Exception] = queue.Queue(_QUEUED_EVENTS)
        self._gone = threading.Event()
        self._job = Job(self._put if method.server_streaming else None, timeout_s=timeout_s)

    def cancel(self) -> None:
        self._gone.set()
        self._job.cancel()

    def reply(self) -> Message:
        """Run a unary method."""
        return messages.to_message(self._run().summary, self._kind)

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
                    as_columns = getattr(self._request, "columns", False)
                    yield from self._timed(messages.result_messages(item, self._kind, as_columns))
                    return
                latest = item if isinstance(item, Progress) else latest
                yield from self._timed(messages.event_messages(item, self._kind))
        finally:
            self.cancel()

    def _run(self) -> Result[Any]:
        settings, given = self._engine.settings, dict(self._request)
        private = {name: given[name] for name in _PRIVATE_FIELDS if name in given}
        with observed(self._operation.rpc, private if settings.log_queries else None):
            if not self._engine.slots.acquire(blocking=False):
                raise LimitError(
                    f"The server is busy with {settings.max_requests} requests. Try again soon."
                )
            try:
                return self._engine.run(self._operation, self._request, self._job)
            finally:
                self._engine.slots.release()

    def _timed(self, responses: Iterator[Message]) -> Iterator[Message]:
        for response in responses:
            self._sent_at = time.monotonic()
            yield response

    def _work(self) -> None:
        try:
            self._put(self._run())
        except Exception as error:
            self._put(error)
        while not self._gone.wait(_POLL_S):
            self._drop_if_stalled()

    def _put(self, item: Event | Result[Any] | Exception) -> None:
        """Wait for room, so that a slow client slows its own work instead of filling memory."""
        while not self._gone.is_set():
            with suppress(queue.Full):
                return self._outbox.put(item, timeout=_POLL_S)
            self._drop_if_stalled()
        return None

    def _drop_if_stalled(self) -> None:
        patience = self._engine.settings.stalled_client_s + HEARTBEAT_S
        if time.monotonic() - self._sent_at > patience:
            self.cancel()
            self._hang_up()


def authenticate(settings: Settings, authorization: str | None) -> None:
    token = settings.token
    given = (authorization or "").encode(errors="replace")
    if token and not hmac.compare_digest(given, f"Bearer {token.get_secret_value()}".encode()):
        raise AuthenticationError(
            "This server needs its token. Ask whoever runs it, and set SLIDEQUERY_TOKEN."
        )
