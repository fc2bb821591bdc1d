import numpy as np

from pathrag.tissue.stray_fat import without_stray_fat

GLASS, STROMA, FAT = 0, 3, 6


def test_only_small_fat_that_lies_open_on_glass_goes():
    labels = np.zeros((80, 80), np.uint8)
    labels[:30] = STROMA
    labels[5:12, 5:12] = labels[22:30, 20:30] = FAT  # enclosed, and at the edge of the tissue
    labels[40:75, 40:75] = FAT  # a free fragment
    expected = labels.copy()
    labels[30:40, 2:10] = FAT  # hanging off the edge

    assert (without_stray_fat(labels, FAT) == expected).all()
