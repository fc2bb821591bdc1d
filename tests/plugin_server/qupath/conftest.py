import json

import pytest

from tests.qupath_scripts.support import qupath  # noqa: F401

OPENSLIDE = "qupath.lib.images.servers.openslide.OpenslideServerBuilder"


@pytest.fixture
def write_qpproj(tmp_path):
    """A project file alone. Each entry is given as the fields of its builder."""

    def write(*builders, saved_at=None):
        plain = {"builderType": "uri", "providerClassName": OPENSLIDE, "args": []}
        images = [
            {"entryID": number, "imageName": f"image {number}", "serverBuilder": plain | builder}
            for number, builder in enumerate(builders, 1)
        ]
        file = tmp_path / "study" / "project.qpproj"
        file.parent.mkdir(exist_ok=True)
        uri = saved_at or file.as_uri()
        file.write_text(json.dumps({"uri": uri, "lastID": len(images), "images": images}))
        return file

    return write


@pytest.fixture
def contents():
    """All of a project but our own folder."""

    def read(folder):
        files = (p for p in folder.rglob("*") if p.is_file() and ".slidequery" not in p.parts)
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}

    return read
