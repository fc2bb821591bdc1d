"""The client's searches."""

import os
from typing import Literal, Unpack

from plugin_server.api import operations
from plugin_server.api.find import FindRequest, FindSummary
from plugin_server.api.results import Result
from plugin_server.client.base import Calls, Options, PathLike, target_of


class FindCalls(Calls):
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
            **target_of(slide, options),
            expression=expression,
            top=top,
            grounder=grounder,
            weights=os.fspath(weights or ""),
            all_tiles=all_tiles,
            provisional=provisional,
        )
        found = self._run(operations.FIND, request, options)
        return Result(found.summary, list(found.features))
