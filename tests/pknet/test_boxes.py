import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pknet.boxes import coverage, giou, iou, to_centred, to_corners

spans = st.lists(st.integers(0, 100), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.tuples(spans, spans).map(lambda s: [s[i][j] / 100 for j in (0, 1) for i in (0, 1)])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(boxes, boxes)
def test_box_maths_agrees_with_shapely(a, b):
    first, second = shapely.box(*a), shapely.box(*b)
    union = first.union(second)
    expected = first.intersection(second).area / union.area
    a, b = torch.tensor([a, b], dtype=torch.float64)

    assert iou(a, b).item() == pytest.approx(expected)
    assert giou(a, b).item() == pytest.approx(expected - 1 + union.area / union.envelope.area)
    assert coverage(a, 7).mean().item() == pytest.approx(first.area)
    assert to_corners(to_centred(a)).tolist() == pytest.approx(a.tolist())


def test_coverage_has_rows_first():
    assert coverage(torch.tensor([0.5, 0, 1, 0.25]), 2).tolist() == [[0, 0.5], [0, 0]]
