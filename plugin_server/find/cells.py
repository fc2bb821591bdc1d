"""The grounder that measures: it reads the expression, and looks for that in the index."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pathrag.tissue import SHIPPED_MODELS
from pknet.knowledge import CellType, ExpressionError, Link, Reading, Target, read_expression
from plugin_server.api.find import FindRequest
from plugin_server.core.jobs import Progress
from plugin_server.core.settings import Settings
from plugin_server.find import limits
from plugin_server.find.groups import ground
from plugin_server.find.hits import CELLULAR_CLASSES, Found, Hit
from plugin_server.find.left_out import Tally
from plugin_server.find.on_map import field_hits, nucleus_hits, tissue_hits
from plugin_server.find.space import SearchSpace, context_um
from plugin_server.find.tile_order import promising_first
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.index.filling import FilledTile
from plugin_server.models.nuclei import FIRST_MODEL, nuclei_model
from plugin_server.study.bands import bands
from plugin_server.study.layers import OnTile
from plugin_server.study.study import Study
from plugin_server.study.suitability import check_scale
from plugin_server.study.tissue_models import open_tissue_model


class CellsGrounder:
    """Finds nuclei by their type, looks and neighbours, and tissue by its class on the map."""

    revision = 2

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        self._request, self._outlines = request, request.shape == "outline"
        self._tissue_model = open_tissue_model(request.scope.tissue_model, settings, trusted)
        self._taught = self._tissue_model.name not in SHIPPED_MODELS
        reading = self._read()
        self._targets = [self._as_searched(target) for target in reading.targets]
        self._reading = replace(reading, targets=tuple(self._targets))
        populations = [each for target in self._targets for each in target.populations]
        self._reads_map = any(each.tissue for each in populations)
        self._reads_nuclei = any(
            target.cells or target.population.types for target in self._targets
        ) or not all(each.is_compartment for each in populations)
        if request.nuclei and self._reads_nuclei:
            limits.check_own_nuclei(self._targets, request.nuclei)
        nuclei = "given nuclei" if request.nuclei else nuclei_model(request.scope.nuclei_model)
        tissue = f"tissue-{self._tissue_model.version}"
        self.model = " + ".join([nuclei] * self._reads_nuclei + [tissue] * self._reads_map)

    def search(self, study: Study) -> Found:
        """The hits in the study's area, in QuPath's pixels."""
        wide = self._indexed(study)
        study.job.emit(Progress("Searching"))
        cells = wide.tissue_map if self._reads_map else wide.ground_map
        space = SearchSpace(study.area, cells, partial(bands, wide), study.job.check)
        found = self.search_space(space)
        if self._request.nuclei:  # The notes on them were made when the wider area was read.
            return replace(found, notes=[*found.notes, *wide.notes.texts()])
        return found

    def search_space(self, space: SearchSpace) -> Found:
        """The hits among nuclei and tissue that are already read."""
        tally = Tally()
        hits = list(self._hits(space, tally))
        notes = limits.notes(self._targets, space, self._tissue_model.name) + tally.notes()
        return replace(Found.by_reading(hits, self._reading, notes), identity=self._identity())

    def search_early(self, study: Study, show: Callable[[Found], None]) -> None:
        """Index the area, and `show` what the nuclei alone suggest in each new tile."""
        targets = list(filter(_shows_in_nuclei, self._targets))

        def on_tile(filled: FilledTile) -> None:
            if nuclei := filled.values.get(study.nuclei_layer):
                hits = ground(NeighbourGraph(nuclei), targets, study.area, study.slide.pixel_size)
                show(replace(Found.by_reading(hits, self._reading), identity=self._identity()))

        if targets and not self._request.nuclei:
            self._indexed(study, on_tile)

    def _hits(self, space: SearchSpace, tally: Tally) -> Iterator[Hit]:
        """Give each target to the search that suits it."""
        tissue, outlined, boxed = [], [], []
        for target in self._targets:
            if target.hottest_mm2:
                yield from field_hits(space, target, self._request.top or 1)
            elif target.population.is_compartment:
                tissue.append(target)
            elif self._outlines or target.states_size:
                outlined.append(target)
            else:
                boxed.append(target)
        yield from tissue_hits(space, tissue, self._outlines, tally, self._taught)
        yield from nucleus_hits(space, outlined, self._outlines, tally)
        size = space.cells.pixel_size
        for graph, band in space.graphs() if boxed else ():
            yield from ground(graph, boxed, space.area, size, band, space.check, space.match, tally)

    def _read(self) -> Reading:
        request, scope = self._request, self._request.scope
        own = request.nuclei.classes if request.nuclei else ()
        if scope.nuclei_model == FIRST_MODEL and not (scope.tissue_model or self._outlines):
            # The first model is named to get the results of 0.1, which read nuclei alone.
            with suppress(ExpressionError):
                return read_expression(request.expression, nuclei=own)
        return read_expression(request.expression, self._tissue_model.classes, own)

    def _as_searched(self, target: Target) -> Target:
        """Where a word names both cells and their tissue, settle which of the two is meant."""
        own = target.population
        if not (own.types and own.tissue <= CELLULAR_CLASSES):
            return target
        scattered = CellType.LYMPHOCYTE in own.types and not (self._outlines or self._taught)
        if self._request.nuclei or scattered:
            return replace(target, population=replace(own, tissue=frozenset()))
        return target

    def _indexed(self, study: Study, on_tile: OnTile | None = None) -> Study:
        """A study of the area and all that bears on it, with every layer filled in one pass."""
        margin_um = max(map(context_um, self._targets))
        wide = study.around(margin_um) if margin_um else study
        check_scale(study.slide, study.notes)
        layers = [*wide.nuclei_source.layers()] if self._reads_nuclei else []
        layers += self._tissue_model.layers(wide) if self._reads_map else []
        order = partial(promising_first, wide, self._targets) if on_tile else list
        wide.prepare(*dict.fromkeys(layers), on_tile=on_tile, order=order)
        if wide is not study:
            study.prepare()
        return wide

    def _identity(self) -> str:
        """Hits of one place by two tissue models are different objects."""
        query = " ".join(self._request.expression.casefold().split())
        named = self._request.scope.tissue_model and self._reads_map
        return f"{query}\n{self._tissue_model.name}" if named else query


def _shows_in_nuclei(target: Target) -> bool:
    """Whether the nuclei of one tile can give a rough answer, with no map."""
    exact = any(r.distance_um or r.share or r.link is Link.OUTSIDE for r in target.relations)
    of_tissue = any(each.tissue and not each.types for each in target.populations)
    return not (exact or of_tissue or target.hottest_mm2 or target.states_size)
