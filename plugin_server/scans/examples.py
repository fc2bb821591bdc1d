"""Searches by example: regions drawn on one slide, sought over the whole cohort."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from plugin_server.api.scans import ScanRequest
from plugin_server.core.jobs import Job
from plugin_server.core.settings import Precision
from plugin_server.core.text import read_text
from plugin_server.errors import RequestError
from plugin_server.runs.records import Manifest, ScanQuery, SlideEntry, digest
from plugin_server.scans.inputs.pairing import DRAWINGS_ENDING, names_of
from plugin_server.scans.inputs.sources import Reach
from plugin_server.scans.slide_job import open_study

if TYPE_CHECKING:
    from plugin_server.engine import Engine


def example_queries(
    engine: "Engine",
    request: ScanRequest,
    slides: Sequence[SlideEntry],
    begun: Manifest,
    reach: Reach,
    job: Job,
    precision: Precision,
) -> Iterator[tuple[str, ScanQuery]]:
    """A query for each file of examples, after that file's name.

    The examples' slide is read once. A resumed run takes their looks from its manifest.
    """
    from plugin_server.operations.find.similarity.like import portable_examples

    known = {(query.id, query.examples_digest): query.examples for query in begun.queries}
    for file in map(reach.locate, request.like):
        text = read_text(file)
        query = ScanQuery(kind="find", text=f"Like {file.name}", examples_digest=digest(text))
        query.examples = known.get((query.id, query.examples_digest), "")
        if not query.examples:
            entry = _drawn_on(file, text, request, slides, reach)
            with ExitStack() as stack:
                study = open_study(engine, entry, request, "", job, stack, precision)
                query.examples = portable_examples(study, text)
        yield str(file), query


def _drawn_on(
    file: Path, text: str, request: ScanRequest, slides: Sequence[SlideEntry], reach: Reach
) -> SlideEntry:
    named = request.like_slide
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        named = named or str(json.loads(text)["slidequery"]["slide"])  # as our exports say
    if named:
        if listed := next((entry for entry in slides if entry.name == named), None):
            return listed
        path = str(reach.locate(named))
        other = SlideEntry(name=named, path=path, series=request.series)
        return next((entry for entry in slides if entry.path == path), other)
    stem = DRAWINGS_ENDING.sub("", file.name).casefold()
    namesakes = [entry for entry in slides if stem in names_of(entry)]
    if len(namesakes) != 1:
        raise RequestError(
            f"It is not known on which slide the examples in {file} were drawn.",
            remedy="Name it with {like_slide}, or name the file after that slide.",
        )
    return namesakes[0]
