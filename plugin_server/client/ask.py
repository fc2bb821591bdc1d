"""The client's questions."""

from pathlib import Path
from typing import Any, Unpack

from plugin_server.api import operations
from plugin_server.api.ask import AskRequest, AskSummary
from plugin_server.api.results import Result
from plugin_server.client.base import Calls, Options, PathLike, target_of
from plugin_server.errors import RequestError


class AskCalls(Calls):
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
            **target_of(slide, options),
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


def ask_request(
    *, follow: Result[AskSummary] | PathLike | None, nuclei: PathLike | None, **fields: Any
) -> AskRequest:
    """Read the caller's files, so that a server never has to. None means not given."""
    from plugin_server.annotations.own_nuclei import read_own_nuclei
    from plugin_server.ask.conversation import read_conversation

    if isinstance(follow, Result):
        if not follow.summary.conversation:
            raise RequestError("The earlier answer found no tissue to follow up on. Ask afresh.")
        fields["conversation"] = follow.summary.conversation
    elif follow is not None:
        fields["conversation"] = read_conversation(Path(follow))
    if nuclei is not None:
        fields["nuclei"] = read_own_nuclei(Path(nuclei))
    return AskRequest(**{name: value for name, value in fields.items() if value is not None})
