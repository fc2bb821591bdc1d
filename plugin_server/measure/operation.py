"""Measuring a slide, or each of its regions."""

from pathrag.nuclei import CLASSES
from pathrag.stain import Stain
from plugin_server.api.measure import MeasuredRegion, MeasureRequest, MeasureSummary
from plugin_server.api.results import Result
from plugin_server.core.area import Area
from plugin_server.core.jobs import Progress
from plugin_server.measure.census import Census
from plugin_server.measure.figures import Figures, NucleiFigures, TissueFigures
from plugin_server.measure.regions import RegionToMeasure, feature_of, regions_of
from plugin_server.study.hotspots import HPF_MM2
from plugin_server.study.own_nuclei import kinds_of
from plugin_server.study.quality import quality_of
from plugin_server.study.selection import CONTEXT_UM, Compartments
from plugin_server.study.study import Study
from plugin_server.study.tissue_models import model_caveats

_REPORT_EVERY = 50
_UNVALIDATED = (
    "These figures are estimates by models, and none was compared with pathologists' scores."
)
_ALL_EPITHELIUM = (
    "This tissue model cannot tell tumour from benign epithelium. The columns that would be of "
    "tumour are of all epithelium, and are named so."
)


def measure(study: Study, request: MeasureRequest) -> Result[MeasureSummary]:
    """A row of figures for the study's area, or with `request.each` for each region of its ROI."""
    regions = regions_of(study, request.each)
    maker, table = _RowMaker(study, request.hotspot_mm2 or HPF_MM2), []
    for done, region in enumerate(regions, 1):
        study.job.check()
        table.append(maker.figures(region.area) if region.area else {})
        if done % _REPORT_EVERY == 0:
            study.job.emit(Progress("Measuring", done, len(regions)))
    if outside := [region.name for region in regions if region.area is None]:
        study.notes.add(f"Outside the measured area, and so without figures: {_listed(outside)}.")

    rows = list(map(_row, regions, table))
    model = study.tissue_model if maker.tissue else None
    summary = MeasureSummary(
        columns=list(next(filter(None, table), {})),
        regions=rows,
        tissue_model=model.name if model else "",
        tissue_model_version=model.version if model else "",
        nuclei_model=study.nuclei_source.name,
        notes=[*study.notes.texts(), _UNVALIDATED],
    )
    features = [
        feature_of(region, row.values, study.slide.fingerprint)
        for region, row in zip(regions, rows, strict=True)
    ]
    return Result(summary, features)


class _RowMaker:
    """Reads the study's nuclei and map once, and then gives the figures of any part of its area."""

    def __init__(self, study: Study, hotspot_mm2: float) -> None:
        self._study, self._nuclei = study, NucleiFigures(Census.of(study))
        self.tissue: TissueFigures | None = None
        if study.own_nuclei:
            _note_kinds(study, self._nuclei.census)
        if study.own_nuclei and study.stain is not Stain.HE and not study.scope.assume_he:
            cause = study.stain.warning or "No tissue was found."
            study.notes.add(f"{cause} No tissue was mapped, so only nuclei are counted.")
            return
        study.prepare()
        # Where the tumour's border lies within the area depends on what is beside the area.
        parts = Compartments(study.around(CONTEXT_UM).tissue_map)
        self.tissue = TissueFigures(parts, self._nuclei, hotspot_mm2)
        self._quality = quality_of(study)
        if parts.tumour_classes and not parts.knows_tumour:
            study.notes.add(_ALL_EPITHELIUM)
        for caveat in model_caveats(study.tissue_model.name, study.tissue_model.classes):
            study.notes.add(caveat)

    def figures(self, area: Area) -> Figures:
        """Every column, in order."""
        size, rows = self._study.slide.pixel_size, self._nuclei.census.rows_in(area)
        region_mm2 = area.outline_px.area * size.x_um * size.y_um / 1e6
        figures: Figures = {"region_mm2": region_mm2, "tissue_mm2": None} | self._nuclei.of(rows)
        if self.tissue:
            figures |= self.tissue.of(area, rows)
            figures |= self._of_quality(area, bool(figures["tissue_mm2"]))
        return figures

    def _of_quality(self, area: Area, has_tissue: bool) -> Figures:
        quality = self._quality
        # A fault that the whole area lacks is in none of its parts.
        if area is not self._study.area and (quality.unreliable or quality.inked):
            quality = quality_of(self._study, area)
        return {
            "blurred_share": quality.blurred if has_tissue else None,
            "faded_share": quality.faded if has_tissue else None,
            "unreliable_share": quality.unreliable if has_tissue else None,
            "inked_share": quality.inked if has_tissue or quality.inked else None,
        }


def _row(region: RegionToMeasure, figures: Figures) -> MeasuredRegion:
    return MeasuredRegion(
        region=region.name,
        region_id=region.drawn.id if region.drawn else "",
        region_class=region.drawn.class_name if region.drawn else "",
        values={name: float(f"{n:.9g}") for name, n in figures.items() if n is not None},
    )


def _note_kinds(study: Study, census: Census) -> None:
    """Say which of the user's classes went into the columns of the detector's three."""
    for kind, chosen in zip(CLASSES, kinds_of(census.names).T, strict=True):
        names = [f'"{name}"' for name, one in zip(census.names, chosen, strict=True) if one]
        if names and names != [f'"{kind}"']:
            study.notes.add(f"Counted as {kind.lower()} nuclei: {_listed(names)}.")


def _listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
