"""The one table between our errors and status codes, whose names gRPC and Connect share."""

from plugin_server import errors

KIND_TRAILER = "slidequery-error"
_MESSAGE_BYTES = 2000  # percent-encoded, this stays within the 8 KiB that gRPC allows for trailers
_CODES: dict[type[errors.SlideQueryError], str] = {
    errors.RequestError: "INVALID_ARGUMENT",
    errors.NotFoundError: "NOT_FOUND",
    errors.UnsuitableSlideError: "FAILED_PRECONDITION",
    errors.UnreadableSlideError: "FAILED_PRECONDITION",
    errors.ReaderCrashError: "FAILED_PRECONDITION",
    errors.UnknownPixelSizeError: "FAILED_PRECONDITION",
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
    if kind is None:
        return "INTERNAL", "SlideQueryError", "The server failed unexpectedly. See its log."
    text = str(error).encode(errors="replace")
    if len(text) > _MESSAGE_BYTES:  # the cause comes first and the remedy last
        text = text[: _MESSAGE_BYTES // 2] + b" ... " + text[-_MESSAGE_BYTES // 2 :]
    return _CODES[kind], kind.__name__, text.decode(errors="ignore")


def error_of(code: str, kind: str | None, message: str) -> errors.SlideQueryError:
    """The error that a server raised, or failing that the first one with its code."""
    by_name = (error for error in _CODES if error.__name__ == kind)
    by_code = (error for error, its_code in _CODES.items() if its_code == code)
    return (next(by_name, None) or next(by_code, errors.SlideQueryError))(message)
