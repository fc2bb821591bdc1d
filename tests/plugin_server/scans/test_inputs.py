import json
import os
from pathlib import Path

import pydicom
import pytest

from plugin_server.core.jobs import Job
from plugin_server.errors import AccessError, NotFoundError, RequestError
from plugin_server.scans.inputs.sources import Reach, list_slides


@pytest.fixture
def tree(tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


def names(text, notes=None, roots=None):
    return [
        e.name for e in list_slides(str(text), Reach(roots), Job(), [] if notes is None else notes)
    ]


def write_dicom(path, series):
    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
    data.SOPInstanceUID, data.SeriesInstanceUID = "1.2.3", series
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)


def test_a_folder_gives_its_slides_in_natural_order(tree):
    folder = tree("s10.svs", "s2.SVS", "x/s.ndpi", "notes.txt", "._s2.SVS", ".old/a.svs", "f.png")
    assert names(folder) == ["f.png", "s2.SVS", "s10.svs", "x/s.ndpi"]


def test_the_parts_of_a_slide_are_not_slides(tree):
    folder = tree(
        *("a.mrxs", "a/Slidedat.ini", "a/Data0000.dat", "a/preview.jpg"),
        *("b.vms", "b.jpg", "b(1,0).jpg", "b_macro.jpg", "b2.jpg"),
        *("c.ome.zarr/0/0.tif", "project/project.qpproj", "project/data/1/thumbnail.jpg"),
        *("run/manifest.json", "run/.lock", "run/results/a/thumbnail.jpg"),
        f"cache/{'0' * 16}-{'f' * 16}.zarr/zarr.json",
    )
    notes = []
    assert names(folder, notes) == ["a.mrxs", "b2.jpg", "b.vms", "c.ome.zarr"]
    assert "3 files" in notes[0]
    assert names(folder / "a") == ["a.mrxs"]
    assert names(folder / "a*") == ["a.mrxs"]
    assert names(folder / "c.ome.zarr") == ["c.ome.zarr"]


def test_a_dicom_series_is_one_slide(tmp_path):
    for name, series in {"one/0.dcm": 1, "one/1.DCM": 1, "bare/I1": 2, "bare/I2": 2}.items():
        write_dicom(tmp_path / name, f"1.{series}")
    for name, series in {"two/a.dcm": 3, "two/b.dcm": 4, "two/c.dcm": 3}.items():
        write_dicom(tmp_path / name, f"1.{series}")
    assert names(tmp_path) == ["bare", "one", "two/a.dcm", "two/b.dcm"]
    assert names(tmp_path / "one") == names(tmp_path / "one" / "*.dcm") == ["one"]
    (tmp_path / "list.txt").write_text("one\nbare/\n")
    assert names(tmp_path / "list.txt") == ["one", "bare"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.svs", ["a.svs", "B.SVS"]),
        ("**/*.svs", ["a.svs", "B.SVS", "set [1]/d.svs", "x/y/c.svs"]),
        ("x*", ["x/e.ndpi", "x/y/c.svs"]),
        ("x/**", ["e.ndpi", "y/c.svs"]),
        ("set [1]/*.svs", ["d.svs"]),
        ("set [1]", ["d.svs"]),
    ],
)
def test_globs(tree, pattern, expected):
    folder = tree("a.svs", "B.SVS", "x/y/c.svs", "x/e.ndpi", "set [1]/d.svs")
    assert names(folder / pattern) == expected


def test_a_relative_glob(tree, monkeypatch):
    monkeypatch.chdir(tree("a.svs", "x/b.svs"))
    assert names("*.svs") == ["a.svs"]
    assert names("x/../x/*.svs") == ["b.svs"]


def test_links_are_followed_but_not_in_circles(tree):
    folder = tree("in/a.svs", "out/b.svs")
    (folder / "in" / "again").symlink_to(folder / "in")
    (folder / "in" / "more").symlink_to(folder / "out")
    assert names(folder / "in") == names(folder / "in/**/*.svs") == ["a.svs", "more/b.svs"]


def test_a_server_does_not_look_outside_its_roots(tree):
    folder = tree("in/a.svs", "out/secret.svs")
    (folder / "in" / "more").symlink_to(folder / "out")
    roots, notes = [folder / "in"], []
    assert names(".", notes, roots) == names("**/*.svs", [], roots) == ["a.svs"]
    assert "more" in notes[0]
    for outside in (
        "..",
        "more",
        "more/*.svs",
        "../out/*",
        "*/../../out/*",
        folder / "*" / "*.svs",
    ):
        with pytest.raises(AccessError):
            names(outside, [], roots)


def test_nothing_to_scan_is_an_error(tree):
    folder = tree("notes.doc")
    with pytest.raises(NotFoundError):
        names(folder / "absent")
    for text in (folder, folder / "*.svs"):
        with pytest.raises(RequestError, match="no slides"):
            names(text)


def test_a_name_that_is_not_utf8_is_kept_and_spelt_out(tree):
    name = os.fsdecode(b"caf\xe9.svs")
    (entry,) = list_slides(str(tree(name)), Reach(), Job(), [])
    assert entry.name == "caf\\udce9.svs"
    assert Path(json.loads(json.dumps(entry.model_dump()))["path"]).exists()


def test_a_project_as_qupath_wrote_it(shared):
    entries = list_slides(str(shared / "qupath/fixtures/project.qpproj"), Reach(), Job(), [])
    assert len({entry.name for entry in entries}) == len(entries)
    assert sum(entry.no_crop for entry in entries) == 1
    rotated, cropped = (entry.problem for entry in entries if entry.problem)
    assert "rotated view" in rotated
    assert "cropped view" in cropped
