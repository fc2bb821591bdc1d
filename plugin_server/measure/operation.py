"""Measuring a slide, or each of its regions."""

from pathrag.nuclei import CLASSES
from pathrag.stain import Stain
from plugin_server.api.measure import MeasuredRegion, MeasureRequest, MeasureSummary
from plugin_server.api.results import Result
from plugin_server.core.area import Area
from plugin_server.core.jobs import Progress
from plugin_server.measure.census import Census
from plugin_server.measure.figures import Figures, NucleiFigures, TissueFigures
from plugin_server.measure.regions import feature_of, regions_of
from plugin_server.study.hotspots import HPF_MM2
from plugin_server.study.own_nuclei import kinds_of
from plugin_server.study.quality import quality_of
from plugin_server.study.selection import CONTEXT_UM, Compartments
from plugin_server.study.study import Study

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
    size = study.slide.pixel_size
    mapped = not study.own_nuclei or study.stain is Stain.HE or study.scope.assume_he
    census = Census.of(study)
    nuclei, tissue = NucleiFigures(census), None
    if mapped:
        study.prepare()
        # Where the tumour's border lies within the area depends on what is beside the area.
        parts = Compartments(study.around(CONTEXT_UM).tissue_map)
        tissue = TissueFigures(parts, nuclei, request.hotspot_mm2 or HPF_MM2)
        if parts.tumour_classes and not parts.knows_tumour:
            study.notes.add(_ALL_EPITHELIUM)
    else:
        study.notes.add(f"{study.stain.warning} No tissue was mapped, so only nuclei are counted.")
    if census.given:
        _note_kinds(study, census)

    table: list[Figures] = []
    for done, region in enumerate(regions):
        study.job.check()
        if done % _REPORT_EVERY == _REPORT_EVERY - 1:
            study.job.emit(Progress("Measuring", done, len(regions)))
        if region.area is None:
            table.append({})
            continue
        rows = census.rows_in(region.area)
        figures: Figures = {
            "region_mm2": region.area.outline_px.area * size.x_um * size.y_um / 1e6,
            "tissue_mm2": None,
        }
        of_tissue = tissue.of(region.area, rows) if tissue else {}
        of_quality = _quality(study, region.area, figures | of_tissue) if mapped else {}
        table.append(figures | nuclei.of(rows) | of_tissue | of_quality)
    if outside := [region.name for region in regions if region.area is None]:
        study.notes.add(f"Outside the measured area, and so without figures: {_listed(outside)}.")

    measured = [
        MeasuredRegion(
            region=region.name,
            region_id=region.drawn.id if region.drawn else "",
            region_class=region.drawn.class_name if region.drawn else "",
            values={name: float(f"{n:.9g}") for name, n in figures.items() if n is not None},
        )
        for region, figures in zip(regions, table, strict=True)
    ]
    summary = MeasureSummary(
        columns=list(next(filter(None, table), {})),
        regions=measured,
        tissue_model=study.tissue_model.name if mapped else "",
        tissue_model_version=study.tissue_model.version if mapped else "",
        nuclei_model=study.nuclei_source.name,
        notes=[*study.notes.texts(), _UNVALIDATED],
    )
    fingerprint = study.slide.fingerprint
    features = [
        feature_of(region, row.values, fingerprint)
        for region, row in zip(regions, measured, strict=True)
    ]
    return Result(summary, features)


def _quality(study: Study, area: Area, figures: Figures) -> Figures:
    quality, tissue = quality_of(study, area), figures["tissue_mm2"]
    of_tissue = {
        "blurred": quality.blurred,
        "faded": quality.faded,
        "unreliable": quality.unreliable,
    }
    shares: Figures = {
        f"{name}_share": share if tissue else None for name, share in of_tissue.items()
    }
    return shares | {"inked_share": quality.inked if tissue or quality.inked else None}


def _note_kinds(study: Study, census: Census) -> None:
    """Say which of the user's classes went into the columns of the detector's three."""
    for kind, chosen in zip(CLASSES, kinds_of(census.names).T, strict=True):
        names = [f'"{name}"' for name, one in zip(census.names, chosen, strict=True) if one]
        if names and names != [f'"{kind}"']:
            study.notes.add(f"Counted as {kind.lower()} nuclei: {_listed(names)}.")


def _listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
