import numpy as np
import pytest
import shapely
from scipy import ndimage

GLASS = 243


def blurred(pixels, sigma_px=(2, 2)):
    return ndimage.gaussian_filter(pixels, (*sigma_px, 0))


def faded(pixels):
    return (255 * (pixels.clip(20) / 255) ** 0.15).astype(np.uint8)


@pytest.fixture(scope="module")
def dense(tissue):
    """Tissue from edge to edge, 512 px a side."""
    return np.pad(tissue[192:448, 64:320], [(0, 256), (0, 256), (0, 0)], "symmetric")


@pytest.fixture
def notes(client, write_slide):
    def of(pixels, mpp=0.5, **options):
        slide = write_slide(pixels, mpp=mpp, compression="jpeg")
        return {it.code: it.facts for it in client.nuclei(slide, **options).summary.coded_notes}

    return of


def test_a_good_slide_gets_no_warning(notes, tissue):
    assert notes(tissue) == {}


@pytest.mark.parametrize("sigma_px", [(2, 2), (0, 3), (8, 8)], ids=["soft", "smeared", "very soft"])
def test_blur_is_noted(notes, dense, sigma_px):
    assert notes(blurred(dense, sigma_px)[:500, :500])["focus"]["share"] > 0.99


def test_a_faded_stain_is_noted_and_not_taken_for_blur(notes, dense):
    said = notes(faded(dense))

    assert said["weak_stain"]["share"] > 0.99
    assert "focus" not in said


def test_sparse_nuclei_that_are_well_stained_are_no_fading(notes, dense):
    pale = np.tile(faded(dense), (3, 3, 1))
    with_nuclei, (rows, columns) = pale.copy(), np.indices(pale.shape[:2]) % 512
    with_nuclei[np.hypot(rows - 64, columns - 64) < 7] = 110, 70, 150

    assert notes(pale)["weak_stain"]["share"] > 0.99
    assert "weak_stain" not in notes(with_nuclei)


def test_the_share_is_that_of_the_region_asked_about(notes, dense):
    half = np.hstack([dense, blurred(dense)])

    assert notes(half)["focus"]["share"] == pytest.approx(0.5, abs=0.005)
    assert notes(half, region=(0, 0, 500, 500)) == {}


def test_tinted_glass_is_noted(notes, dense):
    clear = np.pad(dense, [(0, 0), (0, 256), (0, 0)], constant_values=GLASS)

    assert "tinted_glass" in notes((clear * [0.89, 0.84, 0.93]).astype(np.uint8))


@pytest.mark.parametrize("tint", [(0.8, 0.8, 0.92), (0.89, 0.84, 0.93), (0.97, 0.93, 0.75)])
def test_nuclei_are_as_dark_on_tinted_glass_as_on_clear(client, write_slide, dense, tint):
    clear = np.pad(dense, [(0, 0), (0, 256), (0, 0)], constant_values=GLASS)
    slides = write_slide(clear), write_slide(np.rint(clear * tint).astype(np.uint8))

    asked = [client.ask(it, "What is the mean nuclear darkness?").summary.value for it in slides]
    listed = [client.nuclei(it).features.nuclei.darkness.mean() for it in slides]

    assert asked[1] == pytest.approx(asked[0], abs=0.015)
    assert listed == pytest.approx(asked, abs=0.005)


def test_a_sliver_of_tissue_at_the_edge_is_not_tinted_glass(notes, dense):
    assert notes(dense[:388, :388]) == {}


def test_faults_are_outlined_on_request(client, write_slide, dense):
    pixels = np.hstack(
        [blurred(dense), dense, faded(dense), faded(dense), np.full_like(dense, GLASS)]
    )
    pixels[:, 2250:2400] = 205, 35, 45
    slide = write_slide(pixels)

    plain, asked = (client.tissue(slide, quality=on).geojson()["features"] for on in (False, True))

    assert asked[: len(plain)] == plain
    spans = {
        each["properties"]["name"]: shapely.geometry.shape(each["geometry"]).bounds[::2]
        for each in asked[len(plain) :]
    }
    wanted = {"Out of focus": (0, 512), "Weak stain": (1024, 2048), "Ink": (2250, 2400)}
    assert spans == {name: pytest.approx(span, abs=64) for name, span in wanted.items()}
