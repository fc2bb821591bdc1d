"""The Python client: the same calls and errors with a server or without one."""

from plugin_server.client.connection import Client, connect

__all__ = ["Client", "connect"]
