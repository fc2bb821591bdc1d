"""Which picture of a file is read, and what happens when the file changes meanwhile."""

import errno
import os
import shutil

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, ImageFilter

from plugin_server import errors
from plugin_server.slides.fingerprint import fingerprint
from plugin_server.slides.opening import open_slide
from plugin_server.slides.openslide_source import OpenSlideSource
from plugin_server.workers.process import WorkerProcess

LABEL = np.full((160, 480, 3), (0, 200, 0), np.uint8)
TILED = {"tile": (64, 64), "photometric": "rgb"}
PLAIN = {**TILED, "metadata": None}
PER_CM = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
SIZED = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
APERIO = "Aperio Image Library v12\n"


@pytest.fixture
def scan(tissue):
    return tissue[:256, :256]


def write(path, *pages):
    with tifffile.TiffWriter(path, ome=".ome." in path.name) as tiff:
        for pixels, options in pages:
            tiff.write(pixels, **options)
    return path


def ome(**metadata):
    return {**TILED, "metadata": metadata}


@pytest.mark.parametrize(
    ("name", "label", "slide"),
    [
        ("a.ome.tif", ome(Name="macro image"), ome(Name="20x")),
        ("a.ome.tif", ome(Name="a.vsi - label", **SIZED), ome(Name="a.vsi - 20x", **SIZED)),
        ("a.ome.tif", ome(Name="Label of case 7", **SIZED), ome(Name="macrophages", **SIZED)),
        ("a.ome.tif", ome(), ome(Name="double label study", **SIZED)),
        ("a.ome.tif", ome(PhysicalSizeX=18), ome(**SIZED)),
        ("a.tif", PLAIN, PLAIN | PER_CM),
        ("a.tif", PLAIN | {"description": "Label_Image"}, PLAIN),
        ("a.tif", PLAIN | {"extratags": [(285, "s", 0, "Thumbnail")]}, PLAIN),
        ("a.tif", PLAIN | {"description": "<Scan><ImageType>Overview</ImageType></Scan>"}, PLAIN),
        ("a.tif", {"metadata": None}, PLAIN | {"description": "x"}),
    ],
)
def test_a_photograph_before_the_scan_is_passed_over(name, label, slide, client, scan, tmp_path):
    small = LABEL if "tile" in label else LABEL[:, :200]
    path = write(tmp_path / name, (small, label), (scan, slide))

    assert np.array_equal(client.preview(path, side=256), scan)
    assert client.describe(path).fingerprint != fingerprint(path)  # which indexed the photograph
    with pytest.raises(errors.RequestError, match=r"never read\. Its tissue is in series 1\."):
        client.preview(path, series=0)


@pytest.mark.parametrize(
    ("shape", "description"), [((40, 120), ""), ((64, 64), APERIO + "label 64x64")]
)
def test_a_photograph_is_no_zoom_level(shape, description, client, scan, tmp_path):
    label = PLAIN | {"subfiletype": 1, "description": description}
    path = write(tmp_path / "a.tif", (scan, PLAIN), (LABEL[: shape[0], : shape[1]], label))

    assert np.asarray(client.preview(path, side=32))[..., 0].min() > 0


@pytest.mark.parametrize(
    ("name", "save", "named"),
    [
        ("a.vsi", lambda path: tifffile.imwrite(path, LABEL), "Olympus VSI"),
        ("a.mrxs", lambda path: Image.fromarray(LABEL).save(path, "JPEG"), "Slidedat.ini"),
        ("a_macro.jpg", lambda path: Image.fromarray(LABEL).save(path), "never read"),
        ("a.ome.tif", lambda path: write(path, (LABEL, ome(Name="label"))), "never read"),
        (
            "a.svs",
            lambda path: write(path, (LABEL, PLAIN | {"description": APERIO + "macro 480x160"})),
            "never read",
        ),
    ],
)
def test_a_file_that_shows_only_a_label_sends_nothing(name, save, named, client, tmp_path):
    from tests.plugin_server.models.fake_endpoint import FakeEndpoint

    save(tmp_path / name)
    server = FakeEndpoint()
    try:
        with pytest.raises(errors.UnreadableSlideError, match=named):
            client.ask(tmp_path / name, "Describe this slide.", mpp=0.5, vlm=server.url)
    finally:
        server.close()
    assert server.requests == []


def test_the_label_of_a_converted_zarr_is_passed_over(client, scan, tmp_path):
    root = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    image = {"axes": [{"name": name} for name in "yxc"], "datasets": [{"path": "0"}]}
    for number, pixels in enumerate((LABEL, scan)):
        group = root.create_group(str(number), attributes={"multiscales": [image]})
        group.create_array("0", data=pixels)
    (tmp_path / "a.zarr/OME").mkdir()
    xml = '<OME><Image Name="label image"/><Image Name="a"/></OME>'
    (tmp_path / "a.zarr/OME/METADATA.ome.xml").write_text(xml)

    assert np.array_equal(client.preview(tmp_path / "a.zarr", side=256), scan)


def test_scenes_and_planes_are_chosen_by_series_and_noted(remote, scan, tmp_path):
    shown = {None: scan, 0: scan, 1: scan[::-1], 3: scan[:, ::-1]}
    stack = np.stack([shown[1], shown[3]]), ome(axes="ZYXS", **SIZED)
    path = write(tmp_path / "a.ome.tif", (scan, ome(**SIZED)), stack, (LABEL, ome(Name="macro")))

    for series, pixels in shown.items():
        assert np.array_equal(remote.preview(path, side=256, series=series), pixels)
    names = [remote.describe(path, series=series).fingerprint for series in shown]
    assert names[0] == names[1] == fingerprint(path)
    assert len(set(names)) == 3
    assert remote.index(path).notes[0] == (
        "Only image 1 of 2 in the file was read (series 0). For the rest, choose series 1, 3."
    )
    assert "image 2 of 2, plane 2 of 2" in remote.index(path, series=3).notes[0]
    with pytest.raises(errors.RequestError, match="no series 4"):
        remote.describe(path, series=4)


def test_a_file_of_one_image_has_no_other_series(client, demo_slide):
    with open_slide(demo_slide, series=0) as slide:
        assert (slide.notes, slide.fingerprint) == ([], fingerprint(demo_slide))
    with pytest.raises(errors.RequestError, match="series 7"):
        client.describe(demo_slide, series=7)


@pytest.mark.parametrize("replace", [shutil.copy2, os.replace, lambda _, old: old.unlink()])
def test_a_slide_notices_that_its_file_was_replaced(replace, scan, write_slide):
    path, other = (write_slide(pixels, compression=None) for pixels in (scan, scan[::-1]))
    os.utime(other, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))

    with open_slide(path) as slide:
        slide.check_unchanged()
        replace(other, path)
        with pytest.raises(errors.UnreadableSlideError, match="while it was being read"):
            slide.check_unchanged()


def test_a_failing_drive_is_not_taken_for_damage(scan, write_slide, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with open_slide(write_slide(scan)) as slide:
        monkeypatch.setattr(OpenSlideSource, "read", fail)
        with pytest.raises(errors.UnreadableSlideError, match="Check its drive"):
            slide.read_within(slide.box, 256)
        assert not slide.damaged


@pytest.mark.parametrize("kills", [1, 2])
def test_a_killed_reader_is_replaced_and_the_file_not_blamed(
    kills, client, scan, write_slide, monkeypatch
):
    path, send, left = write_slide(scan), WorkerProcess.send, [None] * kills

    def kill_first(process, task):
        if left:
            left.pop()
            process._process.kill()
        else:
            send(process, task)

    monkeypatch.setattr(WorkerProcess, "send", kill_first)
    if kills == 1:
        assert np.array_equal(client.preview(path, side=256), scan)
    else:
        with pytest.raises(errors.ReaderCrashError, match="killed twice from outside"):
            client.describe(path)


def test_a_zero_byte_in_a_uri_is_the_clients_mistake(post, http_server):
    status, (reply,) = post(http_server, "DescribeSlide", {"slide": "file:///a%00.svs"})

    assert (status, reply["code"]) == (400, "invalid_argument")
    assert "zero byte" in reply["message"]


@pytest.mark.parametrize("name", ["a.ome.tif", "scenes.ome.tif", "a.tif"])
def test_a_focal_stack_is_read_at_its_sharpest_plane(name, remote, scan, tmp_path):
    soft = [np.asarray(Image.fromarray(scan).filter(ImageFilter.GaussianBlur(r))) for r in (3, 1)]
    stack = np.stack([soft[0], soft[1], scan, soft[1]]), ome(axes="ZYXS", **SIZED) | PER_CM
    several = name.startswith("scenes")
    path = write(tmp_path / name, *[(soft[0], ome(**SIZED))] * several, stack)
    series = 1 if several else None

    def box(z, right):
        corners = [[0, 0], [right, 0], [right, 100], [0, 100], [0, 0]]
        return {"type": "Polygon", "coordinates": [corners], "plane": {"z": z}}

    def width_read(*boxes):
        return remote.preview(path, roi=boxes, series=series, side=100).width

    assert np.array_equal(remote.preview(path, side=256, series=series), scan)
    assert remote.describe(path, series=series).plane == 2
    assert (width_read(box(0, 20), box(2, 50)), width_read(box(1, 20))) == (50, 20)


def test_a_sharper_time_point_is_no_focal_plane(remote, scan, tmp_path):
    soft = np.asarray(Image.fromarray(scan).filter(ImageFilter.GaussianBlur(2)))
    path = write(tmp_path / "a.ome.tif", (np.stack([soft, scan]), ome(axes="TYXS", **SIZED)))

    assert np.array_equal(remote.preview(path, side=256), soft)


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {"byteorder": ">"}, {"ome": True}])
def test_sixteen_bit_colour_gives_the_same_pixels(bits, layout, client, scan, tmp_path):
    deep = np.rint(scan * ((2**bits - 1) / 255)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", deep, photometric="rgb", **layout)

    assert np.array_equal(client.preview(tmp_path / "a.tif", side=256), scan)
