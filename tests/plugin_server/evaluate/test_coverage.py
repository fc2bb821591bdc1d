"""A file of nuclei that covers part of the tissue, against one that holds only rare cells."""

import numpy as np
import pytest
import shapely

from plugin_server.evaluate.coverage import MOST_UNCOVERED, Coverage
from tests.plugin_server.evaluate import drawn
from tests.plugin_server.evaluate.drawn import TISSUE, disc


def uncovered(xy_um):
    tissue = drawn.drawn_map()
    return Coverage(xy_um).uncovered_share(tissue, tissue.labels > 0)


@pytest.mark.parametrize("count", [1, 30, 300, 30_000])
def test_nuclei_all_over_the_tissue_cover_it_however_rare(count):
    assert uncovered(np.random.default_rng(0).uniform(96, 4000, (count, 2))) < MOST_UNCOVERED / 4


@pytest.mark.parametrize(
    "annotations",
    [
        [disc(2000, 2000, 200)],
        [shapely.box(0, 0, 2500, 4096)],
        [disc(x, y, 200) for x in (300, 3800) for y in (300, 3800)],
    ],
    ids=["a small one", "most of the tissue", "one in each corner"],
)
def test_nuclei_in_some_annotations_do_not(annotations):
    shape = shapely.union_all(annotations) & TISSUE
    assert uncovered(drawn.even_points(shape, 3000)) > MOST_UNCOVERED
