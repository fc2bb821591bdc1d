"""Running operations on a server."""

import glob
import os
from pathlib import Path
from typing import Any, TypeVar

import grpc

from plugin_server.annotations.detections import NucleusFeatures
from plugin_server.api.features import Feature, JsonFeatures
from plugin_server.api.find import FindSummary
from plugin_server.api.operations import Operation
from plugin_server.api.requests import Request
from plugin_server.api.results import Result, Summary
from plugin_server.core import addresses
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Settings
from plugin_server.core.text import read_text
from plugin_server.errors import DeadlineError, LimitError, SlideQueryError, UnavailableError
from plugin_server.rpc import messages
from plugin_server.rpc.statuses import KIND_TRAILER, error_of

Q = TypeVar("Q", bound=Request)
S = TypeVar("S", bound=Summary)


class RemoteEngine:
    """Stands in for `Engine`, and raises the same errors."""

    def __init__(self, address: str, settings: Settings) -> None:
        host, port = addresses.split(address)
        self._address = addresses.join(host, port)
        self._same_computer = addresses.is_loopback(host)
        options = [("grpc.enable_http_proxy", int(not self._same_computer))]
        if address.strip().lower().startswith(("https://", "grpcs://")):
            authority = read_text(settings.tls_ca).encode() if settings.tls_ca else None
            trust = grpc.ssl_channel_credentials(authority)
            self._channel = grpc.secure_channel(self._address, trust, options)
        else:
            self._channel = grpc.insecure_channel(self._address, options)
        token = settings.token
        self._metadata = (("authorization", f"Bearer {token.get_secret_value()}"),) if token else ()

    def run(self, operation: Operation[Q, S], request: Q, job: Job) -> Result[S]:
        method = messages.SERVICE.methods_by_name[operation.rpc]
        message = messages.to_message(self._located(request), messages.request_class(method))
        if message.ByteSize() > messages.MAX_MESSAGE_BYTES:
            raise LimitError(
                "The request exceeds 4 MiB. Simplify the ROI, or work without --server."
            )
        route = f"/{messages.SERVICE.full_name}/{method.name}"
        codecs = type(message).SerializeToString, messages.response_class(method).FromString
        options: dict[str, Any] = {"timeout": job.remaining_s, "metadata": self._metadata}
        try:
            if not method.server_streaming:
                reply = self._channel.unary_unary(route, *codecs)(message, **options)
                return Result(messages.to_summary(reply, operation.summary))
            stream = self._channel.unary_stream(route, *codecs)(message, **options)
            try:
                return _collect(stream, operation.summary, job)
            finally:
                stream.cancel()
        except grpc.RpcError as error:
            raise self._translated(error) from None

    def close(self) -> None:
        self._channel.close()

    def _located(self, request: Q) -> Q:
        """A server on this computer has another working folder, so give it the whole path."""
        names = dict(request) if self._same_computer else {}

        def located(name: str) -> str:
            is_here = name and (os.path.lexists(name) or any(glob.iglob(name)))  # noqa: PTH207
            return str(Path(name).absolute()) if is_here else name

        fields = ("slide", "input", "queries", "weights", "roi", "nuclei", "like_slide")
        whole: dict[str, Any] = {
            field: located(name) for field in fields if isinstance(name := names.get(field), str)
        }
        if names.get("like"):
            whole["like"] = tuple(map(located, names["like"]))
        slides = {"slides": list(map(self._located, names["slides"]))} if "slides" in names else {}
        return request.model_copy(update={**whole, **slides})

    def _translated(self, error: Any) -> SlideQueryError:
        trailers = dict(error.trailing_metadata() or ())
        kind = trailers.get(KIND_TRAILER)
        code = error.code().name
        if not kind and code == "UNAVAILABLE":
            return UnavailableError(
                f"No slidequery server answers at {self._address}. Start one with "
                "`slidequery serve`, check the gRPC port (with TLS: https://HOST:PORT, and "
                "tls_ca for a private authority), or leave out --server to work locally."
            )
        if not kind and code == "DEADLINE_EXCEEDED":
            return DeadlineError()
        return error_of(code, trailers, error.details() or code)


def _collect(stream: Any, kind: type[S], job: Job) -> Result[S]:
    """Boxes are parsed while the server makes the next. Nuclei are too many, and stay text."""
    texts: list[str] = []
    boxes: list[Feature] = []
    columns = []
    summary = None
    for response in stream:
        if event := messages.to_event(response):
            job.emit(event)
        elif response.WhichOneof("event") == "features" and kind is FindSummary:
            boxes += JsonFeatures(response.features.geojson)
        elif response.WhichOneof("event") == "features":
            texts += response.features.geojson
        elif response.WhichOneof("event") == "columns":
            columns.append(response.columns)
        elif response.HasField("summary"):
            summary = messages.to_summary(response.summary, kind)
    if summary is None:
        raise UnavailableError("The server ended its reply early. Ask again.")
    if columns:
        return Result(summary, NucleusFeatures.from_columns(columns))
    return Result(summary, boxes or JsonFeatures(texts))
