"""`slidequery teach` and `slidequery embed`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import typer

from plugin_server.cli.console import progress, say, write
from plugin_server.cli.one_slide import (
    Overwrite,
    SlideArgument,
    Where,
    print_json,
    with_option_groups,
)
from plugin_server.core.outputs import check_outputs
from plugin_server.errors import RequestError

EncoderOption = Annotated[
    str,
    typer.Option(
        help="An image encoder: a preset, a Hugging Face id, a folder, or PRESET=FOLDER.",
        metavar="NAME",
        show_default="the built-in features",
    ),
]


@with_option_groups
def teach(
    slide: Annotated[
        str, typer.Argument(metavar="SLIDE|PROJECT", help="A slide, or a QuPath project.")
    ],
    where: Where,
    cells: Annotated[
        bool, typer.Option("--cells", help="Teach cell types, from points on nuclei.")
    ] = False,
    examples: Annotated[
        Path | None, typer.Option(help="Classified annotations of the slide, as GeoJSON or XML.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="Write the model to this .safetensors file."),
    ] = None,
    name: Annotated[
        str, typer.Option(help="Keep the model under this name, on the server if there is one.")
    ] = "",
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the model that has that name.")
    ] = False,
    names_as_classes: Annotated[
        bool,
        typer.Option(
            "--names-as-classes", help="Take the name of an unclassified annotation for its class."
        ),
    ] = False,
    role: Annotated[
        list[str] | None,
        typer.Option(
            help="What a class counts as, such as tumour, stroma or none. Repeat for more.",
            metavar="CLASS=ROLE",
        ),
    ] = None,
    corrects: Annotated[
        str,
        typer.Option(
            help="Correct this built-in map, default or colon, and keep its other classes.",
            metavar="MODEL",
        ),
    ] = "",
    encoder: EncoderOption = "",
    suggestions: Annotated[
        Path | None,
        typer.Option(help="Write the places where one more example would help, as GeoJSON."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Teach your own classes of tissue, or of cells, from a few examples."""
    if not (output or name):
        raise RequestError(
            "The model needs a place. Write it to a file with -o MODEL.safetensors, or keep it "
            "with --name NAME."
        )
    if suggestions and suggestions.resolve() in [p.resolve() for p in (examples, output) if p]:
        raise RequestError(f"{suggestions} is already used by this command. Choose another name.")
    roles = _roles(role or [])
    check_outputs(suggestions, overwrite=overwrite)
    with where.connect() as client, progress() as show:
        options = where.options()
        options["on_event"] = show
        result = client.teach(
            slide,
            examples,
            cells=cells,
            output=output,
            name=name,
            replace=replace,
            encoder=encoder,
            names_as_classes=names_as_classes,
            roles=roles,
            corrects=corrects,
            **options,
        )
    summary = result.summary
    if as_json:
        print_json(summary.model_dump(mode="json", exclude={"content"}))
    else:
        write("\n".join([*summary.report, ""]))
        say(*summary.notes)
        if unsaid := [it.name for it in summary.classes if not (it.role or roles)]:
            say(f'To count a class as tumour, stroma or the like, add --role "{unsaid[0]}=ROLE".')
    if suggestions:
        about = summary.model_copy(update={"content": b""})
        dataclasses.replace(result, summary=about).save(suggestions)
    say(*(f"Wrote {path}" for path in (output, suggestions) if path))
    if name:
        say(f'Use it with --{"cell" if cells else "tissue"}-model "{summary.model}".')


def _roles(pairs: list[str]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for pair in pairs:
        name, _, role = (part.strip() for part in pair.rpartition("="))
        if not name or name.casefold() in map(str.casefold, roles):
            raise RequestError(
                f"--role {pair} does not name a class once. Give one for each class, such as "
                '--role "Lesion=tumour".'
            )
        roles[name] = role
    return roles


@with_option_groups
def embed(
    slide: SlideArgument,
    where: Where,
    output: Annotated[Path, typer.Option("-o", "--output", help="Write this .h5 or .pt file.")],
    encoder: EncoderOption = "",
    layout: Annotated[
        Literal["h5", "pt", "stamp"] | None,
        typer.Option(
            help="CLAM's and TRIDENT's HDF5, CLAM's tensor, or STAMP's HDF5.",
            show_default="by the file's ending",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a vector for each tile of tissue, for CLAM, TRIDENT or STAMP."""
    from plugin_server.api.embed import layout_for, require_h5py

    if output.suffix.lower() not in (".h5", ".hdf5", ".pt") or output.is_dir():
        raise RequestError(f"{output} is not the name of an HDF5 file. End it in .h5, or in .pt.")
    layout = layout_for(output, layout)
    check_outputs(output, overwrite=overwrite)
    require_h5py()
    with where.connect() as client, progress() as show:
        options = where.options()
        options["on_event"] = show
        embeddings = client.embed(slide, encoder=encoder, **options)
    embeddings.save(output, layout)
    about = embeddings.summary
    say(
        f"{about.tiles:,} tiles of {about.tile_um:.0f} µm, each with {about.dimensions} numbers "
        f"({about.encoder}).",
        *about.notes,
        f"Wrote {output}",
    )
