"""The keywords of `Client.ask`, and the request that they make."""

import os
from pathlib import Path
from typing import Any

from plugin_server.answers.messages import AskRequest, AskSummary
from plugin_server.errors import RequestError
from plugin_server.results import Result

PathLike = str | os.PathLike[str]


def ask_request(
    *, follow: Result[AskSummary] | PathLike | None, nuclei: PathLike | None, **fields: Any
) -> AskRequest:
    """Read the caller's files, so that a server never has to. None means not given."""
    from plugin_server.answers.conversation import read_conversation
    from plugin_server.answers.own_nuclei import read_own_nuclei

    if isinstance(follow, Result):
        if not follow.summary.conversation:
            raise RequestError("The earlier answer found no tissue to follow up on. Ask afresh.")
        fields["conversation"] = follow.summary.conversation
    elif follow is not None:
        fields["conversation"] = read_conversation(Path(follow))
    if nuclei is not None:
        fields["nuclei"] = read_own_nuclei(Path(nuclei))
    return AskRequest(**{name: value for name, value in fields.items() if value is not None})
