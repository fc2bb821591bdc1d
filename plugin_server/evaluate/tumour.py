"""Where a map's epithelium is tumour, if the user's regions or the classes of the nuclei say so."""

import numpy as np

from pathrag.quality.counts import MOST_UNKNOWN_NUCLEI
from plugin_server.core.area import Area
from plugin_server.core.classes import UNKNOWN, ClassCard, Role
from plugin_server.core.geometry import PixelSize
from plugin_server.core.raster import CellMap
from plugin_server.evaluate.census import Census, in_area
from plugin_server.evaluate.distances import WHOLE, Mask, Shares
from plugin_server.evaluate.masks import Grid, TissueZone, disc_sums
from plugin_server.query.definitions import TUMOUR
from plugin_server.query.tumour import tumour_needed
from plugin_server.query.vocabulary import TumourSource, Vocabulary

VOTE_RADIUS_UM = 30.0


def needs_votes(query: object, vocabulary: Vocabulary) -> bool:
    """Whether a query names the tumour's tissue, and only the nuclei say where that is."""
    return vocabulary.tumour_source is TumourSource.NUCLEI and TUMOUR in tumour_needed(query)


def drawn_zone(grid: Grid, regions: Area, size: PixelSize) -> TissueZone:
    """The cells that lie mostly in `regions`. A nucleus is placed by their exact outline."""

    def shares() -> Shares:
        window, cover = grid().cover(regions)
        inside = np.zeros(grid().labels.shape, np.uint8)
        inside[window] = (cover >= 0.5) * np.uint8(WHOLE)
        return inside

    return TissueZone(grid, shares, lambda xy_um: in_area(regions, size, xy_um))


def among_tumour_nuclei(cells: CellMap, census: Census, vocabulary: Vocabulary) -> Mask:
    """The cells near which tumour nuclei outnumber all others that may be epithelial."""
    by_class = [1 if it.role is Role.TUMOUR else -_votes(it) for it in vocabulary.cell_labels]
    return _in_majority(cells, census, by_class)


def among_unknown_nuclei(cells: CellMap, census: Census, vocabulary: Vocabulary) -> Mask:
    """The cells near which too many nuclei are Unknown, and those outnumber the epithelial."""
    labels, weight = vocabulary.cell_labels, round(1 / MOST_UNKNOWN_NUCLEI) - 1
    of_all = [weight if it.name == UNKNOWN else -1 for it in labels]
    of_voters = [1 if it.name == UNKNOWN else -_votes(it) for it in labels]
    return _in_majority(cells, census, of_all) & _in_majority(cells, census, of_voters)


def _votes(card: ClassCard) -> bool:
    return card.role not in (Role.STROMA, Role.IMMUNE) and card.name != UNKNOWN


def _in_majority(cells: CellMap, census: Census, by_class: list[int]) -> Mask:
    places = (census.xy_um - cells.origin_um) / cells.cell_um
    on_map = ((places >= 0) & (places < cells.labels.shape[::-1])).all(axis=1)
    votes = np.zeros(cells.labels.shape, np.int16)
    own = np.array(by_class, np.int16)[census.labels[on_map]]
    np.add.at(votes, cells.cells_of(census.xy_um[on_map]), own)
    return np.asarray(disc_sums(votes, VOTE_RADIUS_UM, cells.cell_um) > 0)
