"""The client's searches."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

from plugin_server.api import operations
from plugin_server.api.find import FindRequest, FindSummary
from plugin_server.api.results import Result
from plugin_server.client.base import Calls, Options, PathLike, geojson_text, target_of


class FindCalls(Calls):
    def find(
        self,
        slide: PathLike,
        expression: str = "",
        *,
        top: int | None = None,
        grounder: str | None = None,
        weights: PathLike | None = None,
        all_tiles: bool = False,
        provisional: bool = False,
        shape: Literal["box", "outline"] = "box",
        min_score: float | None = None,
        like: PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        nuclei: PathLike | None = None,
        **options: Unpack[Options],
    ) -> Result[FindSummary]:
        """The regions that `expression` describes, best first. Finding none is a result.

        The features are GeoJSON annotations in QuPath's full-resolution pixels: rectangles, or
        with `shape="outline"` a polygon for each structure. `top` keeps the best few, and
        `min_score` those that score at least that, from 0 to 1.

        `like` is example regions, as a GeoJSON file or objects, in place of an expression.
        `nuclei` is a GeoJSON file of detections to search in place of the detector's.
        With `provisional`, `on_event` also gets boxes while the slide is still being indexed.
        """
        own_nuclei = None
        if nuclei is not None:
            from plugin_server.annotations.own_nuclei import read_own_nuclei

            own_nuclei = read_own_nuclei(Path(nuclei))
        request = FindRequest(
            **target_of(slide, options),
            expression=expression,
            top=top,
            grounder=grounder,
            weights=os.fspath(weights or ""),
            all_tiles=all_tiles,
            provisional=provisional,
            shape=shape,
            min_score=min_score,
            like_geojson=geojson_text(like),
            nuclei=own_nuclei,
        )
        found = self._run(operations.FIND, request, options)
        return replace(found, features=list(found.features))
