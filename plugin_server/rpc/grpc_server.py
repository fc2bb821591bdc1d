"""The service over gRPC, with health checks and reflection."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from plugin_server.core import addresses
from plugin_server.engine import Engine
from plugin_server.rpc import listening, messages
from plugin_server.rpc.service import Call
from plugin_server.rpc.statuses import status_of, trailers_of

_OPTIONS = [
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", messages.MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),  # finds clients that vanished without closing
]
_NO_DEADLINE_S = 1e9


class GrpcServer:
    """Listens from the moment it is made. Port 0 picks a free port."""

    def __init__(self, engine: Engine, host: str, port: int) -> None:
        listening.require_protection(engine.settings, host)
        tls = listening.tls_files(engine.settings)
        self._engine = engine
        threads = 2 * engine.settings.max_requests
        self._server = grpc.server(
            ThreadPoolExecutor(threads, "grpc"), options=_OPTIONS, maximum_concurrent_rpcs=threads
        )
        name = messages.SERVICE.full_name
        handlers = {method.name: self._handler(method) for method in messages.SERVICE.methods}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, handlers)]
        )
        self._health = health.HealthServicer()
        self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        listed = (name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(listed, self._server)
        try:
            if tls:
                keys = grpc.ssl_server_credentials([(tls[1].read_bytes(), tls[0].read_bytes())])
                port = self._server.add_secure_port(addresses.join(host, port), keys)
            else:
                port = self._server.add_insecure_port(addresses.join(host, port))
        except RuntimeError as error:
            raise listening.cannot_listen(host, port, "--port") from error
        self.address = addresses.join(host, port)
        self._server.start()

    def stop(self, grace_s: float = 0) -> None:
        """Refuse new calls, and give running ones `grace_s` to finish."""
        self._health.enter_graceful_shutdown()
        self._server.stop(grace_s).wait()

    def _handler(self, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
        def unary(message: Message, context: grpc.ServicerContext) -> Message:
            with _reporting(context):
                return self._call(method, message, context).reply()

        def streaming(message: Message, context: grpc.ServicerContext) -> Iterator[Message]:
            with _reporting(context):
                yield from self._call(method, message, context).stream()

        codecs = (
            messages.request_class(method).FromString,
            messages.response_class(method).SerializeToString,
        )
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(streaming, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)

    def _call(
        self, method: MethodDescriptor, message: Message, context: grpc.ServicerContext
    ) -> Call:
        authorization = dict(context.invocation_metadata()).get("authorization")
        remaining = context.time_remaining()
        call = Call(
            self._engine,
            method,
            message,
            authorization=authorization if isinstance(authorization, str) else None,
            hang_up=context.cancel,
            timeout_s=remaining if remaining is not None and remaining < _NO_DEADLINE_S else None,
        )
        if not context.add_callback(call.cancel):
            call.cancel()
        return call


@contextmanager
def _reporting(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        code, _, text = status_of(error)
        context.set_trailing_metadata(tuple(trailers_of(error).items()))
        context.abort(grpc.StatusCode[code], text)
