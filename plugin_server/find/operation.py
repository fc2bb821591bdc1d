"""Answering a find request with the grounder that it calls for."""

from functools import partial

from pathrag.nuclei import Nuclei
from pknet.knowledge import read_expression
from plugin_server.api.find import FindRequest, FindSummary
from plugin_server.api.results import Result
from plugin_server.core.jobs import Progress, Provisional
from plugin_server.find.cells import ground
from plugin_server.find.hits import HitFeatures, find_result, summary_of
from plugin_server.find.pknet.choice import chosen_weights
from plugin_server.find.pknet.grounder import find_with_pknet
from plugin_server.find.tile_order import promising_first
from plugin_server.index.cell_graph import CellGraph
from plugin_server.index.store import nuclei_model
from plugin_server.study.bands import bands
from plugin_server.study.study import Study

_DARKNESS_NOTE = (
    "Dark and pale are relative to the other nuclei of that type around the searched area."
)


def find(study: Study, request: FindRequest) -> Result[FindSummary]:
    if card := chosen_weights(study.settings, request, study.job.trusted):
        return find_with_pknet(study, request, card)
    return find_with_cells(study, request)


def find_with_cells(study: Study, request: FindRequest) -> Result[FindSummary]:
    reading = read_expression(request.expression)
    summary = summary_of(reading, "cells", nuclei_model())
    job, area, slide = study.job, study.area, study.slide

    def show_early(nuclei: Nuclei) -> None:
        if hits := ground(CellGraph(nuclei), reading.targets, area, slide.pixel_size):
            job.emit(Provisional(HitFeatures(hits, summary, slide.fingerprint)))

    if request.provisional:
        study.complete(show_early, partial(promising_first, study, reading.targets))
    hits = []
    for graph, band_um in bands(study):
        job.emit(Progress("Searching"))
        hits += ground(graph, reading.targets, area, slide.pixel_size, band_um, job.check)
    notes = summary.notes + study.notes
    if any(target.population.darkness for target in reading.targets):
        notes.append(_DARKNESS_NOTE)
    summary = summary.model_copy(update={"notes": notes})
    return find_result(hits, summary, slide.fingerprint, request.top)
