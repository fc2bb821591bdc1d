"""A user's own nuclei, placed on the slide of a study."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import CLASSES, Nuclei
from pathrag.nuclei.table import ROW_WIDTH
from pathrag.scene import Labels
from pknet.knowledge import cell_type_of
from pknet.knowledge.vocabulary import vocabulary
from plugin_server.annotations.own_nuclei import EXPORT_ADVICE
from plugin_server.api.ask import OwnNuclei
from plugin_server.core.geometry import PixelSize
from plugin_server.errors import RequestError
from plugin_server.study.study import Study

_LARGEST_UM2 = 2000


def kinds_of(names: Sequence[str]) -> NDArray[np.bool_]:
    """For each class name, which one of the detector's `CLASSES` it stands for, if any."""
    kinds = [cell_type_of(name) for name in names]
    table = [[kind == ours for ours in CLASSES] for kind in kinds]
    return np.array(table, bool).reshape(-1, len(CLASSES))


def is_tumour_class(name: str) -> bool:
    """Whether a class's name says tumour, and not just epithelium."""
    return vocabulary((name,)).knows_tumour


def own_nuclei_in(study: Study, own: OwnNuclei, size: PixelSize) -> tuple[Nuclei, Labels]:
    """Those of `own` that lie in the study's area, with notes if they seem to be misplaced."""
    xy_px = np.column_stack([own.x, own.y]).reshape(-1, 2)
    area_um2 = np.array(own.area) * size.x_um * size.y_um
    if len(xy_px) and np.median(area_um2) > _LARGEST_UM2 and study.slide.known_pixel_size:
        raise RequestError(
            f"The objects given as nuclei are regions, of about {np.median(area_um2):,.0f} µm² "
            f"each. {EXPORT_ADVICE}"
        )
    off = int((~study.slide.box.holds(xy_px)).sum())
    if off > len(xy_px) / 2:
        raise RequestError(
            f"{off:,} of the {len(xy_px):,} nuclei given lie off the slide. "
            "Check that they are from this slide, in QuPath's pixels."
        )
    study.notes.add(
        "The nuclei and their classes are the ones given, not the built-in detector's. "
        "Densities hold only if they cover the whole region."
    )
    if off:
        study.notes.add(f"{off:,} of the nuclei given lie off the slide, and were left out.")
    labels = np.array(own.label, np.intp)
    table = Nuclei.from_rows(np.full((len(xy_px), ROW_WIDTH), np.nan, np.float32))
    table.xy_um[:] = xy_px * (size.x_um, size.y_um)
    table.probabilities[:] = kinds_of(own.classes)[labels]
    table.area_um2[:] = np.where(area_um2 > 0, area_um2, np.nan)
    inside = study.area.holds(xy_px)
    return table[inside], Labels(tuple(own.classes), labels[inside])
