from pathlib import Path

import numpy as np
import pytest
import tifffile

from plugin_server.errors import NotFoundError, RequestError
from plugin_server.qupath import project_images
from plugin_server.qupath.projects import entry_of_slide

BIO_FORMATS = "qupath.lib.images.servers.bioformats.BioFormatsServerBuilder"


def test_a_project_written_by_qupath(shared):
    plain, odd, odd_again, uncropped, rotated, cropped = project_images(shared / "qupath/fixtures")
    assert (plain.path, plain.mpp) == (Path("/data/slides/cmu_small_region.svs"), 0.499)
    assert plain.metadata == {"case": "Fall Ü-1"} and not plain.problem and not plain.no_crop
    assert odd.path == odd_again.path == Path("/data/slides/case 1/Größe #2 50%+a.svs")
    assert uncropped.no_crop and not uncropped.problem
    assert "rotated view" in rotated.problem and "cropped view" in cropped.problem


def test_slides_that_moved_with_the_project_are_found(write_qpproj, tmp_path):
    (tmp_path / "a b.svs").touch()
    builders = {"uri": "file:/D:/old/a%20b.svs"}, {"uri": "file:/D:/old/gone.svs"}
    moved, gone = project_images(write_qpproj(*builders, saved_at="file:/D:/old/x/project.qpproj"))
    assert (moved.path, gone.path) == (tmp_path / "a b.svs", Path("D:/old/gone.svs"))


@pytest.mark.parametrize(
    ("series", "width", "problem"),
    [("0", 2220, None), ("0", 2000, "frame may differ"), ("2", 2220, "series 2")],
)
def test_bio_formats_counts_only_in_our_frame(write_qpproj, demo_slide, series, width, problem):
    builder = {"providerClassName": BIO_FORMATS, "args": ["--series", series]}
    builder |= {"uri": demo_slide.as_uri(), "metadata": {"width": width, "height": 2967}}
    [image] = project_images(write_qpproj(builder))
    assert problem in image.problem if problem else image.problem is None


def test_one_odd_entry_does_not_hide_the_others(write_qpproj):
    builders = {"uri": "https://omero.example.org/1"}, {"uri": 3}, {"uri": "file:/a.svs"}
    remote, broken, plain = project_images(write_qpproj(*builders))
    assert "not a file" in remote.problem and "names no image" in broken.problem
    assert plain.problem is None


@pytest.mark.parametrize("text", ["", "[]", '{"images": [{}]}', '{"images": 1}'])
def test_a_damaged_project_names_its_backup(tmp_path, text):
    (tmp_path / "project.qpproj").write_text(text)
    with pytest.raises(RequestError, match=r"project\.qpproj\.backup"):
        project_images(tmp_path)


def test_a_missing_project(tmp_path):
    with pytest.raises(NotFoundError):
        project_images(tmp_path)


def test_a_command_must_be_in_the_frame_of_its_entry(write_qpproj, shared, demo_slide):
    bounds = (shared / "data/slides/bounds.scn").resolve()
    uncropped = [{"uri": path.as_uri(), "args": ["--no-crop"]} for path in (bounds, demo_slide)]
    project = write_qpproj(*uncropped)
    assert entry_of_slide(project, bounds, no_crop=True).id == "1"
    assert entry_of_slide(project, demo_slide, no_crop=False).id == "2"  # it has no bounds
    with pytest.raises(RequestError, match=r"Add .*--no-crop"):
        entry_of_slide(project, bounds, no_crop=False)


def test_a_misspelt_name_makes_no_second_project(write_qpproj, demo_slide):
    with pytest.raises(RequestError, match="holds another project"):
        entry_of_slide(write_qpproj().with_name("projcet.qpproj"), demo_slide, no_crop=False)


def test_an_entry_of_another_series_is_told_from_the_first(write_qpproj, tmp_path):
    path, sizes = tmp_path / "scenes.ome.tif", [(512, 256), (768, 512)]
    with tifffile.TiffWriter(path, ome=True) as file:
        for width, height in sizes:
            file.write(np.full((height, width, 3), 200, np.uint8), tile=(256, 256))
    builders = [
        {"providerClassName": BIO_FORMATS, "args": ["--series", str(series)], "uri": path.as_uri()}
        | {"metadata": {"width": width, "height": height}}
        for series, (width, height) in enumerate(sizes)
    ]
    project = write_qpproj(*builders)
    assert [(i.series, i.problem) for i in project_images(project)] == [(0, None), (1, None)]
    assert [entry_of_slide(project, path, False, series).id for series in (None, 1)] == ["1", "2"]
