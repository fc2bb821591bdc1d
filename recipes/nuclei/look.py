"""Labelling single cells by number.

show VIEW...   writes each view beside a copy in which whatever may be a nucleus has a number
label          reads answers from standard input, and writes them to `labels/` as points
check VIEW...  draws the labels of these views, four a sheet

An answer is a line "view NAME", then lines such as "lymphocyte 3 7 20-24 410,95". A pair is a
nucleus that had no number, in the pixels of the left picture. "rest" is every other number.
"""

import argparse
import json
import re
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pathrag.nuclei import DEFAULT_MODEL, DETECTOR_MPP, SHIPPED_MODELS
from pathrag.nuclei.glass import padded
from pathrag.nuclei.model_file import read_model
from pathrag.nuclei.peaks import find_peaks
from pathrag.nuclei.quantised import QuantisedNetwork
from recipes.nuclei.cells import (
    DOUBTFUL,
    LABELS,
    PICTURE_MPP,
    Points,
    check_kind,
    read_cells,
    write_cells,
)
from recipes.tissue.look import add_folders, sheet
from recipes.tissue.sources import Sources

_FAINTEST = 0.15
"""Far under the model's threshold, so that the nuclei that it misses have numbers too."""
_BAND_PX = 80


def candidates(network: QuantisedNetwork, picture: Image.Image) -> list[tuple[int, int]]:
    """The places in a picture that may be nuclei, in reading order."""
    shrink = round(DETECTOR_MPP / PICTURE_MPP)
    xy = find_peaks(network(padded(np.asarray(picture.reduce(shrink))))[0], _FAINTEST).xy_px
    inside = [(x, y) for x, y in (xy * shrink).astype(int).tolist() if max(x, y) < picture.width]
    return sorted(inside, key=lambda place: (place[1] // _BAND_PX, place[0]))


def answered(lines: list[str], numbered: list[tuple[int, int]]) -> Points:
    """The points of one view's answer. A number that it does not name is doubtful."""
    points: Points = {}
    left, rest = dict(enumerate(numbered, 1)), DOUBTFUL
    for kind, *words in filter(None, map(str.split, lines)):
        places = points.setdefault(check_kind(kind), [])
        for word in words:
            if word == "rest":
                rest = kind
            elif "," in word:
                x, y = map(int, word.split(","))
                places.append((x, y))
            else:
                first, _, last = word.partition("-")
                for number in range(int(first), int(last or first) + 1):
                    if number not in left:
                        raise ValueError(f"Number {number} is not in the view, or is named twice.")
                    places.append(left.pop(number))
    points.setdefault(rest, []).extend(left.values())
    return {kind: places for kind, places in points.items() if places}


def _written(picture: Image.Image, texts: list[tuple[tuple[int, int], str]]) -> Image.Image:
    draw = ImageDraw.Draw(picture := picture.copy())
    for place, text in texts:
        at = tuple(np.clip(place, 9, picture.width - 11).tolist())
        draw.text(at, text, "#ffff00", anchor="mm", font_size=16, stroke_width=2, stroke_fill=0)
    return picture


def _stem(folder: Path, view: str) -> Path:
    return folder / re.sub(r"[^\w-]", "_", view)


def _show(sources: Sources, folder: Path, views: list[str]) -> None:
    network = QuantisedNetwork(read_model(SHIPPED_MODELS[DEFAULT_MODEL]))
    for view in views:
        picture, stem = sources.picture(view, PICTURE_MPP), _stem(folder, view)
        numbered = candidates(network, picture)
        stem.with_suffix(".json").write_text(json.dumps(numbered))
        texts = [(place, str(number)) for number, place in enumerate(numbered, 1)]
        both = Image.fromarray(np.hstack([*map(np.asarray, (picture, _written(picture, texts)))]))
        both.save(stem.with_suffix(".png"), compress_level=1)
        print(view, len(numbered), stem.with_suffix(".png"))


def _label(folder: Path, text: str) -> None:
    for answer in re.split(r"^view ", text, flags=re.MULTILINE)[1:]:
        view, *lines = map(str.strip, answer.splitlines())
        numbered = json.loads(_stem(folder, view).with_suffix(".json").read_text())
        path = LABELS / f"{re.split('[@/]', view)[0]}.txt"
        try:
            points = answered(lines, numbered)
        except ValueError as error:
            print(f"{view} was not written: {error}")
            continue
        write_cells(read_cells([path] * path.exists()) | {view: points}, path)


def _check(sources: Sources, folder: Path, views: list[str]) -> None:
    cells = read_cells(LABELS.glob("*.txt"))
    for start in range(0, len(views), 4):
        pictures = {}
        for view in views[start : start + 4]:
            texts = [(at, kind[:3]) for kind, places in cells[view].items() for at in places]
            pictures[view] = _written(sources.picture(view, PICTURE_MPP), texts)
        path = _stem(folder, f"check-{views[start]}").with_suffix(".png")
        sheet(pictures, 2, max(each.width for each in pictures.values())).save(
            path, compress_level=1
        )
        print(path)


def main() -> None:
    """Runs one command."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["show", "label", "check"])
    parser.add_argument("views", nargs="*")
    add_folders(parser)
    arguments = parser.parse_args()
    folder = arguments.work.resolve() / "cells"
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.command == "label":
        _label(folder, sys.stdin.read())
    else:
        run = _show if arguments.command == "show" else _check
        run(Sources(arguments.data, arguments.clones), folder, arguments.views)


if __name__ == "__main__":
    main()
