"""A run's annotations in a QuPath project, new or existing."""

from collections.abc import Iterator
from pathlib import Path

from plugin_server.qupath import Addition, write_project
from plugin_server.runs.export.selection import RunPart


def write_qupath(part: RunPart, path: Path) -> list[str]:
    """Add the annotations, and any slides that the project lacks."""

    def additions() -> Iterator[Addition]:
        for slide in part.slides():
            slide.open().close()  # boxes must not land on a slide that has been replaced
            entry, features = slide.entry, [mark.feature for mark in slide.marks]
            yield Addition(entry.path, features, entry.no_crop, slide.mpp, series=entry.series)

    return str(write_project(path, additions())).splitlines()
