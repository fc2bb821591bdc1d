import json
from pathlib import Path

import pytest

from plugin_server.errors import StorageError
from plugin_server.qupath import project_images
from plugin_server.qupath.draft import Draft


@pytest.fixture
def project(write_qpproj):
    file = write_qpproj({"uri": "file:/a.svs"}, {"uri": "file:/b.svs"})
    for number in (1, 2, 7):  # 7 was removed from the project, and its data kept
        (file.parent / f"data/{number}").mkdir(parents=True)
        (file.parent / f"data/{number}/data.qpdata").write_text("before")
    return file


@pytest.fixture
def draft(project):
    """With entry 1 changed, and one added."""
    with Draft(project) as draft:
        draft.copy(project_images(project)[:1])
        document = json.loads(draft.file.read_text())
        document["lastID"] += 1
        document["images"].append({"entryID": document["lastID"]})
        draft.file.write_text(json.dumps(document))
        for number in (1, document["lastID"]):
            (draft.file.parent / f"data/{number}").mkdir(exist_ok=True)
            (draft.file.parent / f"data/{number}/data.qpdata").write_text("after")
        yield draft


def test_publishing_backs_up_just_what_it_replaces(project, draft, contents):
    before = contents(project.parent)
    backup = draft.publish()
    after = contents(project.parent)
    data = [after[f"data/{number}/data.qpdata"] for number in (1, 2, 7, 8)]
    assert data == [b"after", b"before", b"before", b"after"]
    *old, new = json.loads(after["project.qpproj"])["images"]
    assert old == json.loads(before["project.qpproj"])["images"] and new == {"entryID": 8}
    kept = {str(p.relative_to(backup)): p.read_bytes() for p in backup.rglob("*") if p.is_file()}
    assert kept == {name: before[name] for name in ("project.qpproj", "data/1/data.qpdata")}


def test_a_failure_midway_restores_the_project(project, draft, contents, monkeypatch):
    before, replace = contents(project.parent), Path.replace

    def failing(path, target):
        if target == project:
            raise OSError("No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(OSError, match="No space"):
        draft.publish()
    assert contents(project.parent) == before


def test_a_save_by_qupath_meanwhile_is_not_overwritten(project, draft, contents):
    (project.parent / "data/1/data.qpdata").write_text("saved by QuPath")
    before = contents(project.parent)
    with pytest.raises(StorageError, match="Another program changed"):
        draft.publish()
    assert contents(project.parent) == before
