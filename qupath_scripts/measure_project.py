"""Write figures onto each of your annotations in a QuPath project, or else onto each TMA core.

python measure_project.py project.qpproj --within Tumor
"""

from pathlib import Path
from typing import Any

from project_loop import Done, exit_with, project_parser, run_on_project

from plugin_server import Client
from plugin_server.qupath import ProjectImage


def measure(client: Client, slide: Path, _: ProjectImage, options: dict[str, Any]) -> Done:
    result = client.measure(slide, each=True, **options)
    said = " ".join([f"{len(result.summary.regions)} measured.", *result.summary.notes])
    return Done(result.features, said, ("measure", {}))


if __name__ == "__main__":
    parser = project_parser(__doc__)
    parser.set_defaults(within="")
    exit_with(lambda: run_on_project(parser.parse_args(), measure))
