"""Crops of the atlas's training cases. These need its clones, in `CLONES` or `.work/clones`."""

import os
from pathlib import Path

import numpy as np
import pytest

from plugin_server.errors import UnsuitableSlideError
from recipes.tissue.sources import Sources


@pytest.fixture
def crop(shared, write_slide):
    sources = Sources(shared / "data", Path(os.environ.get("CLONES", ".work/clones")))

    def cut(view):
        try:
            return write_slide(np.asarray(sources.picture(view, 0.5)))
        except FileNotFoundError as error:
            pytest.skip(str(error))

    return cut


@pytest.mark.parametrize(
    ("view", "dye"),
    [
        ("EAS12:EZN-ARB@6282,20903,400", "all_blue"),
        ("pancreas-adenosquamous:CK7-p40@3000,33000,1000", "red"),
        pytest.param(
            "pancreas-adenosquamous:CK7-p40@2639,27809,450",
            "red",
            marks=pytest.mark.xfail(strict=True, reason="One cluster of red cells is too little."),
        ),
    ],
)
def test_other_stains_are_refused(client, crop, view, dye):
    with pytest.raises(UnsuitableSlideError) as refusal:
        client.measure(crop(view), marker="p40")
    assert refusal.value.facts["dye"] == dye


def test_a_negative_field_asks_for_a_marker_and_then_scores_zero(client, crop):
    slide = crop("metaplasia:trypsin@4541,2314,200")
    with pytest.raises(UnsuitableSlideError) as refusal:
        client.measure(slide)
    assert "{marker}" in refusal.value.remedy
    [row] = client.measure(slide, marker="CK", mpp=1).summary.rows  # It has half the H&E's scale.
    assert row["positive_share"] == 0
