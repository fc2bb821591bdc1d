"""What a query is evaluated on: an area, with as much around it as the query reaches."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from plugin_server.core.area import Area, DrawnRegion
from plugin_server.core.geometry import PixelSize
from plugin_server.evaluate import traits
from plugin_server.evaluate.bulk import CONTEXT_UM
from plugin_server.evaluate.tumour import VOTE_RADIUS_UM, needs_votes
from plugin_server.index.cell_graph import Mask, NeighbourGraph
from plugin_server.query import nodes as q
from plugin_server.query.definitions import RICH_RADIUS_UM
from plugin_server.query.vocabulary import Vocabulary
from plugin_server.study.bands import bands
from plugin_server.study.own_nuclei import assumed_pixel_size
from plugin_server.study.quality import fault_masks
from plugin_server.study.study import Study
from plugin_server.study.tissue_map import TissueMap

Band = tuple[float, float]
"""The range of y, in µm, that a graph answers for. It sees a little more."""
EVERYWHERE: Band = -math.inf, math.inf
_STRUCTURE_REACH_UM = 500.0


@dataclass(frozen=True)
class Source:
    """Each part is read only when a query needs it. Positions are µm from QuPath's origin."""

    area: Area
    size: PixelSize
    vocabulary: Vocabulary
    read_map: Callable[[], TissueMap]
    read_bands: Callable[[bool], Iterable[tuple[NeighbourGraph, Band]]]
    """The nuclei in level bands. The argument says whether their neighbours will be read."""
    read_faults: Callable[[], dict[str, Mask]] = dict
    """On the map's grid, by the names of `Fault`."""
    check: Callable[[], None] = lambda: None
    tumour_regions: Area | None = None
    """What the user has classed as tumour."""
    read_default_map: Callable[[], TissueMap] | None = None
    """None if `read_map` gives the default model's."""
    lines: tuple[DrawnRegion, ...] = ()
    read_stained: Callable[[bool], NDArray[np.float32]] | None = None
    """The share of each cell of the map that DAB stains, or with True what may be a pigment."""


def source_of(study: Study, query: object, nuclei: Nuclei | None = None) -> Source:
    """For a node, or a tuple of them. `nuclei` are used in place of the study's, if given."""
    reach, counts_beyond = reach_um(query), any(map(_reads_other_nuclei, q.walk(query)))
    if needs_votes(query, study.vocabulary):
        reach, counts_beyond = reach + VOTE_RADIUS_UM, True
    wide = cache(lambda: study.around(reach) if reach else study)

    def read_map() -> TissueMap:
        study.prepare()  # for the notes on the area itself
        return wide().tissue_map

    def read_bands(linked: bool) -> Iterable[tuple[NeighbourGraph, Band]]:
        if nuclei is not None or study.own_nuclei:
            wide()  # raises if the query has a length, and the slide no pixel size
            return [(NeighbourGraph(study.given_nuclei if nuclei is None else nuclei), EVERYWHERE)]
        study.prepare_nuclei()
        return bands(wide() if counts_beyond else study, linked)

    size, faults = assumed_pixel_size(study.slide), lambda: fault_masks(wide())
    drawn = Area(study.tumour_px) if study.tumour_px else None
    source = Source(
        study.area, size, study.vocabulary, read_map, read_bands, faults, study.job.check, drawn
    )
    return replace(
        source,
        lines=study.lines,
        read_stained=lambda pigment: wide().stained_shares(pigment),
        read_default_map=lambda: wide().map_by(study.default_tissue_model),
    )


def reach_um(query: object) -> float:
    """How far beyond an area the slide must be known, for the query to be right within it."""
    if not isinstance(query, q.Node):
        return max(map(reach_um, query), default=0) if isinstance(query, tuple) else 0
    own = 0.0
    match query:
        case q.Bulk() | q.StromaField():
            own = CONTEXT_UM
        case q.Margin(inside_um, outside_um):
            own = CONTEXT_UM + max(inside_um - 500, outside_um - 500, 0)
        case q.Within(_, from_um, to_um):
            own = max(from_um or 0, to_um or 0)
        case q.Rich():
            own = RICH_RADIUS_UM
        case q.Structures():
            own = _STRUCTURE_REACH_UM
        case q.Distance(to=to) | q.Gap(to=to) if not isinstance(to, q.Line):
            own = q.FARTHEST_UM
        case q.Nuclei(where=(_, *_)):
            own = traits.REACH_UM
    return own + reach_um(tuple(vars(query).values()))


def _reads_other_nuclei(node: q.Node) -> bool:
    match node:
        case (
            q.Within(q.Nuclei())
            | q.Distance(to=q.Nuclei())
            | q.Gap(to=q.Nuclei())
            | q.Structures()
            | q.Nuclei(where=(_, *_))
        ):
            return True
    return False
