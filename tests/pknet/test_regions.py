import numpy as np

from pknet.regions import regions_of_map


def regions(*squares):
    """Each square is a left edge, a side and a match."""
    match = np.zeros((40, 100), np.float32)
    for left, side, value in squares:
        match[:side, left : left + side] = value
    return list(regions_of_map(match, np.full_like(match, 0.9)))


def test_a_large_region_comes_before_a_speck_that_is_surer():
    speck, sheet = regions((0, 4, 0.999), (10, 30, 0.8))

    assert speck.confidence > sheet.confidence > 0.7
    assert speck.score < sheet.score <= sheet.confidence


def test_size_does_not_make_a_faint_region_sure():
    faint, clear = regions((0, 35, 0.25), (50, 8, 0.95))

    assert faint.confidence < 0.5 < clear.confidence
