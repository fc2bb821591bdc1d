"""`slidequery ask`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from plugin_server.cli.console import progress, say, write
from plugin_server.cli.one_slide import (
    Outputs,
    SlideArgument,
    Where,
    check_quoted,
    print_json,
    with_option_groups,
)

_CAPTION_CHARS = 1000


def _method(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Method")


Vlm = Annotated[
    str | None,
    typer.Option(
        help="The model that looks: medgemma, llava-med, qwen3-vl, smolvlm, a Hugging Face id, "
        "a folder, an endpoint as URL#MODEL, or none. By default a medical one, if it can run.",
        metavar="NAME|URL|none",
    ),
]
Reasoner = Annotated[
    str | None,
    typer.Option(help="The model that concludes, if not the same.", metavar="NAME|URL|none"),
]
Patches = Annotated[
    int | None, _method("How many patches to look at (3, and none for a number).", "N")
]
Normalisation = Annotated[
    str | None, _method("For the detector: none, macenko or vahadane.", "NAME")
]
OwnNuclei = Annotated[
    Path | None, typer.Option(help="Use the nuclei in this QuPath GeoJSON file, not the detector.")
]


@with_option_groups
def ask(
    context: typer.Context,
    slide: SlideArgument,
    question: Annotated[str, typer.Argument(help='Such as "Is there inflammation?"')],
    where: Where,
    outputs: Outputs,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    vlm: Vlm = None,
    reasoner: Reasoner = None,
    follow: Annotated[
        Path | None,
        typer.Option(help="Follow up the answer in this file. Repeat its options of models."),
    ] = None,
    nuclei: OwnNuclei = None,
    preset: Annotated[str | None, _method("default, or paper for its settings.", "NAME")] = None,
    mode: Annotated[str | None, _method("answer, description or concatenate.", "NAME")] = None,
    retrieval: Annotated[str | None, _method("question, grid, random or none.", "NAME")] = None,
    patches: Patches = None,
    patch_um: Annotated[float | None, _method("The side of a patch (256).", "µm")] = None,
    normalisation: Normalisation = None,
) -> None:
    """Answer a question from measured nuclei and tissue, or from patches that a model is shown."""
    check_quoted(question, context.args)
    outputs.check(slide, where, nuclei)
    with where.connect() as client:
        with progress(None if as_json else write) as show:
            options = where.options()
            options["on_event"] = show
            result = client.ask(
                slide,
                question,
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
                **options,
            )
        summary = result.summary
        if as_json:
            print_json(summary.model_dump(mode="json"))
        else:
            write("\n")
        if as_json or not sys.stdout.isatty():  # or else the user has just read them
            say(*(f"Warning: {failure}" for failure in summary.failures))
        outputs.deliver(result, client, slide, where, _caption(summary.question, summary.answer))


def _caption(question: str, answer: str) -> str:
    """The first paragraphs, which hold the measurements and the conclusion with its source."""
    text = "\n".join([question, *answer.split("\n\n")])
    if len(text) > _CAPTION_CHARS:
        text = text[:_CAPTION_CHARS].rpartition(" ")[0] + " …"
    return text
