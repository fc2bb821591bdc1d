import json

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely.geometry import mapping

from plugin_server.annotations.own_nuclei import read_own_nuclei
from plugin_server.errors import AccessError, RequestError


def detection(x, y, name=None, side=10, kind="detection", **more):
    named = {"classification": {"name": name, "color": [0, 0, 0]}} if name else {}
    outline = shapely.box(x - side / 2, y - side / 2, x + side / 2, y + side / 2)
    properties = {"objectType": kind, **named}
    return {"type": "Feature", "geometry": mapping(outline), "properties": properties, **more}


@pytest.fixture
def saved(tmp_path):
    def save(features, encoding="utf-8"):
        (tmp_path / "nuclei.geojson").write_text(json.dumps(features), encoding)
        return tmp_path / "nuclei.geojson"

    return save


def test_the_shapes_that_qupath_exports(saved):
    nested = detection(20, 20, "Tumor")
    region = detection(250, 250, side=500, kind="annotation")
    region["properties"]["childObjects"] = [nested]
    derived = detection(40, 20)
    derived["properties"]["classification"] = {"names": ["Tumor", "Positive"]}
    nucleus = detection(61, 21, side=4)["geometry"]
    cells = [
        detection(60, 20, kind="cell", nucleusGeometry=nucleus),
        detection(80, 20, kind="cell"),
    ]
    own = read_own_nuclei(saved([region, nested, derived, *cells], "utf-16"))
    assert (own.x, own.area) == ([20, 40, 61, 80], [100, 100, 16, 0])
    names = [own.classes[label] for label in own.label]
    assert names == ["Tumor", "Tumor: Positive", "Unclassified", "Unclassified"]


def test_files_written_by_qupath(shared):
    for name in ("feature_collection", "bare_array", "child_objects"):
        assert len(read_own_nuclei(shared / "qupath" / "fixtures" / f"{name}.geojson").x) == 1


def test_they_replace_the_detector_here_and_on_a_server(client, remote, slide, saved):
    immune = [detection(400 + 12 * i, 450, "Immune cells") for i in range(7)]
    path = saved([*immune, *(detection(20 + 12 * i, 30) for i in range(9))])
    for caller in (client, remote):
        summary = caller.ask(slide, "Any inflammation?", nuclei=path, vlm="none").summary
        assert summary.measured.counts == {"Immune cells": 7, "Unclassified": 9}
        assert summary.measured.median_nucleus_um2["Immune cells"] == 25
        assert [patch.counts["Immune cells"] for patch in summary.evidence] == [7]
    assert summary.measured.area_mm2 == pytest.approx(client.tissue(slide).summary.tissue_mm2, 1e-3)
    wider = client.ask(slide, "How many lymphocytes?", nuclei=path).summary
    assert wider.conclusion == 'Counted: 7 "Immune cells" nuclei.'
    part = client.ask(slide, "How many cells?", nuclei=path, region=(0, 0, 100, 100)).summary
    assert part.conclusion == "Counted: 7 nuclei."


def test_nuclei_of_one_annotation_give_a_density_only_there(client, slide, saved):
    places = np.mgrid[110:300:20, 210:400:20].reshape(2, -1).T.tolist()
    own = {"nuclei": saved([detection(x, y, "Lymphocyte") for x, y in places])}

    for region, per_mm2 in (None, None), ((100, 200, 200, 200), pytest.approx(10_000, rel=0.1)):
        answer = client.ask(slide, "Lymphocytes per mm2?", region=region, **own).summary
        table = client.measure(slide, region=region, **own).summary

        assert (answer.value, answer.measured.per_mm2.get("Lymphocyte")) == (per_mm2, per_mm2)
        assert (table.rows[0]["nuclei"], table.rows[0]["nuclei_per_mm2"]) == (100, per_mm2)
        assert ("uncovered" in [note.code for note in table.coded_notes]) == (region is None)


def test_a_class_answers_to_its_synonyms(client, slide, saved):
    names = ["Neoplastic"] * 3 + ["CAF"] * 2 + ["Inflammatory"]
    path = saved([detection(20 + 12 * n, 30, name) for n, name in enumerate(names)])
    questions = "tumour cells", "cancer-associated fibroblasts", "immune cells", "lymphocytes"
    answers = [client.ask(slide, f"How many {each}?", nuclei=path).summary for each in questions]
    assert [answer.value for answer in answers] == [3, 2, 1, 1]
    assert '"Inflammatory" nuclei' in answers[-1].conclusion


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([], "holds no nuclei"),
        ({"x": 1}, "not valid GeoJSON"),
        ([detection(9, 9), detection(30, 9, type="feature")], "has the type 'feature'"),
        ([detection(9000, 9000)], "off the slide"),
        ([detection(250, 250, side=400, kind="annotation")], "are regions"),
    ],
)
def test_files_that_are_not_this_slides_nuclei(client, slide, saved, features, message):
    with pytest.raises(RequestError, match=message):
        client.ask(slide, "How many cells?", nuclei=saved(features))


KEYS = st.sampled_from(["type", "geometry", "coordinates", "properties", "classification", "names"])
LEAVES = st.sampled_from(["Feature", "Polygon", "Point", "", None, 1, float("nan"), [1, 2]])


@settings(derandomize=True, max_examples=80, deadline=None)
@given(KEYS, st.recursive(LEAVES, lambda x: st.lists(x) | st.dictionaries(KEYS, x), max_leaves=6))
def test_any_damage_is_refused_or_harmless(tmp_path_factory, key, junk):
    feature = detection(20, 20)
    inner = {"coordinates": "geometry", "classification": "properties"}
    (feature[inner[key]] if key in inner else feature)[key] = junk
    path = tmp_path_factory.getbasetemp() / "damaged.geojson"
    path.write_text(json.dumps(feature))
    try:
        assert read_own_nuclei(path).x == [20]
    except RequestError as error:
        assert "QuPath" in str(error)


def test_the_graph_of_a_region_across_tiles(remote, client, demo_slide, tmp_path):
    def graph(region, **options):
        remote.graph(demo_slide, tmp_path / "graph.npz", region=region, **options)
        return dict(np.load(tmp_path / "graph.npz"))

    with pytest.raises(AccessError, match="loads no network"):
        remote.graph(demo_slide, tmp_path / "graph.npz", features="resnet34")
    assert not (tmp_path / "graph.npz").exists()
    assert graph((0, 2000, 100, 100))["features"].shape == (0, 34)
    made = graph((900, 900, 300, 300))
    counts = client.nuclei(demo_slide, region=(900, 900, 300, 300)).summary.counts
    assert np.bincount(made["labels"], minlength=3).tolist() == list(counts.values())
    assert made["features"].shape == (sum(counts.values()), 34)
    assert made["features"][:, -2:] * 300 + 900 == pytest.approx(made["centroids"], abs=0.01)
    source, target = made["centroids"][made["edge_index"]]
    assert np.linalg.norm(source - target, axis=1).max() <= 25 / 0.499
    assert ((source[:, 0] < 1024) != (target[:, 0] < 1024)).any()

    # Where the tissue has no say, the detector's own head must give each nucleus its class.
    from pathrag.nuclei import SHIPPED_MODELS
    from pathrag.nuclei.network import load_network

    made = graph((900, 900, 300, 300), nuclei_model="general-2")
    head = load_network(SHIPPED_MODELS["general-2"])[0].head
    logits = made["features"][:, :32] @ head.weight[3:, :, 0, 0].numpy().T + head.bias[3:].numpy()
    typed = made["labels"] < logits.shape[1]  # the last label is Unknown
    assert typed.mean() > 0.5
    assert (logits.argmax(axis=1) == made["labels"])[typed].mean() > 0.9
