"""What stands before the service on the HTTP port: browser checks, and the metrics page."""

import asyncio
import ipaddress
import json
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from plugin_server.core import addresses
from plugin_server.core.settings import Settings
from plugin_server.errors import AccessError
from plugin_server.rpc.messages import MAX_MESSAGE_BYTES
from plugin_server.rpc.monitoring import record_refusal
from plugin_server.rpc.service import authenticate
from plugin_server.rpc.statuses import status_of

_DRAIN_S = 5


class FrontDoor:
    """An ASGI wrapper.

    A web page could otherwise use its visitor's browser to reach a server on their computer:
    directly, which its Origin header gives away, or through a name of its own that it points at
    127.0.0.1, which the Host header does.
    """

    def __init__(self, application: Any, settings: Settings, host: str) -> None:
        self._application = application
        self._settings = settings
        self._private = addresses.is_loopback(host)
        own = ["localhost", host] + ([] if self._private else [socket.gethostname()])
        listed = settings.allowed_hosts.split(",")
        self._names = {name.strip().lower() for name in own + listed} - {""}

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers = {
            name.decode("latin-1"): text.decode("latin-1") for name, text in scope["headers"]
        }
        try:
            if "origin" in headers:
                raise AccessError("This server does not answer web pages. Use QuPath or a script.")
            if not self._is_ours(headers.get("host", "")):
                raise AccessError("The server has no such name. Add it to its allowed_hosts.")
            authenticate(self._settings, headers.get("authorization"))
        except AccessError as error:
            record_refusal("HTTP", error)
            await _drain(receive)
            code, _, text = status_of(error)
            body = json.dumps({"code": code.lower(), "message": text}).encode()
            await _respond(
                send, 401 if code == "UNAUTHENTICATED" else 403, "application/json", body
            )
            return
        if scope["path"] == "/metrics":
            await _respond(send, 200, CONTENT_TYPE_LATEST, generate_latest())
        else:
            await self._application(scope, receive, send)

    def _is_ours(self, header: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{header}").hostname or ""
            return (
                name in self._names or ipaddress.ip_address(name).is_loopback or not self._private
            )
        return False


async def _drain(receive: Any) -> None:
    """Closing on an unread body resets the connection, and the client would lose the reply."""
    room = MAX_MESSAGE_BYTES
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_S):
            while room > 0 and (part := await receive()).get("more_body"):
                room -= len(part["body"])


async def _respond(send: Any, status: int, content_type: str, body: bytes) -> None:
    headers = [(b"content-type", content_type.encode())]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
