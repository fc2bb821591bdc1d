"""The grounder that measures: it reads the expression into a query, and evaluates that."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from pathrag.nuclei import Nuclei
from plugin_server.annotations.roi import has_tumour
from plugin_server.api.find import INCONCLUSIVE, FindRequest
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import Progress
from plugin_server.core.notes import Code, Note
from plugin_server.core.settings import Settings
from plugin_server.evaluate.evaluator import Evaluator
from plugin_server.evaluate.figures import Figures
from plugin_server.evaluate.miscounts import why_overstated
from plugin_server.evaluate.notes import (
    hidden_notes,
    map_notes,
    nuclei_notes,
    place_notes,
    undecided_notes,
    understated_notes,
)
from plugin_server.evaluate.source import reach_um, source_of
from plugin_server.evaluate.tumour import needs_votes
from plugin_server.evaluate.unknown_tissue import reads_map
from plugin_server.index.filling import FilledTile
from plugin_server.operations.find.cells.drawing import hits_of
from plugin_server.operations.find.cells.nucleus_boxes import nucleus_boxes
from plugin_server.operations.find.cells.tile_order import promising_first
from plugin_server.operations.find.figures import AREA, MATCHING
from plugin_server.operations.find.hits import Found, Hit, cells_of_tissue
from plugin_server.operations.reading import cards_for
from plugin_server.query import Vocabulary, read_expression
from plugin_server.query import nodes as q
from plugin_server.query.binding import bound
from plugin_server.query.printer import describe
from plugin_server.study.layers import OnTile
from plugin_server.study.study import Study
from plugin_server.study.suitability import check_scale


class CellsGrounder:
    """Finds nuclei by their type, looks and place, and tissue by its class on the map."""

    revision = 7

    def __init__(self, settings: Settings, request: FindRequest, trusted: bool) -> None:
        self._request = request
        self._tissue, cells = cards_for(settings, request.scope, request.nuclei, trusted)
        self._vocabulary = Vocabulary.of(
            self._tissue, cells, request.scope.assume_tumour, has_tumour(request.scope)
        )
        self.reading = read_expression(request.expression, self._vocabulary)
        assert isinstance(self.reading.measured, q.Find)
        self._query = self.reading.measured
        self._reads_map = reads_map(self._query, self._vocabulary)
        self._reads_nuclei = any(
            cells_of_tissue(it, self._vocabulary) for it in self._query.targets
        ) or any(
            isinstance(it, q.Nuclei) or getattr(it, "cells", None) for it in q.walk(self._query)
        )
        self._reads_nuclei |= needs_votes(self._query, self._vocabulary)
        nuclei, tissue = cells.version or cells.name, f"tissue-{self._tissue.version}"
        self.model = " + ".join([nuclei] * self._reads_nuclei + [tissue] * self._reads_map)

    def search(self, study: Study) -> Found:
        """The hits in the study's area, in QuPath's pixels."""
        bound(self._query, study.vocabulary)  # the tumour's regions may lie on another plane
        self._index(study)
        study.job.emit(Progress("Searching"))
        return self.search_with(Evaluator(source_of(study, self._query)))

    def search_with(self, evaluator: Evaluator) -> Found:
        """The hits in an evaluator's area."""
        query, figures = self._query, Figures(evaluator)
        hits = self._ranked(list(self._hits(evaluator)))
        notes = map_notes(figures.unknown_share, self._tissue) if self._reads_map else []
        notes += place_notes(query, figures) + understated_notes(query, figures)
        if not all(isinstance(it, q.StromaField | q.Dissection) for it in query.targets):
            notes += undecided_notes(query, figures) + nuclei_notes(query, figures)
        if not any(note.code in INCONCLUSIVE for note in notes):
            notes += hidden_notes(query.targets, figures, bool(hits))
        count = None
        if isinstance(target := query.targets[0], q.Nuclei | q.Structures | q.Hotspot):
            count = None if query.targets[1:] else figures.of(q.Count(target)).value
        held = round(sum(hit.measurements.get(MATCHING, 0) for hit in hits))
        if isinstance(target, q.Nuclei) and count and held < count and not query.top:
            text = (
                f"All the regions that were found, listed or not, hold {held:,} of the "
                f"{count:,} {describe(target)}. The rest lie scattered among other cells."
            )
            notes.append(Note(text, Code.SCATTERED, {"held": held, "count": int(count)}))
        found = Found.by_reading(hits, self.reading, notes)
        return replace(
            found, identity=self._identity(), count=None if count is None else int(count)
        )

    def search_early(self, study: Study, show: Callable[[Found], None]) -> None:
        """Index the area, and `show` what the nuclei alone suggest in each new tile."""
        targets = [cells_of_tissue(it, self._vocabulary) or it for it in self._query.targets]
        nuclei = [it for it in targets if isinstance(it, q.Nuclei)]
        nuclei = [it for it in nuclei if not reads_map(it, self._vocabulary)]

        def on_tile(filled: FilledTile) -> None:
            if isinstance(found := filled.values.get(study.nuclei_layer), Nuclei) and len(found):
                evaluator = Evaluator(source_of(study, (), found))
                hits = [hit for each in nuclei for hit in nucleus_boxes(evaluator, each)]
                show(replace(Found.by_reading(hits, self.reading), identity=self._identity()))

        if nuclei and not (self._request.nuclei or study.cell_model or study.immunostain):
            self._index(study, on_tile)

    def _hits(self, evaluator: Evaluator) -> Iterator[Hit]:
        query, outlined = self._query, self._request.shape == "outline"
        for target in query.targets:
            if why_overstated(target, evaluator.vocabulary):
                continue
            # What is ranked is ranked whole, and gets one box.
            ranked = query.top or query.order == "area" or getattr(target, "largest", None)
            fields = query.top or self._request.top or 1
            for hit in hits_of(evaluator, target, outlined or bool(ranked), fields):
                is_final = outlined or hit.keeps_shape or isinstance(hit.outline_px, BoxPx)
                yield hit if is_final else replace(hit, outline_px=hit.box)

    def _ranked(self, hits: list[Hit]) -> list[Hit]:
        """By area, a hit's score is its share of the largest one's."""
        if self._query.order == "area" and hits:
            most = max(hit.measurements[AREA] for hit in hits)
            hits = [replace(hit, score=hit.measurements[AREA] / most) for hit in hits]
        return sorted(hits, key=lambda hit: -hit.score)[: self._query.top]

    def _index(self, study: Study, on_tile: OnTile | None = None) -> None:
        """Fills every layer in one pass, over the area and all that bears on it."""
        wide = study.around(reach) if (reach := reach_um(self._query)) else study
        check_scale(study.slide, study.notes)
        layers = [*wide.nuclei_source.layers()] if self._reads_nuclei else []
        layers += wide.layers_of(study.tissue_model) if self._reads_map else []
        order = partial(promising_first, wide, self._query.targets) if on_tile else list
        wide.prepare(*dict.fromkeys(layers), on_tile=on_tile, order=order)

    def _identity(self) -> str:
        """Hits of one place by two tissue models are different objects."""
        query = " ".join(self._request.expression.casefold().split())
        named = self._request.scope.tissue_model and self._reads_map
        return f"{query}\n{self._tissue.name}" if named else query
