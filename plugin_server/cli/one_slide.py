"""What the commands on one slide share: their options, and where their results go."""

import functools
import gc
import inspect
import itertools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plugin_server.cli.console import say
from plugin_server.core.files import PICTURE_ENDINGS, check_not_a_slide
from plugin_server.core.outputs import check_outputs, output_file
from plugin_server.errors import RequestError, SlideQueryError

if TYPE_CHECKING:
    from plugin_server.api.results import Result, Summary
    from plugin_server.client import Client
    from plugin_server.client.base import Options

SlideArgument = Annotated[str, typer.Argument(metavar="SLIDE", help="A slide file or an image.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file even if slidequery did not write it.")
]
ASSUME_TUMOUR = ("--assume-tumour", "--assume-tumor")
ALL_IS_TUMOUR = "State that all the epithelium is tumour."
MARKER = "What a haematoxylin and DAB slide is stained for, such as Ki-67."
MARKER_LOCATION = "Where an unknown marker lies: nucleus, cytoplasm or membrane."
DAB_THRESHOLDS = "The DAB optical densities of 1+, 2+ and 3+ (0.2,0.4,0.6)."
STAIN_VECTORS = "R,G,B of haematoxylin, DAB and glass. By default a project's, or else estimated."
_OTHER_FORMATS = (".csv", ".tsv", ".xlsx", ".parquet", ".xml", ".gz", ".zip", ".qpdata")


def _option(*flags: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel="Slide and output")


@dataclass(frozen=True)
class Where:
    """The options that say how to open a slide, which part to use, and who does the work."""

    region: Annotated[
        str | None, _option(text="Only this rectangle, in QuPath's pixels.", metavar="X,Y,W,H")
    ] = None
    roi: Annotated[
        Path | None,
        _option(text="Only the areas in this GeoJSON or XML file, or in this project.qpproj."),
    ] = None
    roi_class: Annotated[
        str | None, _option(text="Of those, only this class and its subclasses.", metavar="NAME")
    ] = None
    mpp: Annotated[float | None, _option(text="µm per pixel: gives, corrects or confirms it.")] = (
        None
    )
    no_crop: Annotated[
        bool, _option("--no-crop", text="The slide is open in QuPath with --no-crop.")
    ] = False
    assume_he: Annotated[
        bool, _option("--assume-he", text="Go on even if the stain does not look like H&E.")
    ] = False
    series: Annotated[
        int | None, _option(text="Which scene or plane of the file, from 0.", metavar="N")
    ] = None
    nuclei_model: Annotated[
        str | None, _option(text="A shipped nuclei model, instanseg, or its file.", metavar="NAME")
    ] = None
    tissue_model: Annotated[
        str | None,
        _option(
            text="default, colon, breast, lung, prostate, pancreas, lymph-node, one that you "
            "taught, a WSInfer folder or hub id, or an ONNX file.",
            metavar="NAME|PATH",
        ),
    ] = None
    cell_model: Annotated[
        str | None, _option(text="A model of cell types that you taught.", metavar="NAME|PATH")
    ] = None
    assume_tumour: Annotated[bool, _option(*ASSUME_TUMOUR, text=ALL_IS_TUMOUR)] = False
    marker: Annotated[str | None, _option(text=MARKER, metavar="NAME")] = None
    marker_location: Annotated[str | None, _option(text=MARKER_LOCATION, metavar="WHERE")] = None
    dab_thresholds: Annotated[str | None, _option(text=DAB_THRESHOLDS, metavar="A,B,C")] = None
    stain_vectors: Annotated[str | None, _option(text=STAIN_VECTORS, metavar="9 NUMBERS")] = None
    server: Annotated[str | None, _option(text="Use this running server.", metavar="HOST:PORT")] = (
        None
    )

    def connect(self) -> "Client":
        from plugin_server.client import connect

        client = connect(self.server)
        gc.freeze()  # what was imported need not be searched for cycles, now or at exit
        return client

    def options(self) -> "Options":
        return {
            "region": None if self.region is None else _region(self.region),
            "roi": self.roi,
            "roi_class": self.roi_class,
            "mpp": self.mpp,
            "no_crop": self.no_crop,
            "assume_he": self.assume_he,
            "series": self.series,
            "nuclei_model": self.nuclei_model,
            "tissue_model": self.tissue_model,
            "cell_model": self.cell_model,
            "assume_tumour": self.assume_tumour,
            "marker": self.marker,
            "marker_location": self.marker_location,
            "dab_thresholds": numbers_in(self.dab_thresholds, "--dab-thresholds"),
            "stain_vectors": numbers_in(self.stain_vectors, "--stain-vectors"),
        }

    def on(self, slide: str | None) -> "Where":
        """With the annotations of `slide` read, if --roi is a project."""
        if self.roi is None or self.roi.suffix.lower() != ".qpproj":
            return self
        if slide is None:
            raise RequestError("This command takes no project as --roi. Give a GeoJSON file.")
        from plugin_server.qupath.objects import regions_of_slide

        regions = regions_of_slide(self.roi, slide, self.no_crop, self.roi_class, self.series)
        return _InProject(**vars(self), regions=regions).stained_as_in(self.roi, slide)

    def stained_as_in(self, project: Path | None, slide: str | None) -> "Where":
        """With the stain vectors that the project has for `slide`, unless others are given."""
        if not (project and slide and self.marker) or self.stain_vectors:
            return self
        from plugin_server.qupath.projects import entry_of_slide

        entry = entry_of_slide(project, slide, self.no_crop, self.series)
        vectors = ",".join(map(str, entry.stain_vectors)) if entry else ""
        return replace(self, stain_vectors=vectors or None)


@dataclass(frozen=True)
class _InProject(Where):
    regions: Sequence[dict[str, Any]] = ()

    def options(self) -> "Options":
        return {**super().options(), "roi": self.regions}


@dataclass(frozen=True)
class Outputs:
    """The options that say where a result goes."""

    output: Annotated[
        Path | None, _option("-o", "--output", text="Write GeoJSON for QuPath to this file.")
    ] = None
    preview: Annotated[Path | None, _option(text="Draw the result into this PNG file.")] = None
    project: Annotated[
        Path | None, _option(text="Add the result to this QuPath project, or make one.")
    ] = None
    overwrite: Overwrite = False

    def check(
        self, slide: str, where: Where, nuclei: Path | None = None, endings: Sequence[str] = ()
    ) -> None:
        """Refuse, before any work, to write over an input or into a folder's name.

        `endings` are those that the command's -o takes besides GeoJSON.
        """
        inputs = {os.path.realpath(path) for path in (slide, where.roi, nuclei) if path}
        for path in filter(None, (self.output, self.preview)):
            if path.is_dir():
                raise RequestError(f"{path} is a folder. Give the name of a file in it.")
            if path.suffix.lower() == ".qpproj":
                raise RequestError(f"{path} is the name of a QuPath project. Give it to --project.")
            if os.path.realpath(path) in inputs:
                raise RequestError(f"{path} is already used by this command. Choose another name.")
            inputs.add(os.path.realpath(path))
            check_not_a_slide(path)
        if self.output and self.output.suffix.lower() in {*PICTURE_ENDINGS, *_OTHER_FORMATS} - {
            *endings
        }:
            raise RequestError(
                f"-o writes GeoJSON, not {self.output.suffix}. Name it .geojson; --preview draws "
                "a picture, and `slidequery measure` and `slidequery export` write tables."
            )
        if self.preview and self.preview.suffix.lower() not in ("", *PICTURE_ENDINGS):
            raise RequestError(f"{self.preview} is not a picture's name. End it in .png or .jpg.")
        check_outputs(self.output, self.preview, overwrite=self.overwrite)
        if self.project:
            from plugin_server.qupath.projects import entry_of_slide

            entry_of_slide(self.project, slide, where.no_crop, where.series)

    def deliver(
        self, result: "Result[Summary]", client: "Client", slide: str, where: Where, caption: str
    ) -> None:
        if self.output:
            result.save(self.output)
            say(f"Wrote {self.output}")
        if self.preview:
            picture = client.preview(slide, result.features, caption=caption, **where.options())
            as_jpeg = self.preview.suffix.lower() in (".jpg", ".jpeg")
            with output_file(self.preview) as file:
                picture.save(file, "JPEG" if as_jpeg else "PNG", quality=88)
            say(f"Wrote {self.preview}")
        if self.project:
            self._add_to(self.project, result, slide, where)

    def _add_to(self, project: Path, result: "Result[Summary]", slide: str, where: Where) -> None:
        from plugin_server.qupath import Addition, write_project

        addition = Addition(slide, result.features, where.no_crop, where.mpp, where.series)
        try:
            say(str(write_project(project, [addition])))
        except SlideQueryError as error:
            saved = self.output or _unused_name(Path(slide).stem)
            if not self.output:
                result.save(saved)
            advice = f"The result is in {saved}; drag that file onto the slide in QuPath."
            raise type(error)(f"{error.worded()} {advice}") from error


def _unused_name(stem: str) -> Path:
    names = (Path(f"{stem}{f'-{n}' if n > 1 else ''}.geojson") for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def check_quoted(text: str, surplus: list[str]) -> None:
    if surplus:
        raise RequestError(
            f'Give one slide and one text, in quotes: "{" ".join([text, *surplus])}". '
            "For several slides, use `slidequery scan`."
        )


def print_json(value: object) -> None:
    print(json.dumps(value))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each `Where` or `Outputs` parameter as options of `command`."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if p.annotation in (Where, Outputs)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        made = {
            name: group(**{field: values.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        slide = values.get("slide")
        project = next((it.project for it in made.values() if isinstance(it, Outputs)), None)
        made |= {
            name: value.on(slide).stained_as_in(project, slide)
            for name, value in made.items()
            if isinstance(value, Where)
        }
        command(**values, **made)

    shown = [parameter for name, parameter in own.items() if name not in groups]
    shown += [parameter for group in fields.values() for parameter in group.values()]
    run.__dict__["__signature__"] = inspect.Signature(
        [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in shown]
    )
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run


def numbers_in(text: str | None, flag: str) -> list[float] | None:
    """The numbers of an option, if it was given."""
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise RequestError(f"{flag} {text} is not numbers. Put commas between them.") from None


def _region(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.strip("()[] ").split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != 4:
        raise RequestError(
            f"--region {text} is not four numbers. Give X,Y,W,H in pixels, such as 0,0,2000,1500."
        )
    return numbers
