"""The rows of `scan --measure` pooled by columns such as the patient, by summing their amounts.

A count or an area is the sum, and an extreme such as a hotspot is that of any row. Both are empty
if a row's was withheld. A density, share, ratio or mean is the sum of the numerators over that of
the denominators: a core too small for a figure of its own still counts, and a row that is not
trusted does not. Medians and positions are left out. Rows of slides and of regions pool apart.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import product

import shapely
from shapely.geometry import shape

from plugin_server.api.measure import ENDS, LEVEL, MeasuredRegion, MeasureSummary, amount_key
from plugin_server.api.tables import TableRow, column_name
from plugin_server.errors import RequestError
from plugin_server.evaluate.amounts import Amounts, Rule
from plugin_server.evaluate.unknown_nuclei import FEWEST_TO_DIVIDE
from plugin_server.runs.export.measurements import measure_query, measurement_table
from plugin_server.runs.export.selection import RunPart
from plugin_server.runs.export.tables import ListColumns
from plugin_server.runs.export.writing import OutputTable
from plugin_server.runs.records import SlideEntry

_OWN: dict[str, type] = {"slides": int, "failed_slides": int, "rows": int, "notes": str}
_MOST_OVERLAP = 0.01
_LONGEST_LIST = 8
_Key = tuple[str, ...]


@dataclass
class _Pool:
    """The sums of one group's rows. Its size does not grow with their number."""

    slides: set[str] = field(default_factory=set)
    failed: int = 0
    rows: int = 0
    overlaps: bool = False
    sums: Counter[str] = field(default_factory=Counter)
    extremes: dict[str, float] = field(default_factory=dict)
    with_amounts: Counter[str] = field(default_factory=Counter)
    with_figure: Counter[str] = field(default_factory=Counter)

    def add(self, slide: str, region: MeasuredRegion, rules: dict[str, Rule]) -> None:
        self.slides.add(slide)
        self.rows += 1
        self.sums.update(region.amounts)
        self.with_figure.update(region.values.keys())
        for name, rule in rules.items():
            self.with_amounts[name] += amount_key(name, "over") in region.amounts
            if rule in (Rule.GREATEST, Rule.LEAST):
                choose = max if rule is Rule.GREATEST else min
                for each in {name, *(name + end for end in ENDS)} & region.values.keys():
                    value = region.values[each]
                    self.extremes[each] = choose(value, self.extremes.get(each, value))

    def row(self, rules: dict[str, Rule], columns: dict[str, type]) -> TableRow:
        row: TableRow = {"slides": len(self.slides), "failed_slides": self.failed}
        row["rows"] = self.rows
        if self.overlaps:
            return row | {"notes": "Its regions overlap, so their sums would count tissue twice."}
        figures, partial = dict[str, float](), []
        for name, rule in rules.items():
            figures |= self._figures(name, rule, name + ENDS[0] in columns)
            if name in figures and self.with_amounts[name] < self.rows:
                partial.append(name)
        row |= {name: columns[name](float(f"{it:.9g}")) for name, it in figures.items()}
        more = f" and {len(partial) - _LONGEST_LIST} more" if partial[_LONGEST_LIST:] else ""
        said = f"Without the rows that withheld them: {', '.join(partial[:_LONGEST_LIST])}{more}."
        return row | {"notes": said if partial else None}

    def _figures(self, name: str, rule: Rule, has_interval: bool) -> dict[str, float]:
        lacks_a_row = self.with_amounts[name] < self.rows
        if rule in (Rule.GREATEST, Rule.LEAST):
            own = () if lacks_a_row else (name, *(name + end for end in ENDS))
            return {each: self.extremes[each] for each in own if each in self.extremes}
        amounts = Amounts(*(self.sums[amount_key(name, it.name)] for it in fields(Amounts)))
        is_short = rule in (Rule.AREA, Rule.COUNT) and lacks_a_row
        is_enough = rule is Rule.PROPORTION and amounts.under >= FEWEST_TO_DIVIDE
        value = amounts.value(rule)
        if value is None or is_short or not (self.with_figure[name] or is_enough):
            return {}
        ends = zip(ENDS, amounts.interval(rule), strict=True) if has_interval else ()
        return {name: value} | {name + end: limit for end, limit in ends}


def check_pool(by: Sequence[str], slides: Sequence[SlideEntry], each: bool) -> None:
    """Raise unless each name is `slide`, a column of the list, or may be one of the regions."""
    listed = list(dict.fromkeys(["slide", *(name for entry in slides for name in entry.columns)]))
    for name in by:
        if name not in listed and not (each and name.startswith("region")):
            raise _no_column(name, listed + ["region_class", "region_case_id"] * each)
    stains: dict[object, str] = {}
    for entry in slides if by and "slide" not in by else ():
        pool = tuple(entry.columns.get(name) for name in by)
        if stains.setdefault(pool, entry.marker) != entry.marker:
            raise RequestError(
                f"{entry.name} would be pooled with a slide of another stain.",
                remedy="Add the list's column of markers to {pool}.",
                code="mixed_markers",
            )


def pooled_table(part: RunPart, by: Sequence[str]) -> OutputTable:
    """A row for each value of the columns `by`. A row that lacks a value is in no pool."""
    query, all_columns = measure_query(part), measurement_table(part).columns
    check_pool(by, part.manifest.slides, bool(part.manifest.setting("each")))
    keys = [*dict.fromkeys(by), *[LEVEL] * (LEVEL in all_columns and LEVEL not in by)]
    pools: dict[_Key, _Pool] = {}
    rules: dict[str, Rule] = {}
    failed: list[SlideEntry] = []
    measured: set[str] = set()
    for entry, outcome in part.folder.outcomes(part.manifest):
        if entry.replaced:  # another file has its place in the list
            continue
        if not outcome.is_done(query):
            failed.append(entry)
            continue
        result = outcome.queries[query.id]
        summary = MeasureSummary(**result.summary)
        if summary.columns and not summary.rules:
            raise RequestError(
                "This run was measured by an earlier slidequery, which kept no amounts to pool. "
                "Scan into a new folder."
            )
        rules |= {name: Rule(rule) for name, rule in summary.rules.items()}
        measured.update(summary.columns)
        members: dict[_Key, list[int]] = {}
        for number, (region, row) in enumerate(zip(summary.measured, summary.rows, strict=True)):
            cells = row | {"slide": entry.name} | entry.columns
            key = tuple(str(cells.get(name) or "").strip() for name in keys)
            if all(key) and region.values:
                pools.setdefault(key, _Pool()).add(entry.id, region, rules)
                members.setdefault(key, []).append(number)
        if shared := {key: numbers for key, numbers in members.items() if numbers[1:]}:
            features = part.folder.features(entry, query, result)
            for key, numbers in shared.items():
                outlines = [shape(features[number]["geometry"]) for number in numbers]
                total = shapely.area(outlines).sum()
                pools[key].overlaps |= (
                    shapely.union_all(outlines).area < (1 - _MOST_OVERLAP) * total
                )
    for entry in failed:
        for key in _keys_of_failed(entry, keys, list(pools)):
            pools.setdefault(key, _Pool()).failed += 1
    if measured and (
        missing := [it for it in by if it.startswith("region") and it not in all_columns]
    ):
        raise _no_column(missing[0], [it for it in all_columns if all_columns[it] is str])

    pooled = {name + end for name, end in product(rules, ("", *ENDS))} & measured
    figures = {name: kind for name, kind in all_columns.items() if name in pooled}
    return _table(part, keys, pools, rules, figures)


def _table(
    part: RunPart,
    keys: list[str],
    pools: dict[_Key, _Pool],
    rules: dict[str, Rule],
    figures: dict[str, type],
) -> OutputTable:
    """The list's other columns are kept where all of a pool's slides agree."""
    entries = {entry.id: entry for entry in part.manifest.slides}
    listed = ListColumns(part.manifest.slides, [], _OWN | figures)
    names = {name: listed.name_of(name) for name in keys}
    query = measure_query(part)

    def rows() -> Iterator[TableRow]:
        for key, pool in pools.items():
            cells = [listed.cells(entries[id], query).items() for id in pool.slides]
            agreed = dict(set(cells[0]).intersection(*cells[1:])) if cells else {}
            yield agreed | dict(zip(names.values(), key, strict=True)) | pool.row(rules, figures)

    counts = {name: kind for name, kind in _OWN.items() if kind is int}
    columns = dict.fromkeys(names.values(), str) | listed.columns | counts | figures
    return OutputTable(columns | {"notes": str}, rows())


def _keys_of_failed(entry: SlideEntry, keys: list[str], known: list[_Key]) -> list[_Key]:
    """The pools that the slide may have belonged to. What its regions were is not known."""
    cells = {"slide": entry.name} | entry.columns
    own = tuple(cells.get(name, "").strip() for name in keys)
    of_list = [at for at, name in enumerate(keys) if name in cells or not name.startswith("region")]
    if not all(own[at] for at in of_list):
        return []
    alike = [key for key in known if all(key[at] == own[at] for at in of_list)]
    return (alike or [own]) if of_list else alike


def _no_column(name: str, offered: Sequence[str]) -> RequestError:
    close = [it for it in offered if column_name(it) == column_name(name)]
    return RequestError(
        f'There is no column "{name}" to pool by.',
        remedy=f"Give {{pool}} one of: {', '.join(close or offered)}.",
    )
