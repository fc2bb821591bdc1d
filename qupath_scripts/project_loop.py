"""What the scripts that go through every image of a project share."""

import argparse
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import plugin_server
from plugin_server.qupath import (
    Addition,
    Overlay,
    ProjectImage,
    project_images,
    read_regions,
    write_project,
)

_OF_THE_STAIN = "marker", "marker_location", "dab_thresholds"


class Done(NamedTuple):
    """What a script made of one image."""

    features: Iterable[dict[str, Any]]
    said: str
    step: tuple[str, Mapping[str, object]]
    """The headless script that does the same, and its arguments, for the image's workflow."""
    overlay: Overlay | None = None


Work = Callable[[plugin_server.Client, Path, ProjectImage, dict[str, Any]], Done | None]
"""Gets the client, a slide, its entry, and the options that open it in the entry's frame."""


def project_parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that `run_on_project` needs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("project")
    parser.add_argument(
        "--within", nargs="?", const="", metavar="CLASS", help="only in your annotations (of CLASS)"
    )
    parser.add_argument("--tissue-model", default="", metavar="NAME|PATH")
    parser.add_argument("--cell-model", default="", metavar="NAME|PATH")
    parser.add_argument(
        "--assume-tumour", "--assume-tumor", action="store_true", help="all epithelium is tumour"
    )
    parser.add_argument(
        "--confirm-mpp", action="store_true", help="go on if nuclei contradict the pixel size"
    )
    parser.add_argument("--marker", default="", help="what an immunostain shows, such as Ki-67")
    parser.add_argument("--marker-location", default="", metavar="nucleus|cytoplasm|membrane")
    parser.add_argument("--dab-thresholds", default="", metavar="1+,2+,3+", type=_numbers)
    parser.add_argument("--server", metavar="HOST:PORT")
    return parser


def unless_the_files(client: plugin_server.Client, path: Path, frame: dict[str, Any]) -> Any:
    """The entry's pixel size, or None if it only repeats the file's and so confirms nothing."""
    stated = client.describe(path, **frame | {"mpp": None}).mpp_x
    return None if math.isclose(frame["mpp"] or 0, stated or 0, rel_tol=1e-3) else frame["mpp"]


def run_on_project(args: argparse.Namespace, work: Work) -> int:
    """Do `work` on each image, and write all results at once. Returns the exit status."""
    images, regions = project_images(args.project), None
    if args.within is not None:
        regions = read_regions(args.project, classification=args.within or None, with_tumour=True)
    additions, failed = [], False
    with plugin_server.connect(args.server) as client:
        for image in images:
            roi = None if regions is None else regions[image.id]
            frame = {"no_crop": image.no_crop, "mpp": image.mpp, "series": image.series}
            options = {
                "roi": roi,
                "roi_class": args.within,
                "tissue_model": args.tissue_model,
                "cell_model": args.cell_model,
                "assume_tumour": args.assume_tumour,
                **{key: getattr(args, key) for key in _OF_THE_STAIN if getattr(args, key)},
                **frame,
            }
            if args.marker:
                options["stain_vectors"] = image.stain_vectors
            try:
                if roi != [] and image.problem:
                    raise plugin_server.SlideQueryError(image.problem)
                if roi != [] and not args.confirm_mpp:
                    options["mpp"] = unless_the_files(client, image.path or Path(), frame)
                done = None if roi == [] else work(client, image.path or Path(), image, options)
            except plugin_server.SlideQueryError as error:
                print(f"{image.name}: {error}", file=sys.stderr)
                failed = True
                continue
            print(f"{image.name}: {done.said if done else 'no such annotations'}")
            if done:
                script, arguments = done.step
                where = {"model": args.tissue_model, "scope": _scope(args.within, roi)}
                where["confirm_mpp"] = "true" * args.confirm_mpp
                where |= {"marker": args.marker, "marker_location": args.marker_location}
                where["dab_thresholds"] = ",".join(map(str, args.dab_thresholds))
                if script in ("find", "measure", "overlay"):
                    where["cell_model"] = args.cell_model
                    where["assume_tumour"] = "true" * args.assume_tumour
                step = script, where | {**arguments}
                additions.append(Addition(image, done.features, step=step, overlay=done.overlay))
    print(write_project(args.project, additions))
    return int(failed)


def exit_with(main: Callable[[], int]) -> None:
    """Run a script, and end with its status or with one line on what went wrong."""
    try:
        sys.exit(main())
    except plugin_server.SlideQueryError as error:
        sys.exit(f"Error: {error}")


def _numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",") if each]


def _scope(within: str | None, regions: list[dict[str, Any]] | None) -> str:
    if not regions:
        return "slide"
    if regions[0]["properties"]["objectType"] != "annotation":
        return "cores"
    return f"class:{within}" if within else "annotations"
