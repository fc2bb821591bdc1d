"""The address of an OpenAI-compatible endpoint."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, urlsplit

from plugin_server.core.addresses import is_loopback
from plugin_server.errors import RequestError


def is_url(name: str) -> bool:
    return "://" in name


@dataclass(frozen=True)
class Address:
    base_url: str
    host: str
    """With its port: all that a message may say of the address."""
    loopback: bool
    model: str
    """Empty if the endpoint is to be asked for the name."""
    query: tuple[tuple[str, str], ...] = field(repr=False)
    """May hold a secret."""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read http(s)://HOST[:PORT][/PATH][#MODEL]. The path defaults to /v1."""
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not url.isprintable() or " " in parts.netloc:
            raise RequestError(
                "A model's URL is malformed. Write it like http://localhost:8000/v1#MODEL."
            )
        if "@" in parts.netloc:
            raise RequestError(
                "A model's URL may not hold a user name or a password. "
                "Put the key in a setting, such as SLIDEQUERY_VLM_API_KEY."
            )
        host = parts.netloc.lower()
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return cls(
            f"{parts.scheme}://{host}{path}",
            host,
            is_loopback(parts.hostname or ""),
            parts.fragment,
            tuple(parse_qsl(parts.query)),
        )
