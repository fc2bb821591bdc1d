"""What both ports require before they listen."""

import ssl
from pathlib import Path

from plugin_server.core import addresses
from plugin_server.core.settings import Settings
from plugin_server.errors import RequestError


def require_token(settings: Settings, host: str) -> None:
    if not addresses.is_loopback(host) and not settings.token:
        raise RequestError(
            f"Other computers could reach a server on {host}, so it needs a token. "
            "Set SLIDEQUERY_TOKEN to a long secret, or listen on 127.0.0.1."
        )


def tls_files(settings: Settings) -> tuple[Path, Path] | None:
    """The certificate and its key, checked to belong together. None means no TLS."""
    certificate, key = settings.tls_cert, settings.tls_key
    if not certificate and not key:
        return None
    advice = "Set tls_cert and tls_key to a PEM certificate and its unencrypted key."
    if not certificate or not key:
        raise RequestError(f"TLS is only half configured. {advice}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise RequestError(f"Cannot use {certificate} with {key}: {error}. {advice}") from error
    return certificate, key


def cannot_listen(host: str, port: int, flag: str) -> RequestError:
    return RequestError(
        f"Cannot listen on {addresses.join(host, port)}: the port is in use, or the host is not "
        f"this computer. Choose another with {flag} or --host."
    )
