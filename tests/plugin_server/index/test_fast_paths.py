"""What the index and a server keep or skip, against the plain way."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from pathrag.tissue import outlines
from plugin_server.api.requests import SlideRequest
from plugin_server.core.jobs import Job
from plugin_server.evaluate import distances, tracing
from plugin_server.evaluate.distances import Edge, edge_points
from plugin_server.index import snapshots
from plugin_server.index.layer import Layer
from plugin_server.study.nuclei_sources import DetectedNuclei


def patchy_mask(rng, share):
    return np.kron(rng.random((9, 13)) < share, np.ones((7, 5), bool))


@pytest.mark.parametrize("seed", range(12))
def test_points_settled_by_blocks_are_those_that_their_distances_settle(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    mask, cell_um = patchy_mask(rng, seed / 60), tuple(rng.uniform(6, 10, 2))
    edge = Edge(edge_points(mask, cell_um), mask.shape, cell_um)
    xy_um, distance_um = rng.uniform(-60, 700, (4000, 2)), rng.uniform(1, 250)
    monkeypatch.setattr(distances, "PIECE", 1)

    assert np.array_equal(edge.reaches(xy_um, distance_um), edge.distances(xy_um) <= distance_um)


@pytest.mark.parametrize("seed", range(8))
def test_a_map_in_bands_has_the_specks_and_edges_of_the_whole(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, (41, 30), p=[0.5, 0.3, 0.1, 0.1]).astype(np.uint8)
    whole = outlines.without_specks(labels), edge_points(labels > 0, (8, 9))
    for module in outlines, distances:
        monkeypatch.setattr(module, "_BAND_CELLS", 30 * seed)

    assert np.array_equal(outlines.without_specks(labels), whole[0])
    assert np.array_equal(edge_points(labels > 0, (8, 9)), whole[1])


def test_nuclei_typed_in_pieces_get_the_types_of_all_at_once(
    client, strip, write_slide, monkeypatch
):
    slide = write_slide(np.ascontiguousarray(strip.swapaxes(0, 1)))
    whole = client.nuclei(slide).features.nuclei
    monkeypatch.setattr("plugin_server.study.cell_types.PIECE", 1)

    in_pieces = client.nuclei(slide).features.nuclei

    assert np.ptp(whole.xy_um[:, 1]) > 1024
    assert in_pieces.probabilities == pytest.approx(whole.probabilities, abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_remembered_outlines_are_the_traced_ones(seed, monkeypatch):
    mask = patchy_mask(np.random.default_rng(seed), 0.3 * seed)
    monkeypatch.setattr(tracing, "WORTH_REMEMBERING_CELLS", 1)
    tracing.polygons_around(mask)
    if mask.any():
        monkeypatch.setattr(tracing, "trace_mask", None)

    again = tracing.polygons_around(mask)

    assert list(shapely.to_wkb(again)) == [each.wkb for each in outlines.trace_mask(mask)]


def test_kept_types_are_those_of_typing_again(fresh, cache, strip, write_slide, monkeypatch):
    def results():
        monkeypatch.setattr("plugin_server.study.nuclei_sources.recent", snapshots._Recent())
        return client.find(slide, "stromal cells").geojson(), client.measure(slide).summary

    client, slide = fresh(), write_slide(strip)
    plain = results()
    monkeypatch.setattr("plugin_server.study.nuclei_sources._WORTH_REMEMBERING_TILES", 1)

    assert plain[0]["features"]
    assert results() == plain
    [kept] = cache.glob("*.zarr/snapshots/types-*")
    with monkeypatch.context() as patch:
        patch.setattr(DetectedNuclei, "typed", None)
        assert results() == plain
    kept.write_bytes(b"damage")
    assert results() == plain


class Numbering(Layer):
    """Gives each tile its column, and notes the size of each batch."""

    def __init__(self, layers, size):
        super().__init__(layers.folder, "numbering", {"size": size}, layers.grid.shape, (), "uint8")
        self.size, self.batches = size, []

    def input_of(self, view):
        return view.tile.column or None

    def batch_size(self, pool):
        return self.size

    def task(self, inputs):
        self.batches += [len(inputs)] if inputs else []
        return SimpleNamespace(run=lambda worker: inputs)

    def value_of(self, view, output):
        return np.uint8(output or 0)


def test_a_layer_of_small_batches_leaves_the_others_theirs(engine, write_slide, monkeypatch):
    slide = write_slide(np.full((16, 12 * 1024, 3), 241, np.uint8))
    monkeypatch.setattr(engine.pool, "map", lambda tasks, _: (task.run(None) for task in tasks))

    with engine.study(SlideRequest(slide=str(slide)), Job(trusted=True)) as study:
        layers = [Numbering(study.layers, size) for size in (1, 8, 3)]
        study.layers.fill(*layers)
        values = [[int(it) for it in study.layers.read(layer).values()] for layer in layers]

    assert [layer.batches for layer in layers] == [[1] * 11, [8, 3], [3, 3, 2, 3]]
    assert values == [list(range(12))] * 3


def test_a_search_imports_no_part_of_scipy_once_all_is_kept(strip, write_slide):
    """Importing them takes longer than the search does."""
    script = (
        "import sys, plugin_server\n"
        "from plugin_server.study import bands, nuclei_sources, study\n"
        "bands.WORTH_KEEPING = study._WORTH_KEEPING_TILES = 1\n"
        "nuclei_sources._WORTH_REMEMBERING_TILES = 1\n"
        "with plugin_server.connect() as client:\n"
        "    assert client.find(sys.argv[1], 'stromal cells').features\n"
        "print([it for it in sys.modules if it in ('scipy.special', 'scipy.sparse')])"
    )
    command = [sys.executable, "-c", script, write_slide(strip)]

    first, second = (subprocess.check_output(command, text=True).strip() for _ in range(2))

    assert first != "[]"
    assert second == "[]"
