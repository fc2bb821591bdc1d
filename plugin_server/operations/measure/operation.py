"""Measuring a slide, or each of its regions."""

from collections.abc import Mapping

from pathrag.stain import Stain
from plugin_server.api.measure import MeasuredRegion, MeasureRequest, MeasureSummary
from plugin_server.api.results import Result
from plugin_server.core.area import Area
from plugin_server.core.jobs import Progress
from plugin_server.core.lazy import cached_property
from plugin_server.core.notes import Code, Note
from plugin_server.errors import RequestError
from plugin_server.evaluate.census import in_area
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.notes import map_notes
from plugin_server.evaluate.source import source_of
from plugin_server.operations.measure.columns import CELL_TYPES, Columns, count_columns, map_columns
from plugin_server.operations.measure.regions import RegionToMeasure, feature_of, regions_of
from plugin_server.query import Reading, Vocabulary, describe, read_question
from plugin_server.query import nodes as q
from plugin_server.query.definitions import HPF_MM2, LYMPHOCYTES, TISSUE
from plugin_server.query.refusals import quoted
from plugin_server.query.tumour import NOT_STATED, source_notes
from plugin_server.study.quality import ImageQuality, quality_of
from plugin_server.study.study import Study

Row = dict[str, float | None]
_REPORT_EVERY = 50
_LONGEST_LIST = 8
_FAULTS = "blurred", "faded", "unreliable", "inked"
_WITHHELD = {
    Code.TOO_MUCH_UNKNOWN: "the tissue that is Unknown could overturn them",
    Code.TOO_MANY_UNKNOWN: "too many of their nuclei are Unknown",
    Code.TOO_FEW_NUCLEI: "they would rest on too few nuclei",
}
_OTHER_COLUMNS = (
    *("tissue_mm2", "debris_nuclei", "hotspot_mm2", "hotspot_x_px", "hotspot_y_px"),
    *(f"{fault}_share" for fault in _FAULTS),
)


def measure(study: Study, request: MeasureRequest) -> Result[MeasureSummary]:
    """A row of figures for the study's area, or with `request.each` for each region of its ROI."""
    regions = regions_of(study, request.each)
    maker, table = _RowMaker(study, request), []
    for done, region in enumerate(regions, 1):
        study.job.check()
        table.append(maker.row(region) if region.area else {})
        if done % _REPORT_EVERY == 0:
            study.job.emit(Progress("Measuring", done, len(regions)))
    if outside := [region.name for region in regions if region.area is None]:
        text = f"Outside the measured area, and so without figures: {_listed(outside)}."
        study.notes.add(text, Code.OUTSIDE, rows=len(outside))
    notes = maker.notes()

    rows = list(map(_row, regions, table))
    card = study.tissue_card if maker.is_mapped else None
    summary = MeasureSummary(
        columns=list(next(filter(None, table), {})),
        regions=rows,
        tissue_model=card.name if card else "",
        tissue_model_version=card.version if card else "",
        nuclei_model=study.cell_card.version or study.cell_card.name,
        tumour_source=maker.tumour_source or "",
        coded_notes=[*study.notes, *notes],
        understood={name: describe(it) for name, (it, _) in maker.added.items()},
    )
    features = [
        feature_of(region, row.values, study.slide.fingerprint)
        for region, row in zip(regions, rows, strict=True)
    ]
    return Result(summary, features)


def read_columns(
    words: Mapping[str, str], vocabulary: Vocabulary, each: bool
) -> dict[str, Reading]:
    """The reading of each column that a user adds. Raises unless it is one figure.

    They are in the order of their names, since a map loses its own order on the way to a server.
    """
    readings = {name: read_question(text, vocabulary) for name, text in sorted(words.items())}
    usual = count_columns(vocabulary) | map_columns(vocabulary, q.Hotspot(LYMPHOCYTES, HPF_MM2))
    for name, reading in readings.items():
        query = reading.measured
        if not isinstance(query, q.Measure) or query.quantities[1:] or query.verdict:
            raise RequestError(
                f"The column {quoted(name)} does not ask for one figure. Write it like "
                '"number of lymphocytes near epithelium" or "area of necrosis".'
            )
        if name in usual or name.startswith("region") or name in _OTHER_COLUMNS:
            raise RequestError(f"There is a column {quoted(name)} already. Choose another name.")
        if each and any(
            isinstance(it, q.Half) or getattr(it, "largest", 0) for it in q.walk(query)
        ):
            raise RequestError(
                f"The column {quoted(name)} speaks of a half or the largest of the whole area.",
                remedy="Leave that out, or {each}.",
            )
    return readings


class _RowMaker:
    """Selects nuclei and zones once, and then gives the figures of any part of the study's area."""

    def __init__(self, study: Study, request: MeasureRequest) -> None:
        self._study, known = study, study.vocabulary
        self._hotspot = q.Hotspot(LYMPHOCYTES, request.hotspot_mm2 or HPF_MM2)
        self._readings = (
            read_columns(request.columns, known, request.each) if request.columns else {}
        )
        self._withheld: dict[Code, dict[str, list[str]]] = {}
        """By reason, the names of the rows in which each column was left empty."""
        self.is_mapped = not study.own_nuclei or study.stain is Stain.HE or study.scope.assume_he
        self._columns: Columns = count_columns(known)
        if self.is_mapped:
            self._columns = {"tissue_mm2": q.Area(TISSUE)} | self._columns
            self._columns |= map_columns(known, self._hotspot)
        self._needs_tumour = "tumor_cellularity" in self._columns
        added = (it.tumour_source for it in self._readings.values())
        self.tumour_source = (
            known.tumour_source if self._needs_tumour else next(filter(None, added), None)
        )
        self._evaluator = Evaluator(source_of(study, tuple(self._columns.values())))
        self.added = {
            name: (quantity, Evaluator(source_of(study, quantity)))
            for name, reading in self._readings.items()
            for quantity in getattr(reading.measured, "quantities", ())
        }

    def row(self, region: RegionToMeasure) -> Row:
        """Every column, in order."""
        assert region.area
        size, figures = self._study.slide.pixel_size, Figures(self._evaluator, region.area)
        row: Row = {"region_mm2": region.area.outline_px.area * size.x_um * size.y_um / 1e6}
        row["tissue_mm2"] = None
        for name, quantity in self._columns.items():
            if name == "hotspot_lymphocytes":
                row["hotspot_mm2"] = self._hotspot.mm2
            row[name] = self._value(figures, quantity, name, region) if quantity else None
            if name == "unknown_nuclei":
                row["debris_nuclei"] = self._debris_in(region.area)
        if self.is_mapped:
            field = figures.field(self._hotspot) if row["hotspot_lymphocytes"] else None
            row["hotspot_x_px"] = field.x_um / size.x_um if field else None
            row["hotspot_y_px"] = field.y_um / size.y_um if field else None
            row |= self._of_quality(region.area, bool(row["tissue_mm2"]))
        return row | {
            name: self._value(Figures(evaluator, region.area), quantity, name, region)
            for name, (quantity, evaluator) in self.added.items()
        }

    def notes(self) -> list[Note]:
        """What must be said of the rows that were made."""
        study, notes = self._study, [it for each in self._readings.values() for it in each.notes]
        for kind, role in CELL_TYPES.items() if study.vocabulary.has_own_cells else ():
            names = study.vocabulary.cell_classes(q.Nuclei(role))
            if names and [name.casefold() for name in names] != [kind]:
                text = f"Counted as {kind} nuclei: {_listed(list(map(quoted, names)))}."
                notes.append(Note(text, Code.GIVEN_CLASSES, {"type": kind, "classes": list(names)}))
        if not self.is_mapped:
            cause = study.stain.warning or "No tissue was found."
            text = f"{cause} No tissue was mapped, so only nuclei are counted."
            notes.append(Note(text, Code.STAIN, {"stain": study.stain.value}))
        else:
            notes += map_notes(Figures(self._evaluator).unknown_share, study.tissue_card)
        if self._needs_tumour and self.tumour_source:
            notes += source_notes(self.tumour_source)
        elif self._needs_tumour:
            text = (
                f"{NOT_STATED} So the tumour's columns are empty. They need a model that knows "
                "tumour, regions of the class Tumor, or your word that all epithelium is tumour."
            )
            notes.append(Note(text, Code.NO_TUMOUR))
        for code, columns in self._withheld.items():
            rows = list(dict.fromkeys(row for each in columns.values() for row in each))
            text = (
                f"These are left empty, since {_WITHHELD[code]}: {_listed(list(columns))} "
                f"(in {_listed(rows)})."
            )
            notes.append(Note(text, code, {"rows": len(rows), "columns": list(columns)}))
        return notes

    def _value(
        self, figures: Figures, quantity: q.Quantity, column: str, region: RegionToMeasure
    ) -> float | None:
        figure = figures.of(quantity)
        if figure.code:
            self._withheld.setdefault(figure.code, {}).setdefault(column, []).append(region.name)
        return figure.value

    def _debris_in(self, area: Area) -> int:
        study = self._study
        if study.own_nuclei:
            return 0
        return int(in_area(area, study.slide.pixel_size, study.debris_um).sum())

    def _of_quality(self, area: Area, has_tissue: bool) -> Row:
        quality = self._quality
        # A fault that the whole area lacks is in none of its parts.
        if area is not self._study.area and (quality.unreliable or quality.inked):
            quality = quality_of(self._study, area)
        row: Row = {f"{it}_share": getattr(quality, it) if has_tissue else None for it in _FAULTS}
        return row | ({"inked_share": quality.inked} if quality.inked else {})

    @cached_property
    def _quality(self) -> ImageQuality:
        return quality_of(self._study)


def _row(region: RegionToMeasure, figures: Row) -> MeasuredRegion:
    return MeasuredRegion(
        region=region.name,
        region_id=region.drawn.id if region.drawn else "",
        region_class=region.drawn.class_name if region.drawn else "",
        values={name: float(f"{n:.9g}") for name, n in figures.items() if n is not None},
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LONGEST_LIST} more" if names[_LONGEST_LIST:] else ""
    return ", ".join(names[:_LONGEST_LIST]) + more
