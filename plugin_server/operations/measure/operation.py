"""Measuring a slide, or each of its regions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pathrag.stain import Stain
from plugin_server.api.features import Feature
from plugin_server.api.measure import (
    ENDS,
    MeasuredRegion,
    MeasureRequest,
    MeasureSummary,
    amount_key,
)
from plugin_server.api.results import Result
from plugin_server.core.area import Area
from plugin_server.core.jobs import Progress
from plugin_server.core.lazy import cached_property
from plugin_server.core.notes import Code, Note
from plugin_server.errors import RequestError
from plugin_server.evaluate.amounts import Rule, rule_of
from plugin_server.evaluate.census import in_area
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figure, Figures
from plugin_server.evaluate.intervals import adds_up, amounts_of, has_interval, interval_of
from plugin_server.evaluate.notes import map_notes
from plugin_server.evaluate.source import source_of
from plugin_server.operations.drawn_figures import Shown, annotations_of, sources_of
from plugin_server.operations.measure.columns import (
    CELL_TYPES,
    FAULTS,
    Columns,
    count_columns,
    map_columns,
    read_columns,
)
from plugin_server.operations.measure.dictionary import entry_of, unit_of
from plugin_server.operations.measure.regions import RegionToMeasure, feature_of, regions_of
from plugin_server.query import describe
from plugin_server.query import nodes as q
from plugin_server.query.definitions import HPF_MM2, LYMPHOCYTES, TISSUE
from plugin_server.query.refusals import quoted
from plugin_server.query.tumour import NOT_STATED, source_notes
from plugin_server.study.quality import ImageQuality, quality_of
from plugin_server.study.study import Study

_REPORT_EVERY = 50
_LONGEST_LIST = 8
_WITHHELD = {
    Code.TOO_MUCH_UNKNOWN: "the tissue that is Unknown could overturn them",
    Code.TOO_MANY_UNKNOWN: "too many of their nuclei are Unknown",
    Code.TOO_FEW_NUCLEI: "they would rest on too few nuclei",
    Code.MISCOUNTED: "the model misses too much of what they measure, until it is taught more",
    Code.UNCOVERED: "they need the region in which the nuclei given were detected",
}
_DRAWN_FOR_A_ROW = q.Distance, q.Extent, q.Gap, q.StromaField, q.Dissection, q.Hotspot
_OTHER_RULES = {
    "region_mm2": Rule.AREA,
    "debris_nuclei": Rule.COUNT,
    "hotspot_mm2": Rule.GREATEST,
    **{f"{fault}_share": Rule.QUOTIENT for fault in FAULTS},
}


@dataclass
class _Row:
    values: dict[str, float | None] = field(default_factory=dict)
    amounts: dict[str, float] = field(default_factory=dict)

    def put(self, column: str, value: float | None, under: float | None = None) -> None:
        """A figure that is no query's. `under` is what it is a share of."""
        self.values[column] = value
        if value is not None:
            self.amounts[amount_key(column, "over")] = value * (1 if under is None else under)
        if value is not None and under:
            self.amounts[amount_key(column, "under")] = under


def measure(study: Study, request: MeasureRequest) -> Result[MeasureSummary]:
    """A row of figures for the study's area, or with `request.each` for each region of its ROI."""
    regions = regions_of(study, request.each)
    if request.with_slide:
        if not study.scope.roi_geojson:
            raise RequestError(
                "There are no regions to measure beside the slide.",
                remedy="Give them with {roi}, or leave out {with_slide}.",
            )
        study = study.within(Area.of(study.slide.box))
        regions.append(RegionToMeasure("slide", study.area))
    maker, table = _RowMaker(study, request), []
    for done, region in enumerate(regions, 1):
        study.job.check()
        table.append(maker.row(region) if region.area else _Row())
        if done % _REPORT_EVERY == 0:
            study.job.emit(Progress("Measuring", done, len(regions)))
    if outside := [region.name for region in regions if region.area is None]:
        text = f"Outside the measured area, and so without figures: {_listed(outside)}."
        study.notes.add(text, Code.OUTSIDE, rows=len(outside))
    notes = maker.notes()

    rows = [_row(*pair, request.amounts) for pair in zip(regions, table, strict=True)]
    card = study.tissue_card if maker.is_mapped else None
    columns = list(next((row.values for row in table if row.values), ()))
    summary = MeasureSummary(
        columns=columns,
        regions=rows[:-1] if request.with_slide else rows,
        slide=rows[-1] if request.with_slide else None,
        rules=maker.rules(columns) if request.amounts else {},
        units={name: unit_of(it) for name, (it, _) in maker.added.items()},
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
    return Result(summary, features + (maker.drawn() if request.draw else []))


class _RowMaker:
    """Selects nuclei and zones once, and then gives the figures of any part of the study's area."""

    def __init__(self, study: Study, request: MeasureRequest) -> None:
        self._study, known = study, study.vocabulary
        self._request = request
        self._drawn: dict[str, Feature] = {}
        self._hotspot = q.Hotspot(LYMPHOCYTES, request.hotspot_mm2 or HPF_MM2)
        self._readings = (
            read_columns(request.columns, known, request.each) if request.columns else {}
        )
        self._withheld: dict[Code, dict[str, list[str]]] = {}
        """By reason, the names of the rows in which each column was left empty."""
        self.is_mapped = not study.own_nuclei or study.stain is Stain.HE or study.scope.assume_he
        self.is_mapped |= bool(study.immunostain)
        self._columns: Columns = count_columns(known)
        if self.is_mapped:
            self._columns = {"tissue_mm2": q.Area(TISSUE)} | self._columns
            self._columns |= map_columns(known, self._hotspot)
        self._needs_tumour = bool({"tumor_cellularity", "tumor_h_score"} & self._columns.keys())
        self._nests: q.Nests = "tumour" if known.tumour_source else "epithelium"
        self._field = f"{'tumor' if known.tumour_source else 'epithelium'}_field_stroma_share"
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

    def row(self, region: RegionToMeasure) -> _Row:
        """Every column, in order."""
        assert region.area
        size, figures = self._study.slide.pixel_size, Figures(self._evaluator, region.area)
        row = _Row()
        row.put("region_mm2", region.area.outline_px.area * size.x_um * size.y_um / 1e6)
        row.put("tissue_mm2", None)
        for name, quantity in self._columns.items():
            if name == "hotspot_lymphocytes":
                row.put("hotspot_mm2", self._hotspot.mm2)
            self._add(row, figures, quantity, name, region)
            if name == "unknown_nuclei":
                row.put("debris_nuclei", self._debris_in(region.area))
        if "hotspot_lymphocytes" in self._columns:
            peak = figures.field(self._hotspot) if row.values["hotspot_lymphocytes"] else None
            row.values["hotspot_x_px"] = peak.x_um / size.x_um if peak else None
            row.values["hotspot_y_px"] = peak.y_um / size.y_um if peak else None
        if self.is_mapped:
            self._add_quality(row, region.area)
        for name, (quantity, evaluator) in self.added.items():
            self._add(row, Figures(evaluator, region.area), quantity, name, region)
        return row

    def drawn(self) -> list[Feature]:
        """The bulk, and the fields and lines of the rows that were made."""
        if "tumor_bulk_mm2" in self._columns:
            self._draw([q.Bulk(self._nests)], Figures(self._evaluator), {})
        return list(self._drawn.values())

    def rules(self, columns: list[str]) -> dict[str, str]:
        """How each of the columns that can be pooled follows from its amounts."""
        quantities = self._columns | {name: it for name, (it, _) in self.added.items()}
        rules = {name: it and rule_of(it) for name, it in quantities.items()} | _OTHER_RULES
        return {name: rule.value for name in columns if (rule := rules.get(name))}

    def notes(self) -> list[Note]:
        """What must be said of the rows that were made."""
        study, notes = self._study, [it for each in self._readings.values() for it in each.notes]
        has_types = study.vocabulary.has_own_cells and not study.vocabulary.has_only_grades
        for kind, role in CELL_TYPES.items() if has_types else ():
            names = study.vocabulary.cell_classes(q.Nuclei(role))
            if names and [name.casefold() for name in names] != [kind]:
                text = f"Counted as {kind} nuclei: {_listed(list(map(quoted, names)))}."
                notes.append(Note(text, Code.GIVEN_CLASSES, {"type": kind, "classes": list(names)}))
        if study.vocabulary.grades:
            text = (
                "Scores are over all cells, stromal and immune ones too. Those named tumor_ need "
                "regions of the class Tumor, or a model or nuclei with such a class."
            )
            notes.append(Note(text, Code.ALL_CELLS))
        if not self.is_mapped:
            cause = study.stain.warning or "No tissue was found."
            text = f"{cause} No tissue was mapped, so only nuclei are counted."
            notes.append(Note(text, Code.STAIN, {"stain": study.stain.value}))
        else:
            notes += map_notes(Figures(self._evaluator).unknown_share, study.tissue_card)
        if self._needs_tumour and self.tumour_source:
            is_blind = self._evaluator.vocabulary.is_blind_to_epithelium
            notes += source_notes(self.tumour_source, any_tissue=is_blind)
        elif self._needs_tumour and not study.immunostain:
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

    def _add(
        self,
        row: _Row,
        figures: Figures,
        quantity: q.Quantity | None,
        column: str,
        region: RegionToMeasure,
    ) -> None:
        """A quantity's figure, and its interval if it is a main one or the user's."""
        is_added = quantity and column in self.added
        with_interval = has_interval(quantity) if quantity and is_added else entry_of(column).main
        row.values |= dict.fromkeys([column, *(column + end for end in ENDS if with_interval)])
        if not quantity:
            return
        figure = figures.of(quantity)
        if is_added and adds_up(quantity) and figures.why_understated(quantity):
            figure = Figure(None, code=Code.MISCOUNTED)  # A cell cannot say "at least".
        row.values[column] = figure.value
        if figure.code:
            self._withheld.setdefault(figure.code, {}).setdefault(column, []).append(region.name)
        if with_interval and (interval := interval_of(figures, quantity, figure)):
            row.values |= zip((column + end for end in ENDS), interval, strict=True)
        if self._request.amounts and (
            amounts := amounts_of(figures, quantity, figure, with_unknown=with_interval)
        ):
            named = {name: it for name, it in vars(amounts).items() if it or name == "over"}
            row.amounts |= {amount_key(column, name): it for name, it in named.items()}
        if self._request.draw and figure.value is not None and (is_added or column == self._field):
            lines = [it for it in sources_of(quantity) if isinstance(it, _DRAWN_FOR_A_ROW)]
            self._draw(lines, figures, {"region": region.name, "column": column})

    def _draw(self, shown: Sequence[Shown], figures: Figures, metadata: dict[str, str]) -> None:
        for each in annotations_of(shown, figures):
            made = replace(each, metadata={"kind": "measured", **metadata})
            feature = made.feature(self._study.slide.fingerprint, "measure", each.name)
            self._drawn.setdefault(feature["id"], feature)

    def _debris_in(self, area: Area) -> int:
        study = self._study
        if study.own_nuclei:
            return 0
        return int(in_area(area, study.slide.pixel_size, study.debris_um).sum())

    def _add_quality(self, row: _Row, area: Area) -> None:
        quality, mm2 = self._quality, row.values["tissue_mm2"] or 0
        # A fault that the whole area lacks is in none of its parts.
        if area is not self._study.area and (quality.unreliable or quality.inked):
            quality = quality_of(self._study, area)
        for fault in FAULTS[:-1]:
            row.put(f"{fault}_share", getattr(quality, fault) if mm2 else None, mm2)
        not_glass_mm2 = mm2 / ((1 - quality.inked) or 1)
        row.put("inked_share", quality.inked if mm2 or quality.inked else None, not_glass_mm2)

    @cached_property
    def _quality(self) -> ImageQuality:
        return quality_of(self._study)


def _row(region: RegionToMeasure, row: _Row, with_amounts: bool) -> MeasuredRegion:
    return MeasuredRegion(
        region=region.name,
        region_id=region.drawn.id if region.drawn else "",
        region_class=region.drawn.class_name if region.drawn else "",
        values={name: float(f"{n:.9g}") for name, n in row.values.items() if n is not None},
        metadata=dict(region.drawn.metadata) if region.drawn else {},
        amounts={name: float(f"{n:.9g}") for name, n in row.amounts.items() if with_amounts},
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LONGEST_LIST} more" if names[_LONGEST_LIST:] else ""
    return ", ".join(names[:_LONGEST_LIST]) + more
