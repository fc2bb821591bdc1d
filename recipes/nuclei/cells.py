"""The files in `labels/`: model-labelled single cells. `labels/README.md` gives their format."""

from collections.abc import Iterable
from pathlib import Path

LABELS = Path(__file__).with_name("labels")
PICTURE_MPP = 0.125
"""Points are in the pixels of a picture at this scale."""
VIEW_UM = 96
"""The side of an atlas view."""
NO_NUCLEUS, DOUBTFUL = "none", "doubtful"
KINDS = (
    *("epithelial", "lymphocyte", "plasma", "neutrophil", "eosinophil", "macrophage"),
    *("fibroblast", "endothelial", "muscle", "other_tumour", "nucleus", NO_NUCLEUS, DOUBTFUL),
)
Points = dict[str, list[tuple[int, int]]]
"""The points of one view, by their kind, which may be several joined by "|"."""


def check_kind(kind: str) -> str:
    """Return `kind`, or raise `ValueError`."""
    if strange := set(kind.split("|")) - set(KINDS):
        raise ValueError(f"{min(strange)} is no kind of cell. Use {', '.join(KINDS)}.")
    return kind


def read_cells(paths: Iterable[Path]) -> dict[str, Points]:
    """The points of each view in these files. A view that is given again replaces the first."""
    views: dict[str, Points] = {}
    for path in paths:
        points = None
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
            kind, *words = line.split() or [""]
            try:
                if kind == "view":
                    [view] = words
                    points = views[view] = {}
                elif kind and points is None:
                    raise ValueError('A line "view NAME" must come first.')
                elif kind and points is not None:
                    places = [(int(x), int(y)) for x, y in (word.split(",") for word in words)]
                    points.setdefault(check_kind(kind), []).extend(places)
            except ValueError as error:
                raise ValueError(f"{path.name}, line {number}: {error}") from None
    return views


def write_cells(views: dict[str, Points], path: Path) -> None:
    """Write a file that `read_cells` reads."""
    lines = []
    for view, points in views.items():
        lines.append(f"view {view}")
        lines += [" ".join([kind, *(f"{x},{y}" for x, y in at)]) for kind, at in points.items()]
        lines.append("")
    path.write_text("\n".join(lines), "utf-8")
