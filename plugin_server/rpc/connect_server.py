"""The service over Connect (HTTP/1.1), which QuPath's JVM can speak unaided."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import uvicorn
from connectrpc.code import Code
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.request import RequestContext
from connectrpc.server import ConnectASGIApplication, Endpoint
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from plugin_server.core import addresses
from plugin_server.engine import Engine
from plugin_server.rpc import listening, messages
from plugin_server.rpc.front_door import FrontDoor
from plugin_server.rpc.service import Call
from plugin_server.rpc.statuses import status_of, trailers_of

Context = RequestContext[Any, Any]


class _Application(ConnectASGIApplication[Engine]):
    def __init__(self, engine: Engine, executor: ThreadPoolExecutor) -> None:
        self._engine, self._executor = engine, executor
        super().__init__(
            service=engine,
            endpoints=lambda _: {
                f"{self.path}/{method.name}": self._endpoint(method)
                for method in messages.SERVICE.methods
            },
            read_max_bytes=messages.MAX_MESSAGE_BYTES,
            # A misspelt field, such as a region's, must not be taken for one left out.
            codecs=[
                google_protobuf_binary_codec(),
                google_protobuf_json_codec(ignore_unknown_fields=False),
            ],
        )

    @property
    def path(self) -> str:
        return f"/{messages.SERVICE.full_name}"

    def _endpoint(self, method: MethodDescriptor) -> Any:
        async def unary(message: Message, context: Context) -> Message:
            with self._call(method, message, context) as call:
                return await asyncio.wrap_future(self._executor.submit(call.reply))

        async def streaming(message: Message, context: Context) -> AsyncIterator[Message]:
            with self._call(method, message, context) as call:
                stream = call.stream()

                def following() -> Message | None:
                    return next(stream, None)

                while response := await asyncio.wrap_future(self._executor.submit(following)):
                    yield response

        info = MethodInfo(
            name=method.name,
            service_name=messages.SERVICE.full_name,
            input=messages.request_class(method),
            output=messages.response_class(method),
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=StreamType.SERVER_STREAM if method.server_streaming else StreamType.UNARY,
        )
        if method.server_streaming:
            return Endpoint.server_stream(info, streaming)
        return Endpoint.unary(info, unary)

    @contextmanager
    def _call(self, method: MethodDescriptor, message: Message, context: Context) -> Iterator[Call]:
        """Leaving the block cancels the work; the library does so on a deadline or a disconnect."""
        try:
            authorization = context.request_headers.get("authorization")
            task, loop = asyncio.current_task(), asyncio.get_running_loop()
            assert task
            call = Call(
                self._engine,
                method,
                message,
                authorization=authorization,
                timeout_s=None,
                hang_up=lambda: loop.call_soon_threadsafe(task.cancel),
            )
            try:
                yield call
            finally:
                call.cancel()
        except Exception as error:
            code, _, text = status_of(error)
            context.response_trailers.update(trailers_of(error))
            raise ConnectError(Code[code.replace("CANCELLED", "CANCELED")], text) from None


class ConnectServer:
    """Listens from the moment it is made. Port 0 picks a free port."""

    def __init__(self, engine: Engine, host: str, port: int) -> None:
        listening.require_protection(engine.settings, host)
        certificate, key = listening.tls_files(engine.settings) or (None, None)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host.strip("[]"), port), family=family)
        except OSError as error:
            raise listening.cannot_listen(host, port, "--http-port") from error
        self.address = addresses.join(host, listener.getsockname()[1])
        self.url = f"{'https' if certificate else 'http'}://{self.address}"
        self._executor = ThreadPoolExecutor(2 * engine.settings.max_requests, "connect")
        config = uvicorn.Config(
            FrontDoor(_Application(engine, self._executor), engine.settings, host),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            ssl_certfile=certificate,
            ssl_keyfile=key,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def stop(self, grace_s: float = 0) -> None:
        """Refuse new calls, and give running ones `grace_s` to finish."""
        self._server.config.timeout_graceful_shutdown = round(grace_s)
        self._server.should_exit = True
        self._thread.join()
        self._executor.shutdown(wait=False, cancel_futures=True)
