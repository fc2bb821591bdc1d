"""The figures of one row. docs/measure.md defines each of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import CLASSES
from pathrag.tissue import FIRST_CLASS_LABEL
from plugin_server.core.area import Area
from plugin_server.measure.census import Census, Rows
from plugin_server.study.hotspots import Hotspot, hottest_fields
from plugin_server.study.selection import (
    MARGIN_UM,
    Compartments,
    Plot,
    TissueZone,
    covered_share,
    per_area,
    ratio,
)

Figures = dict[str, float | None]
_Chosen = NDArray[np.bool_] | None
"""Some of the census's nuclei, or None if they cannot be told."""
_NEAR_BORDER_UM = 100
_TAKEN = ("region", "tissue", "unknown", "hotspot", "blurred", "faded", "inked", "unreliable")


def column_words(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Class names as they stand in columns, no two alike: "Immune cells" is `immune_cells`."""
    words = list(taken)
    start = len(words)
    for name in names:
        plain = name.casefold().replace("+", " pos ")
        word = stem = "_".join(re.findall(r"[^\W_]+", plain)) or "class"
        while word in words:
            word = f"{stem}_{int(word.removeprefix(stem).lstrip('_') or 1) + 1}"
        words.append(word)
    return words[start:]


class NucleiFigures:
    """The counts, which need no tissue map."""

    def __init__(self, census: Census) -> None:
        self.census = census
        self.kinds = {kind.lower(): census.of_kind(kind) for kind in CLASSES}
        self._own_words = column_words(census.names) if census.given else []

    def of(self, rows: Rows) -> Figures:
        """For the nuclei in these rows of the census."""
        figures: Figures = {"nuclei": len(rows)}
        figures |= {f"{kind}_nuclei": _count(chosen, rows) for kind, chosen in self.kinds.items()}
        counts = np.bincount(self.census.labels[rows], minlength=len(self._own_words)).tolist()
        return figures | {f"own_{word}_nuclei": counts[n] for n, word in enumerate(self._own_words)}


@dataclass(frozen=True)
class _Ground:
    """A zone, and which of the census's nuclei are lymphocytes in it."""

    zone: TissueZone
    lymphocytes: _Chosen


class TissueFigures:
    """Works out what all regions share once, so that each region pays only for its own area."""

    def __init__(self, parts: Compartments, nuclei: NucleiFigures, hotspot_mm2: float) -> None:
        self._parts, self._census, self._kinds = parts, nuclei.census, nuclei.kinds
        self._hotspot_mm2 = hotspot_mm2
        classes = parts.map.classes
        self._classes = dict(zip(column_words(classes, _TAKEN), classes, strict=True))
        self._labels = parts.map.at(self._census.xy_um)
        self.tumour_word = "tumor" if parts.knows_tumour else "epithelium"
        """What stands for tumour in the names of columns."""
        if not parts.tumour_classes:
            return
        self._tumour_cells, self._cellularity = self._kinds["epithelial"], self.tumour_word
        if (called_tumour := self._census.called_tumour()) is not None:
            self._tumour_cells, self._cellularity = called_tumour, "tumor"
        elif parts.knows_tumour and self._tumour_cells is not None:
            self._tumour_cells = self._tumour_cells & parts.tumour.holds(self._census.xy_um)
        self._nests = self._ground(parts.tumour)
        self._stroma = self._ground(parts.bulk & parts.stroma)
        self._bulk_tumour = parts.bulk & parts.tumour
        self._bulk_necrosis = parts.bulk & parts.necrosis
        self._bands = self._border_bands()

    def of(self, area: Area, rows: Rows) -> Figures:
        """The figures of `area`, whose nuclei are these rows of the census."""
        parts, plot = self._parts, Plot(self._parts.map, area)
        areas = {word: plot.mm2(parts.of(name)) for word, name in self._classes.items()}
        areas["unknown"] = plot.mm2(parts.unknown)
        tissue = sum(areas.values())
        figures: Figures = {"tissue_mm2": tissue}
        figures |= {f"{word}_mm2": mm2 for word, mm2 in areas.items()}
        figures |= {f"{word}_share": per_area(mm2, tissue) for word, mm2 in areas.items()}
        figures["nuclei_per_mm2"] = per_area(len(rows), tissue)
        labels, in_classes = self._labels[rows], {}
        for kind, chosen in self._kinds.items():
            figures[f"{kind}_per_mm2"] = per_area(_count(chosen, rows), tissue)
            counts = None if chosen is None else np.bincount(labels[chosen[rows]], minlength=256)
            for label, word in enumerate(self._classes, FIRST_CLASS_LABEL):
                count = None if counts is None else counts[label]
                in_classes[f"{kind}_in_{word}_per_mm2"] = per_area(count, areas[word])
        figures |= in_classes
        if parts.tumour_classes:
            figures |= self._of_tumour(plot, rows)
        hotspot = self._hotspot(rows) if tissue >= self._hotspot_mm2 else None
        return figures | self._of_hotspot(hotspot, tissue)

    def _of_tumour(self, plot: Plot, rows: Rows) -> Figures:
        parts, word = self._parts, self.tumour_word
        bulk, tumour = plot.mm2(parts.bulk), plot.mm2(self._bulk_tumour)
        stroma = plot.mm2(self._stroma.zone) if parts.stroma_classes else None
        necrosis = plot.mm2(self._bulk_necrosis) if parts.necrosis_classes else None
        figures: Figures = {
            f"{self._cellularity}_cellularity": ratio(_count(self._tumour_cells, rows), len(rows)),
            f"{word}_bulk_mm2": bulk,
            f"{word}_bulk_stroma_mm2": stroma,
            f"{word}_stroma_ratio": per_area(tumour, stroma),
            f"{word}_stroma_share": per_area(stroma, tumour + (stroma or 0)),
            f"{word}_necrotic_share": per_area(necrosis, bulk),
        }
        intra = "intratumoral" if parts.knows_tumour else "intraepithelial"
        for name, ground, mm2 in (
            (f"{word}_stromal_til", self._stroma, stroma),
            (f"{intra}_til", self._nests, plot.mm2(parts.tumour)),
        ):
            count = None if mm2 is None else _count(ground.lymphocytes, rows)
            figures[f"{name}_nuclei"] = count
            figures[f"{name}_per_mm2"] = per_area(count, mm2)
            figures[f"{name}_share"] = covered_share(count, mm2)
        for name, ground in self._bands.items():
            mm2, count = plot.mm2(ground.zone), _count(ground.lymphocytes, rows)
            figures[f"{word}_{name}_mm2"] = mm2
            figures[f"{word}_{name}_lymphocytes"] = count
            figures[f"{word}_{name}_lymphocytes_per_mm2"] = per_area(count, mm2)
        return figures

    def _of_hotspot(self, hotspot: Hotspot | None, tissue_mm2: float) -> Figures:
        count: float | None = hotspot.count if hotspot else None
        if not hotspot and tissue_mm2 >= self._hotspot_mm2:
            count = None if self._kinds["lymphocyte"] is None else 0
        size = self._parts.map.pixel_size
        return {
            "hotspot_mm2": self._hotspot_mm2,
            "hotspot_lymphocytes": count,
            "hotspot_lymphocytes_per_mm2": ratio(count, self._hotspot_mm2),
            "hotspot_x_px": hotspot.x_um / size.x_um if hotspot else None,
            "hotspot_y_px": hotspot.y_um / size.y_um if hotspot else None,
        }

    def _hotspot(self, rows: Rows) -> Hotspot | None:
        if (lymphocytes := self._kinds["lymphocyte"]) is None:
            return None
        xy_um = self._census.xy_um[rows[lymphocytes[rows]]]
        return next(iter(hottest_fields(xy_um, self._hotspot_mm2)), None)

    def _ground(self, zone: TissueZone) -> _Ground:
        if (lymphocytes := self._kinds["lymphocyte"]) is None:
            return _Ground(zone, None)
        inside = lymphocytes.copy()
        inside[lymphocytes] = zone.holds(self._census.xy_um[lymphocytes])
        return _Ground(zone, inside)

    def _border_bands(self) -> dict[str, _Ground]:
        """The whole margin, then its four bands from the innermost outwards."""
        parts, near_um, far_um = self._parts, _NEAR_BORDER_UM, round(MARGIN_UM)
        whole = self._ground(parts.margin())
        near = self._ground(parts.margin(near_um, near_um))
        bulk = self._ground(parts.bulk)
        far = _without(whole, near)
        return {
            "margin": whole,
            f"inside_{near_um}_{far_um}um": _without(far, _without(far, bulk)),
            f"inside_0_{near_um}um": _without(near, _without(near, bulk)),
            f"outside_0_{near_um}um": _without(near, bulk),
            f"outside_{near_um}_{far_um}um": _without(far, bulk),
        }


def _without(ground: _Ground, other: _Ground) -> _Ground:
    if ground.lymphocytes is None or other.lymphocytes is None:
        return _Ground(ground.zone - other.zone, None)
    return _Ground(ground.zone - other.zone, ground.lymphocytes & ~other.lymphocytes)


def _count(chosen: _Chosen, rows: Rows) -> int | None:
    return None if chosen is None else int(np.count_nonzero(chosen[rows]))
