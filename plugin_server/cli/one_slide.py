"""What the commands on one slide share: their options, and where their results go."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from plugin_server.cli.console import say
from plugin_server.errors import RequestError
from plugin_server.files import replacing

if TYPE_CHECKING:
    from plugin_server.client import Client, Options
    from plugin_server.results import Result, Summary

SlideArgument = Annotated[str, typer.Argument(metavar="SLIDE", help="A slide file or an image.")]


def _option(*flags: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel="Slide and output")


@dataclass(frozen=True)
class Where:
    """The options that say how to open a slide, which part to use, and who does the work."""

    region: Annotated[
        str | None, _option(text="Only this rectangle, in QuPath's pixels.", metavar="X,Y,W,H")
    ] = None
    roi: Annotated[Path | None, _option(text="Only the areas in this GeoJSON file.")] = None
    mpp: Annotated[float | None, _option(text="µm per pixel, if the file lacks it.")] = None
    no_crop: Annotated[
        bool, _option("--no-crop", text="The slide is open in QuPath with --no-crop.")
    ] = False
    assume_he: Annotated[
        bool, _option("--assume-he", text="Go on even if the stain does not look like H&E.")
    ] = False
    server: Annotated[str | None, _option(text="Use this running server.", metavar="HOST:PORT")] = (
        None
    )

    def connect(self) -> "Client":
        from plugin_server.client import connect

        return connect(self.server)

    def options(self) -> "Options":
        return {
            "region": None if self.region is None else _region(self.region),
            "roi": self.roi,
            "mpp": self.mpp,
            "no_crop": self.no_crop,
            "assume_he": self.assume_he,
        }


@dataclass(frozen=True)
class Outputs:
    """The options that say where a result goes."""

    output: Annotated[
        Path | None, _option("-o", "--output", text="Write GeoJSON for QuPath to this file.")
    ] = None
    preview: Annotated[Path | None, _option(text="Draw the result into this PNG file.")] = None

    def check(self, slide: str, where: Where) -> None:
        """Refuse, before any work, to write over an input or into a folder's name."""
        inputs = {os.path.realpath(path) for path in (slide, where.roi) if path}
        for path in filter(None, (self.output, self.preview)):
            if path.is_dir():
                raise RequestError(f"{path} is a folder. Give the name of a file in it.")
            if os.path.realpath(path) in inputs:
                raise RequestError(f"{path} is already used by this command. Choose another name.")
            inputs.add(os.path.realpath(path))

    def deliver(
        self, result: "Result[Summary]", client: "Client", slide: str, where: Where, caption: str
    ) -> None:
        if self.output:
            result.save(self.output)
            say(f"Wrote {self.output}")
        if self.preview:
            picture = client.preview(slide, result.features, caption=caption, **where.options())
            as_jpeg = self.preview.suffix.lower() in (".jpg", ".jpeg")
            with replacing(self.preview) as file:
                picture.save(file, "JPEG" if as_jpeg else "PNG", quality=88)
            say(f"Wrote {self.preview}")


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
        command(**values, **made)

    shown = [parameter for name, parameter in own.items() if name not in groups]
    shown += [parameter for group in fields.values() for parameter in group.values()]
    run.__dict__["__signature__"] = inspect.Signature(
        [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in shown]
    )
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run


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
