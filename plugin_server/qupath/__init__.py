"""QuPath projects from Python. Listing needs nothing; reading and writing objects need QuPath."""

from plugin_server.qupath.entries import ProjectImage, project_images
from plugin_server.qupath.objects import export_annotations, read_objects, read_regions
from plugin_server.qupath.projects import Addition, ProjectReport, write_project

__all__ = [
    "Addition",
    "ProjectImage",
    "ProjectReport",
    "export_annotations",
    "project_images",
    "read_objects",
    "read_regions",
    "write_project",
]
