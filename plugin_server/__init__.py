"""Find regions and answer questions on whole-slide images, as QuPath annotations.

    with plugin_server.connect() as client:
        client.find("slide.svs", "dense lymphocytes").save("boxes.geojson")

The names here and in `plugin_server.errors` are the public API; other modules may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plugin_server.api.results import Result
    from plugin_server.client import Client, connect
    from plugin_server.core.jobs import Progress, Provisional, Text
    from plugin_server.errors import SlideQueryError
    from plugin_server.runs.export.run import export_run

__all__ = [
    "Client",
    "Progress",
    "Provisional",
    "Result",
    "SlideQueryError",
    "Text",
    "connect",
    "export_run",
]

# Imported on first use, so that `slidequery --help` and the workers start quickly.
_HOMES = {
    "Client": "client",
    "connect": "client",
    "export_run": "runs.export.run",
    "SlideQueryError": "errors",
    "Progress": "core.jobs",
    "Provisional": "core.jobs",
    "Text": "core.jobs",
    "Result": "api.results",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
