"""What the engine can do. Every client and transport works from this table."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from plugin_server.requests import FindRequest, Request, SlideRequest, TilesRequest
from plugin_server.results import (
    Capabilities,
    FindSummary,
    IndexSummary,
    NucleiSummary,
    SlideInfo,
    Summary,
)

Q = TypeVar("Q", bound=Request)
S = TypeVar("S", bound=Summary)


@dataclass(frozen=True)
class Operation(Generic[Q, S]):
    rpc: str
    """Its method in `protos/slidequery/v1/service.proto`."""
    request: type[Q]
    summary: type[S]


CAPABILITIES = Operation("GetCapabilities", Request, Capabilities)
DESCRIBE = Operation("DescribeSlide", SlideRequest, SlideInfo)
TILES = Operation("StreamTiles", TilesRequest, SlideInfo)
INDEX = Operation("Index", SlideRequest, IndexSummary)
NUCLEI = Operation("DetectNuclei", SlideRequest, NucleiSummary)
FIND = Operation("Find", FindRequest, FindSummary)

BY_RPC: dict[str, Operation[Any, Any]] = {
    value.rpc: value for value in list(globals().values()) if isinstance(value, Operation)
}
