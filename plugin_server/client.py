"""The Python client: the same calls and errors with a server or without one."""

import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Protocol, Self, TypedDict, TypeVar, Unpack

from PIL import Image

from plugin_server import operations
from plugin_server.annotations.features import Feature
from plugin_server.annotations.preview import draw_preview
from plugin_server.answers.messages import AskSummary
from plugin_server.answers.options import ask_request
from plugin_server.errors import RequestError, SlideQueryError
from plugin_server.geometry import BoxPx
from plugin_server.jobs import EncodedTile, Event, Job, OnEvent
from plugin_server.operations import Operation
from plugin_server.requests import FindRequest, Region, Request, Scope, SlideRequest, TilesRequest
from plugin_server.results import (
    Capabilities,
    FindSummary,
    IndexSummary,
    NucleiSummary,
    Result,
    SlideInfo,
    Summary,
)
from plugin_server.scans.messages import RunRequest, ScanRequest, ScanSummary
from plugin_server.settings import load_settings
from plugin_server.text_files import read_text

Q = TypeVar("Q", bound=Request)
S = TypeVar("S", bound=Summary)
PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Keywords of every call on a slide."""

    region: Sequence[float] | None
    """X, Y, width and height, in QuPath's full-resolution pixels."""
    roi: PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    """A GeoJSON file, or GeoJSON as Python objects."""
    mpp: float | None
    """Microns per pixel, in place of what the file states."""
    no_crop: bool
    """The slide is open in QuPath with `--no-crop`."""
    assume_he: bool
    """Go on even if the stain does not look like H&E."""
    on_event: OnEvent | None
    """Called with progress and streamed text. If it raises, the work stops."""
    timeout_s: float | None


class Runner(Protocol):
    def run(self, operation: Operation[Q, S], request: Q, job: Job) -> Result[S]: ...
    def close(self) -> None: ...


class Client:
    """Made by `connect`. Several threads may share one. Every failure is a `SlideQueryError`."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def find(
        self,
        slide: PathLike,
        expression: str,
        *,
        top: int | None = None,
        grounder: Literal["cells", "pknet"] | None = None,
        weights: PathLike | None = None,
        all_tiles: bool = False,
        provisional: bool = False,
        **options: Unpack[Options],
    ) -> Result[FindSummary]:
        """Box the regions that `expression` describes, best first. None found is a result.

        With `provisional`, `on_event` also gets boxes while the slide is still being indexed.
        """
        request = FindRequest(
            **_on(slide, options),
            expression=expression,
            top=top,
            grounder=grounder,
            weights=os.fspath(weights or ""),
            all_tiles=all_tiles,
            provisional=provisional,
        )
        found = self._run(operations.FIND, request, options)
        return Result(found.summary, list(found.features))

    def ask(
        self,
        slide: PathLike,
        question: str,
        *,
        vlm: str | None = None,
        reasoner: str | None = None,
        follow: Result[AskSummary] | PathLike | None = None,
        nuclei: PathLike | None = None,
        preset: str | None = None,
        mode: str | None = None,
        retrieval: str | None = None,
        patches: int | None = None,
        patch_um: float | None = None,
        normalisation: str | None = None,
        **options: Unpack[Options],
    ) -> Result[AskSummary]:
        """Answer from measurements and patches. The keywords are the flags of `slidequery ask`."""
        request = ask_request(
            **_on(slide, options),
            question=question,
            vlm=vlm,
            reasoner=reasoner,
            follow=follow,
            nuclei=nuclei,
            preset=preset,
            mode=mode,
            retrieval=retrieval,
            patches=patches,
            patch_um=patch_um,
            normalisation=normalisation,
        )
        return self._run(operations.ASK, request, options)

    def scan(
        self,
        slides: PathLike,
        run: PathLike,
        *,
        find: str | Sequence[str] = (),
        ask: str | Sequence[str] = (),
        queries: PathLike | None = None,
        top: int | None = None,
        grounder: Literal["cells", "pknet"] | None = None,
        weights: PathLike | None = None,
        all_tiles: bool = False,
        vlm: str | None = None,
        mpp: float | None = None,
        assume_he: bool = False,
        shard: str | None = None,
        ray: str | None = None,
        on_event: OnEvent | None = None,
    ) -> ScanSummary:
        """Run queries over a cohort, or resume that. The keywords are `slidequery scan`'s flags."""
        request = ScanRequest(
            input=os.fspath(slides),
            run=os.fspath(run),
            find=(find,) if isinstance(find, str) else tuple(find),
            ask=(ask,) if isinstance(ask, str) else tuple(ask),
            queries=os.fspath(queries or ""),
            top=top,
            grounder=grounder,
            weights=os.fspath(weights or ""),
            all_tiles=all_tiles,
            vlm=vlm or "",
            mpp=mpp,
            assume_he=assume_he,
            shard=shard or "",
            ray=ray or "",
        )
        self._run(operations.START_SCAN, request, {})
        started = RunRequest(run=request.run)
        try:
            return self._run(operations.WATCH_SCAN, started, {"on_event": on_event}).summary
        except BaseException:
            with suppress(SlideQueryError):
                self._run(operations.CANCEL_SCAN, started, {})
            raise

    def nuclei(self, slide: PathLike, **options: Unpack[Options]) -> Result[NucleiSummary]:
        """Every nucleus, as a classified QuPath detection."""
        return self._run(operations.NUCLEI, SlideRequest(**_on(slide, options)), options)

    def index(self, slide: PathLike, **options: Unpack[Options]) -> IndexSummary:
        """Do ahead of time all that does not depend on a query's text."""
        return self._run(operations.INDEX, SlideRequest(**_on(slide, options)), options).summary

    def describe(self, slide: PathLike, **options: Unpack[Options]) -> SlideInfo:
        """The slide's size and pixel size, in QuPath's frame."""
        return self._run(operations.DESCRIBE, SlideRequest(**_on(slide, options)), options).summary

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
        info, target = self.describe(slide, **options), _on(slide, options)
        scope: Scope = target["scope"]
        box = scope.area(BoxPx(0, 0, info.width, info.height)).box
        step = max(max(box.width, box.height) / side, 0.5)
        size = max(round(box.width / step), 1), max(round(box.height / step), 1)
        view = Image.new("RGB", size, "white")
        left, top = round(box.x / step), round(box.y / step)

        def paste(event: Event) -> None:
            if isinstance(event, EncodedTile):
                place = round(event.box.x / step) - left, round(event.box.y / step) - top
                view.paste(Image.open(io.BytesIO(event.png)), place)

        around = Region(x=box.x, y=box.y, width=box.width, height=box.height)
        target["scope"] = scope.model_copy(update={"region": around, "roi_geojson": ""})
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

    def _run(self, operation: Operation[Q, S], request: Q, options: Options) -> Result[S]:
        job = Job(options.get("on_event"), timeout_s=options.get("timeout_s"), trusted=True)
        try:
            return self._runner.run(operation, request, job)
        finally:
            job.cancel()


def connect(address: str | None = None) -> Client:
    """A client of the server at `address` (HOST:PORT), or with None, one that needs no server."""
    settings = load_settings()
    if address is None:
        from plugin_server.slides.readers import Readers

        readers = Readers()
        readers.start_one()  # it loads while the engine does
        try:
            from plugin_server.engine import Engine

            return Client(Engine(settings, readers=readers))
        except BaseException:
            readers.close()
            raise
    from plugin_server.rpc.grpc_client import RemoteEngine

    return Client(RemoteEngine(address, settings))


def _on(slide: PathLike, options: Options) -> dict[str, Any]:
    """The `slide` and `scope` of a request."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    numbers = options.get("region")
    if numbers is not None and len(numbers) != 4:
        raise RequestError("A region is four numbers. Give X, Y, width and height, in pixels.")
    sides = {} if numbers is None else dict(zip(Region.model_fields, numbers, strict=True))
    scope = Scope(
        region=Region(**sides) if sides else None,
        roi_geojson=_roi_text(options.get("roi")),
        mpp=options.get("mpp"),
        no_crop=options.get("no_crop", False),
        assume_he=options.get("assume_he", False),
    )
    return {"slide": os.fspath(slide), "scope": scope}


def _roi_text(roi: object) -> str:
    if roi is None:
        return ""
    if isinstance(roi, str | os.PathLike):
        return read_text(Path(roi)) or " "  # an empty file must not stand for the whole slide
    try:
        return json.dumps(
            roi, default=lambda part: getattr(part, "__geo_interface__", None) or list(part)
        )
    except (TypeError, ValueError) as error:
        raise RequestError(f"The ROI is not GeoJSON ({error}). Give a file or features.") from error
