"""Rarer ways to store a TIFF: each is read, or refused for its real reason."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from plugin_server import errors

TILES = {"tile": (64, 64), "metadata": None}
PER_CM = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
APERIO = "Aperio Image Library v12.0.0\r\n192x128 JPEG/RGB Q=90|"


@pytest.fixture
def scan(tissue):
    return np.ascontiguousarray(tissue[:128, :192])


def as_stored(pixels):
    return pixels


def with_zeros(pixels):
    return np.dstack([pixels, np.zeros(pixels.shape[:2], np.uint8)])


def as_ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


@pytest.mark.parametrize(
    ("stored", "options", "tolerance"),
    [
        (as_stored, {**TILES, "compression": "webp", "compressionargs": {"lossless": True}}, 0),
        (as_stored, {**TILES, "compression": "jpeg2000"}, 0),
        (as_stored, {**TILES, "compression": "jpegxl"}, 0),
        (as_stored, {**TILES, "extratags": [(274, "H", 1, 3)]}, 0),
        (with_zeros, {"photometric": "rgb", "extrasamples": [0]}, 0),
        (with_zeros, {**TILES, "photometric": "rgb", "extrasamples": [0]}, 0),
        (as_ycbcr, {"photometric": "ycbcr", "subsampling": (1, 1)}, 4),
        (as_ycbcr, {"photometric": "ycbcr", "subsampling": (1, 1), "compression": "lzw"}, 4),
    ],
)
def test_the_pixels_do_not_depend_on_the_layout(stored, options, tolerance, client, scan, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored(scan), **options, **PER_CM)

    picture = client.preview(tmp_path / "a.tif", side=192)

    assert np.abs(picture - scan.astype(int)).max() <= tolerance
    assert client.describe(tmp_path / "a.tif").mpp_x == 0.5


def test_an_orientation_tag_is_noted(client, scan, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", scan, extratags=[(274, "H", 1, 6)], **TILES, **PER_CM)

    assert "orientation tag was not applied" in client.index(tmp_path / "a.tif").notes[0]


def test_a_palette_is_looked_up(client, scan, tmp_path):
    image = Image.fromarray(scan).quantize(200)
    image.save(tmp_path / "a.tif")

    assert np.array_equal(client.preview(tmp_path / "a.tif", side=192), image.convert("RGB"))


@pytest.mark.parametrize(("dtype", "named"), [("int8", "signed 8-bit"), ("float32", "floating")])
def test_other_samples_are_named(dtype, named, client, scan, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", scan.astype(dtype), photometric="rgb", **TILES)

    with pytest.raises(errors.UnsuitableSlideError, match=named):
        client.describe(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("fields", "options"),
    [("AppMag = 20", TILES | PER_CM), ("MPP = 0.5", {"metadata": None}), ("MPP = 0,5", TILES)],
)
def test_an_aperio_pixel_size_is_found_wherever_it_is(fields, options, client, scan, tmp_path):
    tifffile.imwrite(tmp_path / "a.svs", scan, description=APERIO + fields, **options)

    assert client.describe(tmp_path / "a.svs").mpp_x == 0.5


def test_a_magnification_is_mentioned_but_not_guessed_from(client, scan, tmp_path):
    tifffile.imwrite(tmp_path / "a.svs", scan, description=APERIO + "AppMag = 20", **TILES)

    with pytest.raises(errors.UnknownPixelSizeError, match="names a 20× objective"):
        client.index(tmp_path / "a.svs")


def test_a_sparse_tiff_keeps_its_whole_frame_as_in_qupath(client, scan, tmp_path):
    tiles = iter([b"", b"", b"", scan[:64, :64].tobytes()])
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=(128, 128, 3), dtype="uint8", **TILES)

    picture = np.asarray(client.preview(tmp_path / "a.tif", side=128))

    assert np.array_equal(picture[64:, 64:], scan[:64, :64])


def test_what_cannot_be_read_gets_the_librarys_reason_and_a_way_out(client, scan, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", scan, **TILES)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(tifffile.COMPRESSION.JBIG)

    with pytest.raises(errors.UnreadableSlideError, match=r"JBIG.*OME-TIFF") as raised:
        client.preview(tmp_path / "a.tif")
    assert "damaged" not in str(raised.value)
