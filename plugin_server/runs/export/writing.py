"""Writing rows as CSV or Parquet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import shapely

from plugin_server.api.tables import GEOMETRY, TableRow
from plugin_server.core.outputs import output_file

_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class OutputTable:
    """Columns by their Python types, and rows that are read once. A cell may be absent."""

    columns: Mapping[str, type]
    rows: Iterable[TableRow]

    def write_csv(self, path: Path) -> None:
        """UTF-8 with commas. A geometry is written as WKT."""
        with output_file(path) as file:
            text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
            writer = csv.writer(text)
            writer.writerow(map(spreadsheet_safe, self.columns))
            writer.writerows([_cell(row.get(name)) for name in self.columns] for row in self.rows)
            text.detach()

    def write_parquet(self, path: Path, about: Mapping[str, object] | None = None) -> None:
        """With a column of geometries, this is GeoParquet in a plane, not on the earth.

        `about` is kept as JSON under the key `slidequery` of the file's metadata.
        """
        import pyarrow as pa
        import pyarrow.parquet as pq

        types = {
            str: pa.string(),
            bool: pa.bool_(),
            int: pa.int64(),
            float: pa.float64(),
            shapely.Geometry: pa.binary(),
        }
        schema = pa.schema([(name, types[kind]) for name, kind in self.columns.items()])
        rows, has_geometry = iter(self.rows), self.columns.get(GEOMETRY) is shapely.Geometry
        metadata = {"slidequery": json.dumps(about)} if about else {}
        if has_geometry:
            column: dict[str, object] = {"encoding": "WKB", "geometry_types": [], "crs": None}
            geo = {"version": "1.0.0", "primary_column": GEOMETRY, "columns": {GEOMETRY: column}}
            metadata["geo"] = json.dumps(geo)
            rows = ({**row, GEOMETRY: shapely.to_wkb(row.get(GEOMETRY))} for row in rows)
        schema = schema.with_metadata(metadata)
        with output_file(path) as file, pq.ParquetWriter(file, schema) as writer:
            while batch := list(islice(rows, _ROWS_AT_ONCE)):
                writer.write_table(pa.Table.from_pylist(batch, schema))


def spreadsheet_safe(text: str) -> str:
    """Put ' before text that a spreadsheet would run as a formula. A number is left as it is."""
    text = text.replace("\0", "")
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, shapely.Geometry):
        return shapely.to_wkt(value, rounding_precision=2)
    return spreadsheet_safe(value) if isinstance(value, str) else value
