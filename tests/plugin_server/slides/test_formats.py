"""One picture in each format, read through the public client."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import openslide
import pydicom
import pytest
import tifffile
import zarr
from PIL import Image, ImageCms

import plugin_server
from plugin_server import errors
from plugin_server.core.geometry import BoxPx
from plugin_server.slides.opening import local_path, open_slide
from plugin_server.slides.openslide_source import OpenSlideSource
from plugin_server.slides.source import Window
from plugin_server.workers.process import WorkerProcess

PER_CM = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
CHANNELS = {"axes": "CYX", "PhysicalSizeX": 0.5}


def half(pixels):
    return np.asarray(Image.fromarray(pixels).reduce(2))


def ome_tiff(path, pixels, planar=False):
    sizes = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    options = {"tile": (128, 128), "photometric": "rgb", "compression": "zlib"}
    levels = [np.moveaxis(p, 2, 0) if planar else p for p in (pixels, half(pixels))]
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(levels[0], subifds=1, metadata=sizes, **options)
        tiff.write(levels[1], subfiletype=1, **options)


def ome_zarr(path, pixels, version=2):
    axes = [{"name": name} for name in "tcz"] + [{"name": n, "unit": "micrometer"} for n in "yx"]
    datasets = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1, s, s]}]}
        for n, s in enumerate((0.5, 1.0))
    ]
    metadata = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    attributes = metadata if version == 2 else {"ome": metadata}
    group = zarr.create_group(path, zarr_format=version, attributes=attributes)
    for number, level in enumerate((pixels, half(pixels))):
        group.create_array(str(number), data=np.moveaxis(level, 2, 0)[None, :, None])


def dicom_folder(path, pixels):
    data, measures, groups = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
    data.SeriesInstanceUID = pydicom.uid.generate_uid()
    data.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    data.set_pixel_data(np.stack([pixels[:256], pixels[256:]]), "RGB", 8)
    data.TotalPixelMatrixRows, data.TotalPixelMatrixColumns = pixels.shape[:2]
    data.TotalPixelMatrixFocalPlanes, data.DimensionOrganizationType = 1, "TILED_FULL"
    measures.PixelSpacing = [0.0005, 0.0005]
    groups.PixelMeasuresSequence = [measures]
    data.SharedFunctionalGroupsSequence = [groups]
    path.mkdir()
    data.save_as(path / "level0.dcm", enforce_file_format=True)


WRITERS = {
    "strips.tif": lambda path, p: tifffile.imwrite(path, p, rowsperstrip=32, **PER_CM),
    "inches.tif": lambda path, p: tifffile.imwrite(
        path, p, tile=(128, 128), resolution=(50_800, 50_800), resolutionunit="inch"
    ),
    "imagej.tif": lambda path, p: tifffile.imwrite(
        path, p, imagej=True, resolution=(2, 2), metadata={"unit": "um"}
    ),
    "pyramid.ome.tif": ome_tiff,
    "planar.ome.tif": lambda path, p: ome_tiff(path, p, planar=True),
    "channels.tif": lambda path, p: tifffile.imwrite(
        path, np.moveaxis(p, 2, 0), photometric="minisblack", ome=True, metadata=CHANNELS
    ),
    "v04.ome.zarr": ome_zarr,
    "v05.zarr": lambda path, p: ome_zarr(path, p, 3),
    "dicom": dicom_folder,
}


@pytest.mark.parametrize("name", WRITERS)
def test_size_scale_pixels_and_nuclei_do_not_depend_on_the_format(
    name, client, tissue, tmp_path, write_slide
):
    path = tmp_path / name
    WRITERS[name](path, tissue)

    info = client.describe(path)

    assert (info.width, info.height) == (512, 512)
    assert (info.mpp_x, info.mpp_y) == pytest.approx((0.5, 0.5))
    assert info.downsamples == ([1, 2] if "ome" in name or "zarr" in name else [1])
    assert np.array_equal(client.preview(path, side=512), tissue)
    assert np.abs(client.preview(path, side=256) - half(tissue).astype(int)).max() <= 1
    assert client.index(path).counts == client.index(write_slide(tissue)).counts


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_a_print_resolution_is_not_taken_for_a_pixel_size(name, client, tissue, tmp_path):
    Image.fromarray(tissue).save(tmp_path / name, dpi=(72, 72))

    with pytest.raises(errors.UnknownPixelSizeError, match="--mpp"):
        client.nuclei(tmp_path / name)
    assert len(client.nuclei(tmp_path / name, mpp=0.5).features) > 100


@pytest.mark.parametrize("mpp", [None, 1000])
def test_a_missing_or_absurd_pixel_size_is_asked_for(mpp, client, tissue, write_slide):
    slide = write_slide(tissue, mpp=mpp)

    assert client.describe(slide).mpp_x is None
    with pytest.raises(errors.UnknownPixelSizeError, match="--mpp"):
        client.find(slide, "stroma")


def test_a_coarse_scan_says_so(client, tissue, write_slide):
    assert "coarse" in client.index(write_slide(half(tissue), mpp=1)).notes[0]
    with pytest.raises(errors.UnsuitableSlideError, match="too coarse"):
        client.index(write_slide(half(half(tissue)), mpp=2))


def test_oblong_pixels_give_the_same_nuclei_in_their_own_frame(client, tissue, write_slide):
    def centres(slide):
        rings = [f["geometry"]["coordinates"][0][:-1] for f in client.nuclei(slide).features]
        return np.mean(rings, axis=1)

    square, oblong = write_slide(tissue), write_slide(tissue.repeat(2, 1), mpp=(0.25, 0.5))

    assert client.describe(oblong).mpp_x == 0.25
    assert centres(oblong) == pytest.approx(centres(square) * [2, 1], abs=0.5)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("grey.png", lambda path, p: Image.fromarray(p[..., 1]).save(path)),
        ("grey.tif", lambda path, p: tifffile.imwrite(path, p[..., 1], tile=(64, 64))),
        ("deep.tif", lambda path, p: tifffile.imwrite(path, p[..., 1] * np.uint16(16))),
        ("grey-as-rgb.png", lambda path, p: Image.fromarray(p[..., [1, 1, 1]]).save(path)),
        ("glowing.png", lambda path, p: Image.fromarray(~p * np.uint8([0, 0, 1])).save(path)),
    ],
)
def test_what_is_not_he_gets_no_cell_types(name, write, client, tissue, tmp_path):
    write(tmp_path / name, tissue)

    with pytest.raises(errors.UnsuitableSlideError, match="H&E"):
        client.find(tmp_path / name, "lymphocytes", mpp=0.5)


def test_the_stain_check_can_be_overruled_and_then_warns(client, tissue, write_slide):
    summary = client.index(write_slide(tissue[..., [1, 1, 1]]), assume_he=True)

    assert "greyscale" in summary.notes[0]


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
@pytest.mark.parametrize("ome", [False, True])
def test_tiles_that_were_never_written_are_glass(client, tissue, tmp_path, compression, ome):
    tiles = iter([tissue[:256, :256], None])
    options = {"shape": (256, 512, 3), "dtype": "uint8", "tile": (256, 256), "ome": ome}
    tifffile.imwrite(tmp_path / "a.tif", tiles, compression=compression, **options)

    picture = client.preview(tmp_path / "a.tif", side=512, no_crop=True)

    assert np.asarray(picture)[:, 256:].min() == 255


def test_what_is_transparent_is_glass(client, tissue, tmp_path):
    Image.fromarray(np.dstack([tissue, np.zeros((512, 512), np.uint8)])).save(tmp_path / "a.png")

    assert client.index(tmp_path / "a.png", mpp=0.5).area_mm2 == 0


def test_a_colour_profile_is_used_only_on_request(client, tissue, tmp_path, monkeypatch):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    tifffile.imwrite(tmp_path / "a.tif", tissue, tile=(128, 128), iccprofile=swapped)
    monkeypatch.setenv("SLIDEQUERY_ICC", "true")

    with plugin_server.connect() as converting:
        converted = converting.preview(tmp_path / "a.tif", side=512)
        identities = {c.describe(tmp_path / "a.tif").fingerprint for c in (client, converting)}

    assert np.array_equal(client.preview(tmp_path / "a.tif", side=512), tissue)
    assert np.abs(converted - tissue[..., ::-1].astype(int)).max() <= 2
    assert len(identities) == 2


@pytest.mark.parametrize("kind", ["aperio", "ycbcr"])
def test_direct_jpeg_decoding_agrees_with_openslide(kind, demo_slide, tissue, write_slide):
    path = demo_slide if kind == "aperio" else write_slide(tissue, compression="jpeg")
    direct, plain = OpenSlideSource(path), OpenSlideSource(path, direct=False)
    window = Window(1000, 800, 400, 304) if kind == "aperio" else Window(104, 200, 400, 304)
    expected = plain.read(0, window)

    assert [level.downsample for level in direct.levels] == [1, 2, 4, 8]
    assert np.abs(direct.read(0, window) - expected.astype(int)).max() <= 2
    halved = direct.read(1, Window(window.x // 2, window.y // 2, 200, 152))
    assert np.abs(halved - half(expected).astype(int)).mean() < 3


def damage(path, level, tile):
    with tifffile.TiffFile(path) as tiff:
        start, count = tiff.pages[level].dataoffsets[tile], tiff.pages[level].databytecounts[tile]
    with path.open("r+b") as file:
        # A JPEG that stops half way still decodes, with only a warning.
        is_jpeg = tiff.pages.first.compression == tifffile.COMPRESSION.JPEG
        file.seek(start + is_jpeg * count // 2)
        file.write(b"\xff\xd9" + bytes(count // 2 - 4))


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_a_corrupt_tile_loses_that_tile_alone_and_says_so(client, tissue, write_slide, compression):
    slide = write_slide(tissue, compression=compression)
    whole = np.array(client.preview(slide, side=512))
    damage(slide, 0, 3)

    for _ in range(2):  # the second query must say so too
        result = client.nuclei(slide)
        assert "65,536 pixels, the first near x 256, y 256" in result.summary.notes[0]
        assert len(result.features) > 100
    whole[256:, 256:] = 255
    assert np.abs(client.preview(slide, side=512) - whole.astype(int)).max() <= 2
    with pytest.raises(errors.UnreadableSlideError), open_slide(slide) as opened:
        opened.read(BoxPx(300, 300, 50, 50), 50, 50)


def test_a_corrupt_overview_costs_nothing(client, tissue, write_slide):
    slide = write_slide(tissue, downsamples=(1, 4), compression="jpeg")
    before = client.index(slide)
    damage(slide, 1, 0)

    after = client.index(slide)

    assert (after.counts, after.notes, after.new_tiles) == (before.counts, [], 1)


def test_a_crash_in_a_reader_fails_that_slide_alone(client, tissue, write_slide, monkeypatch):
    slide = write_slide(tissue[:300])

    def crash(process, task):
        os.kill(process._process.pid, signal.SIGSEGV)

    with monkeypatch.context() as patch:
        patch.setattr(WorkerProcess, "send", crash)
        with pytest.raises(errors.ReaderCrashError, match=r"crashed on slide\.tiff"):
            client.index(slide)
    assert client.index(slide).new_tiles == 1


@pytest.mark.parametrize(
    "content", [b"", b"text", b"II*\0\x08\0\0\0\xff", b"\x89PNG\r\n\x1a\n", None]
)
def test_a_file_that_is_no_slide_is_named(content, client, tmp_path, demo_slide):
    (tmp_path / "bad.svs").write_bytes(
        demo_slide.read_bytes()[:9000] if content is None else content
    )

    with pytest.raises(errors.UnreadableSlideError, match=r"bad\.svs"):
        client.describe(tmp_path / "bad.svs")


@pytest.mark.parametrize(
    "name", ["a b.SVS", "é 病理.svs", "50%20+x.svs", "a.1.2.svs", "[a]::b#.svs"]
)
def test_awkward_names_open_by_path_and_by_uri(name, remote, demo_slide, tmp_path):
    path = Path(shutil.copy(demo_slide, tmp_path / name))

    for spelling in (path, path.as_uri(), path.as_uri().replace("///", "/").replace("%2B", "+")):
        assert remote.describe(spelling).name == name


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("file:/C:/Slides/a%20b.svs", "C:/Slides/a b.svs"),
        ("file:///C:/a.svs", "C:/a.svs"),
        ("file:////host/share/a.svs", "//host/share/a.svs"),
        ("file://host/share/a.svs", "//host/share/a.svs"),
        ("file://localhost/data/a+b.svs", "/data/a+b.svs"),
    ],
)
def test_windows_and_network_uris(uri, path):
    assert local_path(uri) == Path(path)


def test_real_slides(client, shared):
    slides = shared / "data" / "slides"
    for name in ("os2_ki67_a.ome.tif", "os2_ki67_b.ome.tif", "test3_dapi.ndpi"):
        with pytest.raises(errors.UnsuitableSlideError, match="not H&E"):
            client.index(slides / name)
    for name in ("boxes.tiff", "tcga_cr_7395_jpeg2000.svs"):
        with pytest.raises(errors.UnknownPixelSizeError):
            client.index(slides / name)
    assert client.describe(slides / "dicom_tiny").mpp_x == pytest.approx(0.499)
    with openslide.OpenSlide(slides / "bounds.scn") as handle:
        scanned = np.asarray(handle.read_region((1000, 500), 0, (1024, 768)).convert("RGB"))
    whole = {"no_crop": True, "region": (1000, 500, 1024, 768)}
    assert np.array_equal(client.preview(slides / "bounds.scn", side=1024), scanned)
    assert np.array_equal(client.preview(slides / "bounds.scn", side=1024, **whole), scanned)


def test_a_stalled_read_ends_at_the_deadline_or_as_a_hang(client, tissue, write_slide, monkeypatch):
    slide = write_slide(tissue[:64])
    monkeypatch.setattr(WorkerProcess, "send", lambda *_: None)

    with pytest.raises(errors.DeadlineError):
        client.describe(slide, timeout_s=0.1)
    monkeypatch.setattr("plugin_server.slides.readers.TIMEOUT_S", 0.1)
    with pytest.raises(errors.ReaderCrashError, match="hung"):
        client.describe(slide)


def test_an_image_too_large_to_decode_whole_is_refused(client, tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "a.png")
    options = {"shape": (14_000, 14_000, 3), "dtype": "uint8", "rowsperstrip": 14_000}
    tifffile.imwrite(tmp_path / "a.tif", iter([b"\0"]), compression="zlib", **options)

    for name in ("a.png", "a.tif"):
        with pytest.raises(errors.LimitError, match="tiled"):
            client.describe(tmp_path / name)


def test_another_slide_in_a_dicom_folder_does_not_change_this_one(client, tissue, tmp_path):
    dicom_folder(tmp_path / "a", tissue)
    dicom_folder(tmp_path / "b", tissue[::-1])
    before = client.describe(tmp_path / "a").fingerprint

    (tmp_path / "b" / "level0.dcm").rename(tmp_path / "a" / "other.dcm")

    assert client.describe(tmp_path / "a" / "level0.dcm").fingerprint == before
