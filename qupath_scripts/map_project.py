"""Outline the classes of tissue on every image of a QuPath project.

python map_project.py project.qpproj --tissue-model colon
"""

from pathlib import Path
from typing import Any

from project_loop import Done, exit_with, project_parser, run_on_project

from plugin_server import Client
from plugin_server.qupath import ProjectImage


def outline(client: Client, slide: Path, _: ProjectImage, options: dict[str, Any]) -> Done:
    result = client.tissue(slide, **options)
    areas = ", ".join(f"{name} {mm2:.3g} mm²" for name, mm2 in result.summary.areas_mm2.items())
    return Done(result.features, " ".join([f"{areas}.", *result.summary.notes]), ("tissue", {}))


if __name__ == "__main__":
    exit_with(lambda: run_on_project(project_parser(__doc__).parse_args(), outline))
