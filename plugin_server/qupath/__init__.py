"""QuPath projects from Python. Listing needs nothing; reading and writing objects need QuPath."""

from plugin_server.qupath.entries import ProjectImage, project_images
from plugin_server.qupath.projects import Addition, ProjectReport, read_objects, write_project

__all__ = [
    "Addition",
    "ProjectImage",
    "ProjectReport",
    "project_images",
    "read_objects",
    "write_project",
]
