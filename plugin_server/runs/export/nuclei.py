"""A slide's nuclei for analysis: as GeoParquet, and as AnnData with their neighbour graph.

In AnnData the figures are `X`, the classes are in `obs`, and `obsm["spatial"]` is in µm. Two nuclei
are neighbours if either is among the other's five nearest within 25 µm, and debris has none.
A compartment comes from the map's smoothed outlines, while `measure` counts on the map's cells,
so the two can differ for a nucleus at a border.
"""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import shape

from pathrag.graph import CellGraph
from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Flag
from pathrag.scene import Box
from plugin_server.annotations.detections import NucleusFeatures, flag_words
from plugin_server.api.features import Feature
from plugin_server.api.tables import GEOMETRY, TableRow, row_of
from plugin_server.core.outputs import output_file
from plugin_server.errors import RequestError, UnavailableError
from plugin_server.runs.export.writing import OutputTable

ENDINGS = (".parquet", ".geoparquet", ".h5ad")
FORMAT_VERSION = 1
NO_COMPARTMENT = "Glass"
"""Of a nucleus whose centre the tissue map takes for glass."""
NEIGHBOURS, REACH_UM = 5, 25
"""The graph of the Path-RAG paper, as in `slidequery graph`."""
_FIGURES = ("confidence", "class_probability", "nucleus_area_um2", "elongation", "haematoxylin_od")
_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("id", "class", "compartment"), str),
    **dict.fromkeys(("x_px", "y_px", "x_um", "y_um", *_FIGURES), float),
    "debris": bool,
    "flags": str,
    GEOMETRY: shapely.Geometry,
}


def check_name(path: Path) -> None:
    """Raise, before any work, unless the file's ending names a format that can be written."""
    if path.suffix.lower() not in ENDINGS:
        raise RequestError(
            f"{path} is not named as a table of nuclei. End it in .parquet or .h5ad."
        )
    if path.suffix.lower() == ".h5ad" and not find_spec("anndata"):
        raise UnavailableError("AnnData is not installed. Install it with: pip install anndata")


def write_nuclei(
    path: Path, detections: Sequence[Feature], tissue: Sequence[Feature], about: dict[str, Any]
) -> None:
    """Write `detections`, each with the class of the `tissue` outline that holds its centre.

    `about` says where they came from, in text and numbers.
    """
    about = {"format_version": FORMAT_VERSION, **about}
    rows: Iterator[TableRow] = iter(())
    more: dict[str, type] = {}
    if detections:
        assert isinstance(detections, NucleusFeatures)
        rows = _rows(detections, tissue)
        more = {} if detections.nuclei.dab is None else {"dab_od": float}
    if path.suffix.lower() == ".h5ad":
        _write_anndata(path, rows, about, list(more))
    else:
        OutputTable(_COLUMNS | more, rows).write_parquet(path, about)


def compartments_at(xy_px: NDArray[np.floating], tissue: Sequence[Feature]) -> NDArray[np.object_]:
    """For each point in QuPath's pixels, the class of the outline that it lies in."""
    names = np.full(len(xy_px), NO_COMPARTMENT, object)
    points = shapely.STRtree(shapely.points(xy_px))
    for feature in tissue:
        parts = shapely.get_parts(shape(feature["geometry"]))
        names[points.query(parts, "intersects")[1]] = row_of(feature)["class"]
    return names


def _rows(detections: NucleusFeatures, tissue: Sequence[Feature]) -> Iterator[TableRow]:
    nuclei: Nuclei = detections.nuclei
    xy_um = nuclei.xy_um.astype(float)
    xy_px = detections.pixel_size.points_px(xy_um)
    places = np.hstack([xy_px, xy_um]).round(2)
    compartments = compartments_at(places[:, :2], tissue)
    flags = np.zeros(len(nuclei), np.uint8) if nuclei.flags is None else nuclei.flags
    columns = detections, places, compartments, flags.tolist()
    for feature, place, compartment, flag in zip(*columns, strict=True):
        yield {
            **row_of(feature),
            **dict(zip(("x_px", "y_px", "x_um", "y_um"), place.tolist(), strict=True)),
            "compartment": compartment,
            "debris": flag == Flag.DEBRIS,
            "flags": flag_words(flag),
            GEOMETRY: shapely.Polygon(feature["geometry"]["coordinates"][0]),
        }


def _write_anndata(
    path: Path, rows: Iterator[TableRow], about: dict[str, Any], more: list[str]
) -> None:
    """The keys are those that Squidpy and Scanpy look for."""
    import anndata
    import h5py
    import pandas as pd  # type: ignore[import-untyped]
    from scipy.sparse import csr_matrix

    names = [name for name in _COLUMNS if name != GEOMETRY] + more
    table = pd.DataFrame(([row.get(name) for name in names] for row in rows), columns=names)
    table.index = pd.Index(table["id"].to_numpy(object), dtype=object)
    obs = pd.DataFrame(index=table.index)
    for name in ("class", "compartment", "flags"):
        kinds = pd.Index(sorted(set(table[name])), dtype=object)
        obs[name] = pd.Categorical(table[name].to_numpy(object), kinds)
    obs["debris"] = table["debris"].to_numpy(bool)
    xy_um = table[["x_um", "y_um"]].to_numpy(float)
    cells = np.flatnonzero(~obs["debris"].to_numpy())
    bare = np.empty((len(cells), 0))
    graph = CellGraph.build(
        xy_um[cells], bare, Box(0, 0, 1, 1), neighbours=NEIGHBOURS, reach=REACH_UM
    )
    sources, targets = cells[graph.edge_index]
    lengths_um = np.linalg.norm(xy_um[sources] - xy_um[targets], axis=1)
    distances = csr_matrix((lengths_um, (sources, targets)), shape=(len(xy_um),) * 2)
    distances = distances.maximum(distances.T)
    keys = {"connectivities_key": "spatial_connectivities", "distances_key": "spatial_distances"}
    data = anndata.AnnData(
        table[[*_FIGURES, *more]].to_numpy(np.float32),
        obs=obs,
        var=pd.DataFrame(index=pd.Index([*_FIGURES, *more], dtype=object)),
        obsm={"spatial": xy_um, "spatial_px": table[["x_px", "y_px"]].to_numpy(float)},
        obsp={"spatial_connectivities": distances.sign(), "spatial_distances": distances},
        uns={
            "spatial_neighbors": {
                **keys,
                "params": {"n_neighbors": NEIGHBOURS, "radius": REACH_UM},
            },
            "slidequery": about,
        },
    )
    with output_file(path) as file, h5py.File(file.name, "w") as group:
        anndata.io.write_elem(group, "/", data)
