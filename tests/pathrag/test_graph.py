import io

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from pathrag import PathRagError
from pathrag.features import ResNetFeatures, detector_features
from pathrag.graph import CellGraph
from pathrag.nuclei.detector import NucleiDetector
from pathrag.scene import Box

FRAME = Box(0, 0, 200, 100)


def graph_of(xy):
    xy = np.array(xy, float).reshape(-1, 2)
    return CellGraph.build(xy, np.ones((len(xy), 3)), FRAME)


def test_an_edge_of_exactly_50_px_is_kept_and_one_of_0_is_not():
    graph = graph_of([(0, 0), (50, 0), (100.5, 0), (150, 90), (150, 90)])
    assert graph.edge_index.T.tolist() == [[0, 1], [1, 0]]
    assert graph.features[3].tolist() == pytest.approx([1, 1, 1, 0.75, 0.9])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 60))
def test_edges_go_to_the_five_nearest(count):
    xy = np.random.default_rng(count).uniform(0, 200, (count, 2))
    distances = np.linalg.norm(xy[:, None] - xy, axis=2)
    expected = [
        [i, j] for i, row in enumerate(distances) for j in row.argsort()[1:6] if row[j] <= 50
    ]
    assert graph_of(xy).edge_index.T.tolist() == expected


def test_the_file_needs_no_pickle():
    file = io.BytesIO()
    graph_of([(0, 0), (3, 4)]).save(file, np.array([1, 0]), ["A", "B"], source="test")
    saved = np.load(io.BytesIO(file.getvalue()))
    assert saved["label_names"][saved["labels"]].tolist() == ["B", "A"]
    assert (saved["format_version"], saved["source"]) == (1, "test")
    assert torch.from_numpy(saved["edge_index"]).dtype is torch.long


def test_detector_features_are_those_of_the_cell_under_each_centre():
    rgb = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)
    detector = NucleiDetector()
    found = detector_features(detector, rgb, np.array([[82.0, 14.0]]))
    assert found[0] == pytest.approx(detector.feature_maps([rgb])[0][0, :, 3, 20].numpy(), abs=1e-3)


def test_resnet_features_depend_on_the_72_px_around_a_centre_alone(tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
    )
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    features, xy = ResNetFeatures(str(tmp_path)), np.array([[100, 40], [0, 0]])
    rgb = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)
    before = features(rgb, xy)
    rgb[:, :64] = rgb[:, 136:] = rgb[76:] = 0
    after = features(rgb, xy)
    assert before.shape == (2, 16)
    assert after[0] == pytest.approx(before[0])
    assert after[1] != pytest.approx(before[1])


def test_a_folder_without_a_resnet(tmp_path):
    with pytest.raises(PathRagError, match="as a ResNet"):
        ResNetFeatures(str(tmp_path))
