"""The one table between our errors and status codes, whose names gRPC and Connect share."""

import json
from collections.abc import Mapping

from plugin_server import errors
from plugin_server.core.text import encodable

KIND_TRAILER = "slidequery-error"
REMEDY_TRAILER = "slidequery-remedy"
_REMEDY_BYTES = 1500
_MESSAGE_BYTES = 2000  # percent-encoded, this stays within the 8 KiB that gRPC allows for trailers
_CODES: dict[type[errors.SlideQueryError], str] = {
    errors.RequestError: "INVALID_ARGUMENT",
    errors.WordingError: "INVALID_ARGUMENT",
    errors.MissingPixelsError: "OUT_OF_RANGE",
    errors.NotFoundError: "NOT_FOUND",
    errors.UnsuitableSlideError: "FAILED_PRECONDITION",
    errors.UnreadableSlideError: "FAILED_PRECONDITION",
    errors.ReaderCrashError: "FAILED_PRECONDITION",
    errors.UnknownPixelSizeError: "FAILED_PRECONDITION",
    errors.ContradictedPixelSizeError: "FAILED_PRECONDITION",
    errors.AccessError: "PERMISSION_DENIED",
    errors.AuthenticationError: "UNAUTHENTICATED",
    errors.LimitError: "RESOURCE_EXHAUSTED",
    errors.StorageError: "RESOURCE_EXHAUSTED",
    errors.CancelledError: "CANCELLED",
    errors.DeadlineError: "DEADLINE_EXCEEDED",
    errors.UnavailableError: "UNAVAILABLE",
    errors.SlideQueryError: "INTERNAL",
    errors.WorkerError: "INTERNAL",
}


def status_of(error: Exception) -> tuple[str, str, str]:
    """Code name, kind and message. An unforeseen error's text stays here."""
    kind = next((kind for kind in type(error).__mro__ if kind in _CODES), None)
    if kind is None or not isinstance(error, errors.SlideQueryError):
        return "INTERNAL", "SlideQueryError", "The server failed unexpectedly. See its log."
    text = encodable(error.worded()).encode()
    if len(text) > _MESSAGE_BYTES:  # the cause comes first and the remedy last
        text = text[: _MESSAGE_BYTES // 2] + b" ... " + text[-_MESSAGE_BYTES // 2 :]
    return _CODES[kind], kind.__name__, text.decode(errors="ignore")


def trailers_of(error: Exception) -> dict[str, str]:
    """The error's kind and, if it has a remedy or facts, those and its cause as JSON."""
    trailers = {KIND_TRAILER: status_of(error)[1]}
    if isinstance(error, errors.SlideQueryError) and (error.remedy or error.facts):
        said = {"cause": encodable(error.cause), "remedy": error.remedy, "facts": error.facts}
        parts = json.dumps(said, default=str)
        if len(parts) <= _REMEDY_BYTES:
            trailers[REMEDY_TRAILER] = parts
    return trailers


def error_of(code: str, trailers: Mapping[str, str], message: str) -> errors.SlideQueryError:
    """The error that a server raised, or failing that the first one with its code."""
    by_name = (error for error in _CODES if error.__name__ == trailers.get(KIND_TRAILER))
    by_code = (error for error, its_code in _CODES.items() if its_code == code)
    kind = next(by_name, None) or next(by_code, errors.SlideQueryError)
    if REMEDY_TRAILER not in trailers:
        return kind(message)
    parts = json.loads(trailers[REMEDY_TRAILER])
    return kind(parts["cause"], remedy=parts["remedy"], **parts.get("facts", {}))
