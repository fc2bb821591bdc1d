"""Hosts and ports."""

import ipaddress
from urllib.parse import urlsplit

from plugin_server.errors import RequestError

GRPC_PORT = 50051


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def join(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def split(address: str) -> tuple[str, int]:
    """Host and port of an address as people type it: a scheme, spaces or a slash do no harm."""
    text = "".join(address.split())
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        if parts.hostname:
            return parts.hostname, parts.port or GRPC_PORT
    except ValueError:
        pass
    raise RequestError(f"{address!r} is not a server address. Write it as HOST:PORT.")
