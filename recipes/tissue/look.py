"""Writes the pictures that labelling needs, and prints the view and the file of each.

slide CASE...            the whole of each slide
zoom VIEW X,Y[,UM]...    squares around pixels of an atlas view's picture, 500 µm wide unless given
view VIEW...             these views
browse SET START [STEP]  36 images of a set, or every STEP-th from START, with their names
check FILE [COUNT]       the marks of a label file, or of its last COUNT views, four views a sheet
map VIEW...              each view beside its map by the models in WORK/trial
doubts TRIES CASE...     the third of so many random views that those models are least sure of
"""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from recipes.tissue.marks import VIEW_PX, Mark, read_marks
from recipes.tissue.sources import Sources, square_of

_USUAL_SIDE_UM = 500
_CHECK_PX, _BROWSE_PX = 700, 250
_PENS = "#00ff00", "#00ffff", "#ffff00", "#0000ff", "#ff8000", "#000000", "#ff0000"

Pictures = dict[str, Image.Image]


def with_grid(picture: Image.Image) -> Image.Image:
    """A cross at every 100 pixels, and the numbers along two edges."""
    draw = ImageDraw.Draw(picture)
    for at in range(100, VIEW_PX, 100):
        _write(draw, (at - 10, 0), str(at))
        _write(draw, (0, at - 7), str(at))
        for other in range(100, VIEW_PX, 100):
            draw.line([(at - 4, other), (at + 4, other)], "#00a000")
            draw.line([(at, other - 4), (at, other + 4)], "#00a000")
    return picture


def with_marks(picture: Image.Image, marks: Sequence[Mark]) -> Image.Image:
    """The rim of each mark, and a legend of their kinds."""
    pens = dict(zip(dict.fromkeys(mark.kinds for mark in marks), _PENS * 4, strict=False))
    for mark in marks:
        inside = Image.fromarray(mark.mask(*picture.size).astype(np.uint8) * 255)
        picture.paste(pens[mark.kinds], mask=inside.filter(ImageFilter.FIND_EDGES))
    for row, (kinds, pen) in enumerate(pens.items(), 1):
        _write(ImageDraw.Draw(picture), (2, 16 * row), kinds, pen)
    return picture


def sheet(pictures: Pictures, columns: int, side: int) -> Image.Image:
    """Pictures in a grid, each under its name."""
    page = Image.new("RGB", (columns * (side + 4), -(-len(pictures) // columns) * (side + 4)))
    for number, (name, picture) in enumerate(pictures.items()):
        corner = number % columns * (side + 4), number // columns * (side + 4)
        page.paste(picture, corner)
        _write(ImageDraw.Draw(page), corner, name)
    return page


def zoomed(sources: Sources, view: str, place: str) -> str:
    """The view around "X,Y" or "X,Y,UM" in the picture of another."""
    slide, x, y, side_um = square_of(view)
    across, down, new_um = (*map(float, place.split(",")), _USUAL_SIDE_UM)[:3]
    scale = side_um / sources.pyramid(slide).mpp / VIEW_PX
    x, y = x + (across - VIEW_PX / 2) * scale, y + (down - VIEW_PX / 2) * scale
    return f"{slide}@{x:.0f},{y:.0f},{new_um:.0f}"


def _write(draw: ImageDraw.ImageDraw, at: tuple[int, int], text: str, pen: str = "white") -> None:
    rim = "white" if pen in ("#000000", "#0000ff") else "black"
    draw.text(at, text, pen, font_size=13, stroke_width=2, stroke_fill=rim)


def _mapped(sources: Sources, weights: Path, command: str, words: list[str]) -> Pictures:
    from recipes.tissue.overlays import Mapper

    mapper, pages = Mapper(sources, weights), {}
    if command == "doubts":
        tries = int(words[0])
        found = (mapper.doubtful(slide, tries) for slide in words[1:])
        words = [view for views in found for view in views[: tries // 3]]
    for view in words:
        picture = sources.picture(view, side_px=VIEW_PX)
        small = picture.reduce(3)
        pages[view] = Image.new("RGB", (VIEW_PX + small.width, VIEW_PX))
        pages[view].paste(mapper.overlay(view, small), (VIEW_PX, 0))
        pages[view].paste(with_grid(picture))
    return pages


def _pictures(sources: Sources, command: str, words: list[str]) -> Pictures:
    if command == "browse":
        names = list(sources.images(words[0]))[int(words[1]) :: int([*words, "1"][2])][:36]
        small = {n: sources.picture(f"{words[0]}/{n}", side_px=_BROWSE_PX) for n in names}
        return {"-".join(words): sheet(small, 6, _BROWSE_PX)}
    if command == "check":
        marked = list(read_marks([Path(words[0])]).items())[-int([*words, "0"][1]) :]
        pages = {}
        for start in range(0, len(marked), 4):
            four = {
                view: with_marks(sources.picture(view, side_px=_CHECK_PX), marks)
                for view, marks in marked[start : start + 4]
            }
            pages[f"check-{Path(words[0]).stem}-{start // 4}"] = sheet(four, 2, _CHECK_PX)
        return pages
    if command == "slide":
        words = [sources.whole(slide) for slide in words]
    elif command == "zoom":
        words = [zoomed(sources, words[0], place) for place in words[1:]]
    return {view: with_grid(sources.picture(view, side_px=VIEW_PX)) for view in words}


def add_folders(parser: argparse.ArgumentParser) -> None:
    """The options that say where the public data is, and where work is kept."""
    parser.add_argument("--data", type=Path, default="../shared/data", help="the labelled sets")
    parser.add_argument("--clones", type=Path, default=os.environ.get("CLONES", ".work/clones"))
    parser.add_argument("--work", type=Path, default=".work", help="for cut data and checkpoints")


def main() -> None:
    """Runs one command."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "command", choices=["slide", "zoom", "view", "browse", "check", "map", "doubts"]
    )
    parser.add_argument("words", nargs="+")
    add_folders(parser)
    arguments = parser.parse_args()
    folder = arguments.work.resolve() / "views"
    folder.mkdir(parents=True, exist_ok=True)
    sources = Sources(arguments.data, arguments.clones)
    if arguments.command in ("map", "doubts"):
        pictures = _mapped(sources, arguments.work / "trial", arguments.command, arguments.words)
    else:
        pictures = _pictures(sources, arguments.command, arguments.words)
    for name, picture in pictures.items():
        path = folder / (re.sub(r"[^\w-]", "_", name) + ".png")
        picture.save(path, compress_level=1)
        print(name, path)


if __name__ == "__main__":
    main()
