"""Connecting, and the calls that take no text."""

import io
from collections.abc import Iterable
from typing import Self, Unpack

from PIL import Image

from plugin_server.annotations.preview import draw_preview
from plugin_server.annotations.roi import area_of
from plugin_server.api import operations
from plugin_server.api.features import Feature
from plugin_server.api.requests import (
    PlainRequest,
    Region,
    Request,
    Scope,
    TilesRequest,
)
from plugin_server.api.results import (
    Capabilities,
    IndexSummary,
    NucleiSummary,
    Result,
    SlideInfo,
)
from plugin_server.client.base import Options, PathLike, target_of
from plugin_server.client.measure import MeasureCalls
from plugin_server.client.nuclei import NucleiCalls
from plugin_server.client.queries import QueryCalls
from plugin_server.client.scans import ScanCalls
from plugin_server.client.teach import TeachCalls
from plugin_server.core.geometry import BoxPx, Plane
from plugin_server.core.jobs import EncodedTile, Event
from plugin_server.core.settings import load_settings


class Client(NucleiCalls, TeachCalls, QueryCalls, MeasureCalls, ScanCalls):
    """Made by `connect`. Several threads may share one. Every failure is a `SlideQueryError`."""

    def nuclei(self, slide: PathLike, **options: Unpack[Options]) -> Result[NucleiSummary]:
        """Every nucleus, as a classified QuPath detection."""
        request = PlainRequest(**target_of(slide, options), columns=True)
        return self._run(operations.NUCLEI, request, options)

    def index(self, slide: PathLike, **options: Unpack[Options]) -> IndexSummary:
        """Do ahead of time all that does not depend on a query's text."""
        return self._run(
            operations.INDEX, PlainRequest(**target_of(slide, options)), options
        ).summary

    def describe(self, slide: PathLike, **options: Unpack[Options]) -> SlideInfo:
        """The slide's size and pixel size, in QuPath's frame."""
        return self._run(
            operations.DESCRIBE, PlainRequest(**target_of(slide, options)), options
        ).summary

    def capabilities(self) -> Capabilities:
        return self._run(operations.CAPABILITIES, Request(), {"timeout_s": 30}).summary

    def preview(
        self,
        slide: PathLike,
        features: Iterable[Feature] = (),
        *,
        caption: str = "",
        side: int = 1600,
        **options: Unpack[Options],
    ) -> Image.Image:
        """A picture of the slide or its region, at most `side` pixels long, with `features`."""
        info, target = self.describe(slide, **options), target_of(slide, options)
        scope: Scope = target["scope"]
        plane = Plane(info.offset_x, info.offset_y, info.plane, max(info.planes, 1))
        box = area_of(scope, BoxPx(0, 0, info.width, info.height), plane).box
        step = max(max(box.width, box.height) / side, 0.5)
        size = max(round(box.width / step), 1), max(round(box.height / step), 1)
        view = Image.new("RGB", size, "white")
        left, top = round(box.x / step), round(box.y / step)

        def paste(event: Event) -> None:
            if isinstance(event, EncodedTile):
                place = round(event.box.x / step) - left, round(event.box.y / step) - top
                view.paste(Image.open(io.BytesIO(event.png)), place)

        around = Region(x=box.x, y=box.y, width=box.width, height=box.height)
        target["scope"] = scope.model_copy(
            update={"region": around, "roi_geojson": "", "roi_class": ""}
        )
        request = TilesRequest(**target, downsample=step)
        self._run(operations.TILES, request, {**options, "on_event": paste})
        return draw_preview(view, box, features, caption)

    def close(self) -> None:
        """Stop the workers, or drop the connection."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(address: str | None = None) -> Client:
    """A client of the server at `address` (HOST:PORT), or with None, one that needs no server."""
    settings = load_settings()
    if address is None:
        from plugin_server.slides.readers import Readers

        readers = Readers()
        readers.start_one()  # it loads while the engine does
        try:
            from plugin_server.scans.engine import ScanEngine

            return Client(ScanEngine(settings, readers=readers))
        except BaseException:
            readers.close()
            raise
    from plugin_server.rpc.grpc_client import RemoteEngine

    return Client(RemoteEngine(address, settings))
