"""What is not DAB, or is not scored, gives no figure."""

import numpy as np
import pytest

from plugin_server.errors import RequestError, UnsuitableSlideError, WordingError
from tests.plugin_server.immunostain.painted import CARBON, DAB, FAST_RED, grades, painted

SCORES = "positive_share", "h_score", "allred_score", "hotspot_positive_share", "positive_per_mm2"


def test_a_negative_slide_is_not_taken_for_he(client, write_slide):
    with pytest.raises(UnsuitableSlideError):
        client.index(write_slide(painted()[:256, :256]))


def test_without_a_marker_the_refusal_asks_for_one(client, write_slide):
    with pytest.raises(UnsuitableSlideError) as refusal:
        client.measure(write_slide(painted(in_cytoplasm=0.9 * (np.arange(32) % 3 == 0))))
    assert "{marker}" in refusal.value.remedy


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"marker": "her-2"}, "refused_marker"),
        ({"marker": "PDL1", "marker_location": "membrane"}, "refused_marker"),
        ({"marker": "HMB45"}, "refused_marker"),
        ({"marker": "XYZ9"}, "unknown_marker"),
        ({"dab_thresholds": [0.2, 0.4, 0.6]}, "no_marker"),
        ({"marker": "ER", "dab_thresholds": [0.2]}, "thresholds"),
        ({"marker": "ER", "dab_thresholds": [0.4, 0.2, 0.6]}, "thresholds"),
        ({"marker": "ER", "stain_vectors": [0] * 6 + [255] * 3}, "stain_vectors"),
        (
            {"marker": "ER", "stain_vectors": [0.65, 0.7, 0.29, 0.22, 0.8, 0.56, 255, 255, 255]},
            "stain_vectors",
        ),
        ({"marker": "ER", "tissue_model": "colon"}, "other_stain"),
        ({"marker": "ER", "nuclei_model": "general-3"}, "other_stain"),
        ({"nuclei_model": "immunostain-1", "assume_he": True}, "other_stain"),
    ],
)
def test_settings_that_cannot_hold_are_refused(client, nuclear, options, code):
    with pytest.raises(RequestError) as refusal:
        client.measure(nuclear, **options)
    assert refusal.value.facts["code"] == code


def test_another_marker_is_read_where_the_user_says(client, cytoplasmic):
    [row] = client.measure(cytoplasmic, marker="XYZ9", marker_location="membrane").summary.rows
    assert row["positive_share"] == 0.375


def test_he_and_a_second_chromogen_are_refused(client, write_slide, tissue):
    red, brown = (painted(0.9 * (grades() == it), dye=dye) for it, dye in ((2, FAST_RED), (3, DAB)))
    for pixels in tissue, np.minimum(red, brown):
        with pytest.raises(UnsuitableSlideError) as refusal:
            client.measure(write_slide(pixels), marker="Ki-67")
        assert refusal.value.facts["dye"] == "red"


def test_a_red_chromogen_in_few_cells_is_refused(client, write_slide):
    few = np.zeros((32, 32))
    few[3::7, 3::7] = 0.9
    pixels = np.minimum(painted(in_cytoplasm=few, dye=FAST_RED), painted(0.9 * (grades() == 3)))
    with pytest.raises(UnsuitableSlideError) as refusal:
        client.measure(write_slide(pixels), marker="p40")
    assert refusal.value.facts["dye"] == "red"


def test_fluorescence_is_refused(client, write_slide):
    glow = (243 - painted()[..., :1].clip(0, 243)) * np.array([0.1, 0.3, 1.4])
    with pytest.raises(UnsuitableSlideError) as refusal:
        client.measure(write_slide(glow.clip(0, 255).astype(np.uint8)), marker="Ki-67")
    assert refusal.value.facts["stain"] == "fluorescence"


@pytest.mark.parametrize(
    ("pixels", "marker"),
    [
        (lambda some: painted(in_nuclei=2.5 * some, dye=CARBON), "Ki-67"),
        (lambda some: painted(in_cytoplasm=2.5 * some, dye=CARBON), "CD8"),
        (lambda some: painted(in_cytoplasm=0.7 * some, dye=CARBON), "CK"),
        (lambda some: painted(in_nuclei=0.3 * some, in_cytoplasm=0.9 * some), "Ki-67"),
    ],
    ids=["carbon on nuclei", "carbon in cytoplasm", "grey ink", "melanin over nuclei"],
)
def test_pigment_is_never_positive_and_empties_the_scores(client, write_slide, pixels, marker):
    slide = write_slide(pixels(grades() == 3))
    [row] = client.measure(slide, marker=marker).summary.rows
    assert [row[name] for name in SCORES] == [None] * len(SCORES)
    found = client.nuclei(slide, marker=marker).table()
    assert {each["class"] for each in found} == {"Negative", "Unknown"}
    assert not any(it.get("dab_od", 0) for it in found if it["class"] == "Unknown")


def test_melanin_granules_empty_a_cytoplasmic_markers_scores_and_area(client, write_slide):
    pixels = painted()[:512, :512]
    grains = np.random.default_rng(0).random((256, 256)).repeat(2, 0).repeat(2, 1) < 0.4
    in_cells = painted(in_cytoplasm=0.9)[:512, :512, 2] < 80
    pixels[grains & in_cells] = 120, 95, 70
    [row] = client.measure(write_slide(pixels), marker="CD8").summary.rows
    assert {row[name] for name in (*SCORES, "stained_mm2", "stained_share")} == {None}


def test_carbon_is_no_stained_area(client, write_slide):
    slide = write_slide(painted(in_nuclei=2.5 * (grades() == 2), dye=CARBON))
    assert client.measure(slide, marker="Ki-67").summary.rows[0]["stained_mm2"] == 0


@pytest.mark.parametrize("words", ["stroma", "lymphocytes", "HER2 positive cells", "CD8+ cells"])
def test_he_classes_and_other_markers_are_not_found(client, nuclear, words):
    with pytest.raises(WordingError):
        client.find(nuclear, words, marker="Ki-67")


def test_pknet_does_not_search_an_immunostain(client, nuclear):
    with pytest.raises(UnsuitableSlideError):
        client.find(nuclear, "lymphocytes", marker="Ki-67", grounder="pknet")
