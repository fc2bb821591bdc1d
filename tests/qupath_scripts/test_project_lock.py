import pytest

from plugin_server.errors import RequestError
from plugin_server.qupath.locks import refuse_if_open

pytestmark = pytest.mark.slow


def test_python_sees_that_the_menu_has_a_project_open(groovy, tmp_path):
    project = tmp_path / "project.qpproj"
    hold = """
        def lock = System.properties.computeIfAbsent('lock') { new ProjectLock() }
        lock.hold(file ? java.nio.file.Path.of(file) : null)
        null
    """
    groovy(hold, file=project)
    with pytest.raises(RequestError, match="is open in QuPath"):
        refuse_if_open(project)
    groovy(hold, file="")
    refuse_if_open(project)
