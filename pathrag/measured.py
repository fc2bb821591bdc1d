"""The measurements of a scene, and the same in words."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pathrag.scene import Scene


@dataclass(frozen=True, kw_only=True)
class NucleiMeasures:
    """Each table is by class of nucleus, and is empty where it could not be measured."""

    stain: str
    counts: dict[str, int]
    area_mm2: float | None
    """Of tissue, without glass."""
    per_mm2: dict[str, float]
    shares: dict[str, float]
    """Of all nuclei, from 0 to 1."""
    median_nucleus_um2: dict[str, float]
    tissue_mm2: dict[str, float] = field(default_factory=dict)
    """By class of tissue, if the scene has a map."""

    @classmethod
    def of(cls, scene: Scene) -> Self:
        """Measure all of `scene`."""
        counts, area = scene.counts(), scene.tissue_mm2
        total = sum(counts.values())
        searched = area if scene.covered else None
        labels, areas_um2 = scene.nuclei.classes, scene.nuclei.area_um2
        known = np.isfinite(areas_um2) & scene.calibrated
        named = [(label, name) for label, name in enumerate(scene.nuclei.names) if name in counts]
        sizes = {name: areas_um2[known & (labels == label)] for label, name in named}
        return cls(
            stain=str(scene.stain),
            counts=counts,
            area_mm2=None if area is None else float(f"{area:.6g}"),
            per_mm2={name: round(n / searched, 1) for name, n in counts.items() if searched},
            shares={name: round(n / total, 4) for name, n in counts.items()} if total else {},
            median_nucleus_um2={
                name: round(float(np.median(areas)), 1)
                for name, areas in sizes.items()
                if len(areas)
            },
            tissue_mm2={name: float(f"{mm2:.6g}") for name, mm2 in scene.tissue().items()},
        )

    def __str__(self) -> str:
        where = f" in {figure(self.area_mm2)} mm² of tissue" if self.area_mm2 else ""
        total = sum(self.counts.values())
        density = f" ({figure(total / self.area_mm2)} per mm²)" if self.area_mm2 and total else ""
        density *= bool(self.per_mm2)
        tissue = describe_tissue(self.tissue_mm2)
        by_area = f". The tissue by area: {tissue}" if tissue else ""
        return describe_counts(self.counts, where + density) + by_area


def describe_counts(counts: dict[str, int], where: str = "") -> str:
    """Such as "12 nuclei: 9 Lymphocyte (75%), 3 Stromal (25%)", the commonest class first."""
    total = sum(counts.values())
    parts = [
        f"{count:,} {name} ({percent(count / total)})"
        for name, count in sorted(counts.items(), key=lambda item: -item[1])
        if count
    ]
    return f"{total:,} {'nucleus' if total == 1 else 'nuclei'}{where}" + (
        f": {', '.join(parts)}" if parts else ""
    )


def describe_tissue(areas: dict[str, float]) -> str:
    """Such as "62% Stroma, 38% Epithelium", the largest class first."""
    total = sum(areas.values())
    ranked = sorted(areas.items(), key=lambda item: -item[1])
    return ", ".join(f"{percent(mm2 / total)} {name}" for name, mm2 in ranked if mm2)


def describe_view(counts: dict[str, int], areas: dict[str, float]) -> str:
    """The nuclei of a patch, and its tissue if there is a map."""
    tissue = describe_tissue(areas)
    nuclei = describe_counts(counts) if counts else "No cell types"
    return nuclei + (f"; by area {tissue}" if tissue else "")


def percent(share: float) -> str:
    """A share that is nearly none or nearly all is not rounded to look like either."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def figure(value: float) -> str:
    """Three significant digits, or a whole number, and never an exponent."""
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")
