"""Checking a scan's request, before any slide is touched."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plugin_server.api.scans import ScanRequest
from plugin_server.core.jobs import Job
from plugin_server.errors import RequestError, SlideQueryError, library_errors
from plugin_server.runs.records import Manifest, Query
from plugin_server.scans import kinds
from plugin_server.scans.inputs import Reach, list_slides
from plugin_server.scans.queries import read_queries

if TYPE_CHECKING:
    from plugin_server.engine import Engine


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """N/N is 0/N, so that job arrays may count from 0 or from 1."""
        numbers = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text or "0/1")
        if not numbers or not int(numbers[2]) or int(numbers[1]) > int(numbers[2]):
            raise RequestError(f"The shard {text} is not I/N with I from 0 to N. Give, say, 3/10.")
        return cls(int(numbers[1]) % int(numbers[2]), int(numbers[2]))


@dataclass(frozen=True)
class Plan:
    request: ScanRequest
    wanted: Manifest
    """What this command asks for, whatever its run holds already."""
    shard: Shard
    reach: Reach
    notes: list[str]


def make_plan(engine: "Engine", request: ScanRequest, job: Job) -> Plan:
    shard, reach = Shard.parse(request.shard), Reach(None if job.trusted else engine.roots)
    if request.weights and job.trusted:  # a Ray worker has another working folder
        request = request.model_copy(update={"weights": str(reach.locate(request.weights))})
    placed = [("", Query(kind="find", text=text)) for text in request.find]
    placed += [("", Query(kind="ask", text=text)) for text in request.ask]
    placed += read_queries(reach.locate(request.queries)) if request.queries else []
    if not placed:
        raise RequestError("A scan needs a query. Give --find, --ask or --queries.")
    settings = kinds.settings_of(engine.settings, request, job)
    queries: dict[str, Query] = {}
    for place, query in placed:
        try:
            with library_errors():
                kinds.check(engine, query, request, job)
            if queries.setdefault(query.id, query).columns not in ({}, query.columns):
                raise RequestError("This query is listed twice, with other values. Keep one.")
        except SlideQueryError as error:
            where = place or f'"{query.text:.80}"'
            raise type(error)(f"{where}: {error}") from None
        queries[query.id].columns = query.columns
    notes: list[str] = []
    slides = list_slides(request.input, reach, job, notes)
    wanted = Manifest(settings=settings, queries=list(queries.values()), slides=slides)
    return Plan(request, wanted, shard, reach, notes)
