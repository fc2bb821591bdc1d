"""The cell graph's short cuts, against the plain sums."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from pathrag.nuclei import Nuclei
from plugin_server.core import threads
from plugin_server.evaluate import traits
from plugin_server.evaluate.groups import Grouping
from plugin_server.index.cell_graph import NeighbourGraph
from plugin_server.operations.find import regions
from plugin_server.operations.find.regions import groups
from plugin_server.query import read_expression
from tests.plugin_server.evaluate.drawn import evaluator_of
from tests.plugin_server.operations.find.test_cells import hits_of


def patchy_graph(rng, count=900):
    """Clumps of mostly one class each, of several densities."""
    clump = rng.integers(12, size=count)
    rows = rng.uniform(0.1, 1, (count, 10)).astype(np.float32)
    rows[:, :2] = rng.uniform(0, 500, (12, 2))[clump] + rng.normal(0, 8 + 5 * clump, (2, count)).T
    rows[:, 2:5] = [rng.dirichlet(0.3 + 2 * np.eye(3)[n % 3]) for n in clump]
    rows[:, 7] += 1
    return NeighbourGraph(Nuclei.from_rows(rows))


@pytest.mark.parametrize("seed", range(12))
def test_distances_are_those_of_comparing_every_pair(seed):
    rng = np.random.default_rng(seed)
    graph, nth, limit = patchy_graph(rng), int(rng.integers(1, 7)), rng.uniform(10, 200)
    chosen, asked = rng.random((2, 900)) < [[seed / 11], [0.7]]

    found = graph.distance_to(chosen, nth, limit, asked)

    pairs = cdist(graph.nuclei.xy_um, graph.nuclei.xy_um)
    pairs[np.eye(900, dtype=bool) | ~chosen] = np.inf
    wanted = np.where(asked, np.sort(pairs)[:, nth - 1].clip(max=limit), limit)
    assert found == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_groups_are_the_components_of_the_whole_graph(seed):
    rng = np.random.default_rng(seed)
    graph, members = patchy_graph(rng), rng.random(900) < (seed / 11) ** 2

    found = groups(graph, members)

    starts, ends = np.tile(np.arange(900), 10), graph.neighbours.ravel()
    both = members[starts] & np.append(members, False)[ends]
    links = coo_array((both[both], (starts[both], ends[both])), (900, 900))
    labels = connected_components(links, directed=False)[1]
    wanted = [np.flatnonzero(labels == label).tolist() for label in set(labels[members])]
    parts = zip(found.starts, found.sizes, strict=True)
    assert sorted(found.rows[at : at + size].tolist() for at, size in parts) == sorted(wanted)


@pytest.mark.parametrize(
    "expression",
    [
        "dense lymphocytes",
        "sparse stromal cells",
        "clustered tumour cells",
        "pleomorphic nuclei",
    ],
)
def test_sparing_hopeless_nuclei_changes_no_member(expression, monkeypatch):
    graph = patchy_graph(np.random.default_rng(1), 2000)
    evaluator = evaluator_of(None, graph.nuclei)
    (target,) = read_expression(expression, evaluator.vocabulary).measured.targets

    quick = Grouping(target).fit(evaluator, graph)
    monkeypatch.setattr(traits, "_LEAST_FIT", -1)
    plain = Grouping(target).fit(evaluator, graph)

    assert (plain >= 0.5).any()
    assert np.array_equal(quick[plain >= 0.25], plain[plain >= 0.25])
    assert (quick <= plain).all()


@pytest.mark.parametrize(
    "expression",
    ["tumour cells or stromal cells", "dense lymphocytes next to tumour cells", "single cells"],
)
@pytest.mark.parametrize("piece", [7, 300])
def test_a_search_in_pieces_gives_the_boxes_of_one_made_whole(expression, piece, monkeypatch):
    def search():
        graph = patchy_graph(np.random.default_rng(1), 2000)
        return sorted(hits_of(expression, graph.nuclei), key=repr)

    whole = search()
    for module in (threads, regions):
        monkeypatch.setattr(module, "PIECE", piece)

    assert whole
    assert search() == whole
