"""The client's questions, and the cell graph."""

from pathlib import Path
from typing import Any, Unpack

from plugin_server.api import operations
from plugin_server.api.ask import AskRequest, AskSummary
from plugin_server.api.graph import GraphRequest, GraphSummary
from plugin_server.api.results import Result
from plugin_server.client.base import Calls, Options, PathLike, target_of
from plugin_server.core.jobs import Event, FilePiece
from plugin_server.core.outputs import output_file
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
        """Answer a question from measurements and, if it needs one, from a model.

        `summary.value` and `summary.unit` are set if the answer is one measured number. The
        features, in QuPath's pixels, are the region, then the patches, then what was measured.

        `vlm` looks at the patches and `reasoner` concludes; each is a name, a folder, a URL or
        "none". `follow` is an earlier answer, or its file, whose region, patches and history go
        on. `nuclei` is a GeoJSON file of your own. `patches` is their number and `patch_um` their
        side in µm. `preset="paper"` is Path-RAG as published. In the `mode` "answer" each view
        answers and the reasoner weighs them, in "description" each is described, and "concatenate"
        joins the answers. `retrieval` is "question", the paper's "grid", "random" or "none". With
        a `normalisation`, nuclei are found again on normalised pixels; models see the original.
        """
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

    def graph(
        self,
        slide: PathLike,
        output: PathLike,
        *,
        features: str = "detector",
        neighbours: int = 5,
        reach_um: float = 25,
        nuclei: PathLike | None = None,
        normalisation: str | None = None,
        **options: Unpack[Options],
    ) -> GraphSummary:
        """Write the cell graph to the .npz file `output`, with centroids in QuPath's pixels.

        Each nucleus has edges to up to `neighbours` others within `reach_um`. `features` is
        "detector" for 32 numbers of the nuclei network, "resnet34" for the paper's 512, or "none".
        """
        from plugin_server.annotations.own_nuclei import read_own_nuclei

        request = GraphRequest(
            **target_of(slide, options),
            features=features,
            neighbours=neighbours,
            reach_um=reach_um,
            normalisation=normalisation or "",
            nuclei=None if nuclei is None else read_own_nuclei(Path(nuclei)),
        )
        with output_file(Path(output)) as file:

            def on_event(event: Event) -> None:
                if isinstance(event, FilePiece):
                    file.write(event.data)
                elif listener := options.get("on_event"):
                    listener(event)

            return self._run(operations.GRAPH, request, options | {"on_event": on_event}).summary


def ask_request(
    *, follow: Result[AskSummary] | PathLike | None, nuclei: PathLike | None, **fields: Any
) -> AskRequest:
    """Read the caller's files, so that a server never has to. None means not given."""
    from plugin_server.annotations.own_nuclei import read_own_nuclei
    from plugin_server.operations.ask.conversation import read_conversation

    if isinstance(follow, Result):
        if not follow.summary.conversation:
            raise RequestError("The earlier answer found no tissue to follow up on. Ask afresh.")
        fields["conversation"] = follow.summary.conversation
    elif follow is not None:
        fields["conversation"] = read_conversation(Path(follow))
    if nuclei is not None:
        fields["nuclei"] = read_own_nuclei(Path(nuclei))
    return AskRequest(**{name: value for name, value in fields.items() if value is not None})
