"""The most that a query could name, if the map's Unknown tissue were whatever suits it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary, proxy

import numpy as np

from pathrag.nuclei.table import Flag
from plugin_server.core.classes import Role
from plugin_server.evaluate.distances import Mask
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.masks import TissueZone
from plugin_server.evaluate.parts import Parts
from plugin_server.evaluate.source import Band
from plugin_server.evaluate.zones import rich_in
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.query import nodes as q
from plugin_server.query.definitions import TISSUE

_made: WeakKeyDictionary[Evaluator, Evaluator] = WeakKeyDictionary()


def widest_of(sure: Evaluator) -> Evaluator:
    """Takes Unknown tissue for each class that is sought, and for none that is shunned.

    The nuclei in it have their likeliest types. It can be used for as long as `sure` is held.
    """
    if sure not in _made:
        _made[sure] = _Widest(proxy(sure))
    return _made[sure]


class _Widest(Evaluator):
    def __init__(self, sure: Evaluator) -> None:
        source = replace(
            sure.source,
            read_map=lambda: sure.map,
            read_default_map=lambda: sure.default_map,
            read_bands=partial(_typed_bands, sure),
        )
        super().__init__(source)
        self._sure = sure

    def _zone(self, node: q.Zone) -> TissueZone:
        sure = self._sure
        match node:
            case q.Tissue():
                # A model of whole patches draws tumour in Unknown tissue too, as a coarse class.
                is_drawn = any(it.coarse for it in self.vocabulary.tissue)
                is_drawn &= self.vocabulary.role_of(node) is Role.TUMOUR
                unknown = sure.undecided(node) if is_drawn else sure.may_widen(node)
                return sure.zone(node) | unknown if unknown else sure.zone(node)
            case q.Margin():  # A wider bulk moves its border.
                return sure.zone(node) | super()._zone(node)
            case q.Not(inner):
                return ~sure.zone(inner)
            case q.Within(_, from_um, to_um) if from_um is not None:
                beyond = ~sure.zone(replace(node, from_um=None, to_um=from_um))
                return beyond if to_um is None else beyond & self.zone(replace(node, from_um=None))
            case q.Rich(of, share):
                zones = sure.zone(of), sure.zone(TISSUE)
                return self._masked(rich_in(self.map, *zones, share, surely=False))
            case q.StromaField() | q.Dissection():
                return sure.zone(node)
        return super()._zone(node)

    @property
    def _necrosis(self) -> TissueZone:
        """Or a bulk would spread through any Unknown tissue, beyond the user's tumour too."""
        return self._sure._necrosis

    def _placed(self, parts: Parts, zone: q.Zone) -> Mask:
        match zone:
            case q.Not(inner):
                return ~self._sure._placed(parts, inner)
            case q.Within(_, from_um, to_um) if from_um:
                near = self._sure._placed(parts, replace(zone, from_um=None, to_um=from_um))
                wider = replace(zone, from_um=None)
                return ~near if to_um is None else ~near & self._placed(parts, wider)
        return super()._placed(parts, zone)


def _typed_bands(sure: Evaluator, linked: bool) -> Iterator[tuple[NeighbourGraph, Band]]:
    for graph, band in sure.graphs(linked):
        if (flags := graph.nuclei.flags) is not None:
            flags = np.where(flags & np.uint8(Flag.UNKNOWN_TISSUE), np.uint8(0), flags)
        neighbours = graph.neighbours if linked else None
        yield NeighbourGraph(replace(graph.nuclei, flags=flags), neighbours), band
