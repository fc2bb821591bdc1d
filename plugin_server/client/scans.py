"""The client's scans of cohorts."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from plugin_server.api import operations
from plugin_server.api.scans import RunRequest, ScanRequest, ScanSummary
from plugin_server.client.base import Calls, PathLike
from plugin_server.core.jobs import OnEvent
from plugin_server.errors import SlideQueryError


class ScanCalls(Calls):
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
