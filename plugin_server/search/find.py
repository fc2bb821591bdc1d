"""Answering a find request with the grounder that it calls for."""

from functools import partial

from pathrag.nuclei import Nuclei
from pknet.knowledge import read_expression
from plugin_server.grounding.choice import chosen_weights
from plugin_server.grounding.find import find_with_pknet
from plugin_server.index.store import nuclei_model
from plugin_server.jobs import Progress, Provisional
from plugin_server.requests import FindRequest
from plugin_server.results import FindSummary, Result
from plugin_server.search.bands import bands
from plugin_server.search.cells import ground
from plugin_server.search.graph import CellGraph
from plugin_server.search.hits import HitFeatures, find_result, summary_of
from plugin_server.search.promise import promising_first
from plugin_server.subject import Subject

_DARKNESS_NOTE = (
    "Dark and pale are relative to the other nuclei of that type around the searched area."
)


def find(subject: Subject, request: FindRequest) -> Result[FindSummary]:
    if card := chosen_weights(subject.settings, request, subject.job.trusted):
        return find_with_pknet(subject, request, card)
    return find_with_cells(subject, request)


def find_with_cells(subject: Subject, request: FindRequest) -> Result[FindSummary]:
    reading = read_expression(request.expression)
    summary = summary_of(reading, "cells", nuclei_model())
    job, area, slide = subject.job, subject.area, subject.slide

    def show_early(nuclei: Nuclei) -> None:
        if hits := ground(CellGraph(nuclei), reading.targets, area, slide.pixel_size):
            job.emit(Provisional(HitFeatures(hits, summary, slide.fingerprint)))

    if request.provisional:
        subject.complete(show_early, partial(promising_first, subject, reading.targets))
    hits = []
    for graph, band_um in bands(subject):
        job.emit(Progress("Searching"))
        hits += ground(graph, reading.targets, area, slide.pixel_size, band_um, job.check)
    notes = summary.notes + subject.notes
    if any(target.population.darkness for target in reading.targets):
        notes.append(_DARKNESS_NOTE)
    summary = summary.model_copy(update={"notes": notes})
    return find_result(hits, summary, slide.fingerprint, request.top)
