import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathrag import Focus, Method, PathRagError
from pathrag.nuclei import Nuclei
from pathrag.retrieval import grid_patches, retrieve
from pathrag.scene import Box
from tests.pathrag.scenes import nuclei_at, scene_of, three_clusters


def focus_on(scene, *kinds):
    return Focus([scene.nuclei.probabilities[:, kind] for kind in kinds], "those")


def test_the_grid_overlaps_by_a_fifth_of_the_image_on_the_left_and_top():
    assert grid_patches(1024, 300)[4] == (137, 40, 682, 200)


@pytest.mark.parametrize(("kind", "name", "count"), [(1, "Lymphocyte", 300), (2, "Stromal", 100)])
def test_the_first_patch_holds_what_was_asked_about(kind, name, count):
    scene = three_clusters()
    first = retrieve(scene, Method(), focus_on(scene, kind))[0]
    assert scene.counts(first)[name] == sum(scene.counts(first).values()) == count


def test_a_place_with_both_topics_beats_a_denser_one_with_either():
    random = np.random.default_rng(0)
    alone = nuclei_at(random.uniform(200, 400, (900, 2)), 0)
    mixed = nuclei_at(random.uniform(1200, 1400, (100, 2)), np.arange(100) % 2)
    scene = scene_of(Nuclei.concatenate([alone, mixed]))
    first, second = retrieve(scene, Method(patches=2), focus_on(scene, 0, 1))
    assert scene.counts(first)["Lymphocyte"] >= 45
    assert scene.counts(second)["Epithelial"] >= 800


def test_patches_are_sized_in_microns_and_shrink_in_a_small_region():
    nuclei = three_clusters().nuclei
    oblong = scene_of(nuclei, 8000, 4000, um_per_px=(0.25, 0.5))
    assert {(box.width, box.height) for box in retrieve(oblong, Method())} == {(1024, 512)}
    small = scene_of(nuclei[:600], box=Box(400, 400, 800, 800))
    assert [box.width for box in retrieve(small, Method())] == [133] * 3


def test_a_small_cluster_lands_in_the_middle_of_its_patch():
    cluster = nuclei_at(np.random.default_rng(0).uniform(930, 1070, (80, 2)), 1)
    box = retrieve(scene_of(cluster), Method())[0]
    assert (box.left + 256, box.top + 256) == pytest.approx((2000, 2000), abs=40)


def test_stray_nuclei_and_specks_of_a_tissue_do_not_make_up_the_number():
    random = np.random.default_rng(0)
    much, some, strays = (
        random.uniform(at, at + 60, (count, 2)) for at, count in ((300, 200), (900, 30), (1500, 3))
    )
    scene = scene_of(nuclei_at(np.concatenate([much, some, strays]), 1))

    for focus in None, focus_on(scene, 1), Focus([], "fat", tissues_px=[scene.xy_px]):
        boxes = retrieve(scene, Method(), focus)
        assert [box.holds(scene.xy_px).sum() for box in boxes] == [200, 30]


def test_controls():
    scene = three_clusters()
    assert retrieve(scene, Method.named(retrieval="none")) == []
    drawn = retrieve(scene, Method.named(retrieval="random"))
    assert drawn == retrieve(scene, Method.named(retrieval="random")) != retrieve(scene, Method())
    assert all(sum(scene.counts(box).values()) >= 6 for box in drawn)
    from_grid = retrieve(scene, Method.named("paper", retrieval="random", patches=9))
    assert sorted(from_grid) == sorted(grid_patches(4000, 4000))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.tuples(*[st.integers(0, 5000)] * 2, *[st.integers(1, 9000)] * 2),
    st.sampled_from([0.23, 0.5, 1.0]),
    st.sampled_from(["question", "random"]),
    st.integers(0, 12),
)
def test_patches_lie_inside_and_apart_and_are_never_empty(place, mpp, retrieval, count):
    left, top, width, height = place
    xy_px = (left, top) + np.random.default_rng(0).uniform(0.01, 0.99, (200, 2)) * (width, height)
    region = Box(left, top, left + width, top + height)
    scene = scene_of(nuclei_at(xy_px * mpp, 0), box=region, um_per_px=(mpp, mpp))
    boxes = retrieve(scene, Method.named(retrieval=retrieval, patches=count))
    assert len(boxes) <= count
    totals = [box.holds(scene.xy_px).sum() for box in boxes]
    assert all(totals)
    if retrieval == "question":
        assert boxes or not count
    for box in boxes:
        assert left <= box.left < box.right <= region.right
        assert top <= box.top < box.bottom <= region.bottom
    for a, b in itertools.combinations(boxes, 2):
        assert a.right <= b.left or b.right <= a.left or a.bottom <= b.top or b.bottom <= a.top


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"preset": "best"}, "default or paper"),
        ({"mode": "vote"}, "answer, description, concatenate"),
        ({"preset": "paper", "patches": 10}, "grid has nine"),
        ({"patch_um": float("nan")}, "32 to 4096"),
    ],
)
def test_a_wrong_choice_names_the_right_ones(choices, message):
    with pytest.raises(PathRagError, match=message):
        Method.named(**choices)
