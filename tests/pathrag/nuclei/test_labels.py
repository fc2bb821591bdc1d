import numpy as np

from pathrag.nuclei.contours import shapes
from pathrag.nuclei.labels import contours_of_labels


def test_each_label_keeps_its_centre_area_and_shape():
    y, x = np.mgrid[:80, :120] + 0.5
    labels = np.zeros(x.shape, np.int64)
    labels[np.hypot((x - 30) / 16, (y - 40) / 8) < 1] = 7
    labels[(abs(np.hypot(x - 80, y - 40) - 12) < 3) & (x < 84)] = 900  # its centroid is outside it
    labels[0, -1] = 901

    xy, radii = contours_of_labels(labels)

    area, elongation, angle = shapes(radii)
    np.testing.assert_allclose(xy[[0, 2]], [(30, 40), (119.5, 0.5)])
    np.testing.assert_allclose(area, np.unique(labels, return_counts=True)[1][1:], rtol=1e-4)
    assert abs(elongation[0] - 2) < 0.1 and abs(angle[0]) < 0.02 and (radii > 0).all()


def test_no_label_gives_no_contour():
    xy, radii = contours_of_labels(np.zeros((9, 9), np.int32))

    assert (xy.shape, radii.shape) == ((0, 2), (0, 16))
