"""The `cells` grounder on made-up tissue, in which the right boxes are known."""

import numpy as np
import pytest
import shapely

from pathrag.nuclei import CLASSES, Nuclei
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, PixelSize
from plugin_server.operations.find.cells.nucleus_boxes import nucleus_boxes
from plugin_server.query import read_expression
from tests.plugin_server.evaluate.drawn import evaluator_of

WHOLE = Area.of(BoxPx(0, 0, 3000, 3000))
MICRONS = PixelSize(1, 1)
AREAS = {"Epithelial": 42, "Lymphocyte": 20, "Stromal": 24}


def at(xy, kind, area=None, elongation=1.2, angle=None, darkness=0.6):
    rng, xy = np.random.default_rng(0), np.asarray(xy, float)
    rows = np.zeros((len(xy), 10), np.float32)
    rows[:, :2], rows[:, 2:5], rows[:, 2 + CLASSES.index(kind)] = xy, 0.03, 0.94
    rows[:, 5], rows[:, 7], rows[:, 9] = 0.8, elongation, darkness
    rows[:, 6] = AREAS[kind] if area is None else rng.choice(np.atleast_1d(area), len(xy))
    rows[:, 8] = rng.uniform(0, np.pi, len(xy)) if angle is None else angle
    return Nuclei.from_rows(rows)


def patch(x, y, kind, side=150, spacing=12, **looks):
    grid = np.mgrid[0:side:spacing, 0:side:spacing].reshape(2, -1).T
    return at(grid + np.random.default_rng(1).uniform(-2, 2, grid.shape) + [x, y], kind, **looks)


def hits_of(expression, nuclei, area=WHOLE, size=MICRONS):
    evaluator = evaluator_of(None, nuclei, area, size=size)
    targets = read_expression(expression, evaluator.vocabulary).measured.targets
    return [hit for target in targets for hit in nucleus_boxes(evaluator, target)]


def boxes(expression, *parts, area=WHOLE):
    hits = hits_of(expression, Nuclei.concatenate(parts), area)
    return [shapely.box(*hit.box.corners) for hit in hits]


def covered(found, nuclei):
    return shapely.intersects_xy(shapely.union_all(found), nuclei.xy_um).mean()


E, L, S = CLASSES
CASES = {
    "tumour cells": ({"kind": E}, {"kind": L}),
    "lymphocytes": ({"kind": L}, {"kind": S}),
    "stromal cells": ({"kind": S, "spacing": 22}, {"kind": E}),
    "dense lymphocytes": ({"kind": L, "spacing": 9}, {"kind": L, "spacing": 22}),
    "scattered lymphocytes": ({"kind": L, "spacing": 36}, {"kind": L, "spacing": 9}),
    "enlarged nuclei": ({"kind": E, "area": 70}, {"kind": E, "area": 30}),
    "small tumour cells": ({"kind": E, "area": 24}, {"kind": E, "area": 45}),
    "elongated nuclei": ({"kind": S, "elongation": 2.2}, {"kind": S}),
    "round nuclei": ({"kind": E, "elongation": 1.1}, {"kind": E, "elongation": 1.8}),
    "dark nuclei": ({"kind": E, "darkness": 0.9}, {"kind": E, "side": 200}),
    "pleomorphic tumour cells": ({"kind": E, "area": [18, 40, 110]}, {"kind": E}),
    "single tumour cells": ({"kind": E, "spacing": 45}, {"kind": E}),
    "clustered tumour cells": ({"kind": E}, {"kind": E, "spacing": 36}),
    "parallel stromal cells": (
        {"kind": S, "elongation": 2, "angle": 1},
        {"kind": S, "elongation": 2},
    ),
    "lymphocytes in the upper left": ({"kind": L}, {"kind": L}),
}


@pytest.mark.parametrize("expression", CASES)
def test_each_feature_picks_its_own_patch(expression):
    wanted, other = (
        patch(100, 100, **CASES[expression][0]),
        patch(2000, 100, **CASES[expression][1]),
    )

    found = boxes(expression, wanted, other)

    assert covered(found, wanted) > 0.8
    assert covered(found, other) < 0.1


def test_relations_tell_neighbours_from_strangers():
    tumour = patch(100, 100, E)
    beside, apart = patch(256, 100, L, side=36), patch(1000, 100, L, side=36)

    near = boxes("lymphocytes next to tumour cells", tumour, beside, apart)
    far = boxes("lymphocytes far from tumour cells", tumour, beside, apart)

    assert covered(near, beside) > 0.6
    assert covered(near, apart) == covered(far, beside) == 0
    assert covered(far, apart) == 1


def test_exclusion_is_spoilt_by_a_minority():
    quiet, inflamed = patch(100, 100, S, spacing=18), patch(1000, 100, S, spacing=18)
    minority = patch(1005, 105, L, spacing=35)

    found = boxes("stromal cells without inflammation", quiet, inflamed, minority)

    assert covered(boxes("stromal cells", quiet, inflamed, minority), inflamed) > 0.8
    assert covered(found, quiet) == 1
    assert covered(found, inflamed) < 0.1


def test_a_single_file_is_told_from_a_sheet():
    line, sheet = at([(100 + 9 * n, 100 + 2 * n) for n in range(15)], E), patch(1000, 100, E)

    found = boxes("tumour cells in single file", line, sheet)

    assert (covered(found, line), covered(found, sheet)) == (pytest.approx(1, abs=0.3), 0)


def test_position_refers_to_the_region_and_boxes_stay_in_it():
    region = Area.of(WHOLE.box, BoxPx(1000, 1000, 200, 200))

    [found] = boxes("lymphocytes in the lower right", patch(900, 900, L, side=400), area=region)

    assert found.bounds == pytest.approx((1100, 1100, 1200, 1200), abs=10)
    assert region.outline_px.covers(found)


def test_a_compact_region_is_one_box_across_tile_borders():
    assert len(boxes("lymphocytes", patch(400, 400, L, side=700))) == 1


@pytest.mark.parametrize("shape", ["ring", "diagonal"])
def test_a_sprawling_region_is_split(shape):
    field = patch(100, 100, L, side=900)
    x, y = (field.xy_um - 550).T
    band = field[np.abs(np.hypot(x, y) - 380) < 35 if shape == "ring" else np.abs(x - y) < 50]

    found = boxes("lymphocytes", band)

    assert covered(found, band) > 0.97
    assert shapely.union_all(found).area < 0.4 * 900**2
    assert len(found) < 40


def test_what_is_absent_is_not_found():
    assert boxes("lymphocytes", patch(0, 0, E), at([(50, 55), (90, 20)], L)) == []
    assert boxes("lymphocytes next to tumour cells", patch(0, 0, L)) == []
    assert boxes("stromal cells") == []


def test_a_result_is_ranked_stable_and_carries_its_limits(client, demo_slide):
    expression = "viable tumour cells"

    result, best = (
        client.find(demo_slide, expression, top=top, assume_tumour=True) for top in (None, 2)
    )

    properties = [feature["properties"] for feature in result.features]
    scores = [each["measurements"]["Score"] for each in properties]
    assert scores == sorted(scores, reverse=True)
    assert list(best.features) == result.features[:2]
    assert len({feature["id"] for feature in result.features}) == result.summary.hits > 2
    assert "viable" in " ".join(result.summary.unused)
    for each in properties:
        assert each["classification"]["name"] == "Epithelial"
        assert "tumour" not in each["name"].lower()
        assert each["metadata"]["slidequery.expression"] == expression
        assert "as you stated" in each["metadata"]["ANNOTATION_DESCRIPTION"]
        assert "viable" in each["metadata"]["slidequery.unused"]


def mixed(x, host, guest, share, spacing=12):
    field = patch(x, 100, host, side=400, spacing=spacing)
    chosen = np.random.default_rng(2).random(len(field)) < share
    return field[~chosen], at(field.xy_um[chosen], guest)


@pytest.mark.parametrize("share", [0.15, 0.5])
def test_cells_among_another_type_need_not_be_the_majority(share):
    wanted, elsewhere = mixed(100, E, L, share), mixed(2000, S, L, share)

    found = boxes("lymphocytes among tumour cells", *wanted, *elsewhere)

    assert covered(found, wanted[1]) == 1
    assert covered(found, elsewhere[1]) == 0


def test_sparse_stroma_is_not_the_odd_stromal_nucleus_in_a_tumour():
    loose, tumour = patch(100, 100, S, side=400, spacing=34), mixed(2000, E, S, 0.05)

    found = boxes("sparse stromal cells", loose, *tumour)

    assert covered(found, loose) > 0.8
    assert covered(found, tumour[1]) == 0
