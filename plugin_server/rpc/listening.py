"""What both ports require before they listen."""

import ssl
import sys
from pathlib import Path

from plugin_server.core import addresses
from plugin_server.core.settings import Settings
from plugin_server.errors import RequestError


def require_protection(settings: Settings, host: str) -> None:
    """Raise unless `host` is loopback, or the server has both a token and encryption."""
    if addresses.is_loopback(host):
        return
    if not settings.token:
        raise RequestError(
            f"Other computers could reach a server on {host}, so it needs a token. "
            "Set SLIDEQUERY_TOKEN to a long secret, or listen on 127.0.0.1."
        )
    if not tls_files(settings) and not settings.tls_proxy:
        raise RequestError(
            f"A server on {host} without TLS would send its token and pixels in the clear. "
            "Set SLIDEQUERY_TLS_CERT and SLIDEQUERY_TLS_KEY, or listen on 127.0.0.1. If clients "
            "can reach it only through a proxy that encrypts, set SLIDEQUERY_TLS_PROXY=true."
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
    """The error for a port that could not be opened. `flag` is the one that sets that port."""
    cause = (
        f"Cannot listen on {addresses.join(host, port)}: the port is in use, or the host is not "
        "this computer."
    )
    if sys.platform == "win32":
        cause += (
            " Windows also reserves ports above 49151 for Hyper-V and WSL (`netsh interface ipv4 "
            "show excludedportrange protocol=tcp` lists them), so try a lower one, such as "
            f"{20000 + port % 1000}, and give QuPath the new address."
        )
    option = flag.removeprefix("--").replace("-", "_")
    return RequestError(cause, remedy=f"Choose another with {{{option}}} or {{host}}.")
