"""The requests and replies of uploads."""

from pydantic import Field

from plugin_server.api.requests import Region, Request, Scope
from plugin_server.api.results import Summary

_MAX_SIDE_PX = 1_000_000


class BeginUploadRequest(Request):
    name: str = Field(default="The uploaded image", max_length=500)
    width: int = Field(gt=0, le=_MAX_SIDE_PX)
    height: int = Field(gt=0, le=_MAX_SIDE_PX)
    mpp_x: float | None = None
    mpp_y: float | None = None
    scope: Scope = Scope()
    overview: bytes = b""
    context_um: float | None = Field(default=None, ge=0, le=100_000)


class UploadPlan(Summary):
    slide: str
    downsample: int
    pieces: list[Region] = []


class PutPieceRequest(Request):
    slide: str
    index: int = 0
    image: bytes


class EndUploadRequest(Request):
    slide: str


class UploadStatus(Summary):
    missing_pieces: int = 0
