"""The grounder that measures: it reads the expression, and looks for that in the index."""

from collections.abc import Callable
from functools import partial

from pknet.knowledge import read_expression
from plugin_server.api.find import FindRequest
from plugin_server.core.jobs import Progress
from plugin_server.core.settings import Settings
from plugin_server.find.groups import ground
from plugin_server.find.hits import Found
from plugin_server.find.tile_order import promising_first
from plugin_server.index.cell_graph import CellGraph
from plugin_server.index.filling import FilledTile
from plugin_server.models.nuclei import nuclei_model
from plugin_server.study.bands import bands
from plugin_server.study.study import Study

_DARKNESS_NOTE = (
    "Dark and pale are relative to the other nuclei of that type around the searched area."
)


class CellsGrounder:
    revision = 2

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        self._reading = read_expression(request.expression)
        self.model = nuclei_model(request.scope.nuclei_model)

    def search_early(self, study: Study, show: Callable[[Found], None]) -> None:
        """Index the area, and `show` what each new tile holds."""
        targets, size = self._reading.targets, study.slide.pixel_size

        def on_tile(filled: FilledTile) -> None:
            if nuclei := filled.values.get(study.nuclei_layer):
                hits = ground(CellGraph(nuclei), targets, study.area, size)
                show(Found.by_reading(hits, self._reading))

        study.prepare_nuclei(on_tile, partial(promising_first, study, targets))

    def search(self, study: Study) -> Found:
        targets, size, job = self._reading.targets, study.slide.pixel_size, study.job
        hits = []
        for graph, band_um in bands(study):
            job.emit(Progress("Searching"))
            hits += ground(graph, targets, study.area, size, band_um, job.check)
        dark = any(target.population.darkness for target in targets)
        return Found.by_reading(hits, self._reading, [_DARKNESS_NOTE] if dark else [])
