"""Any ONNX classifier or segmenter, with its card."""

import json

import numpy as np
import onnx
import pytest
import shapely
from onnx import TensorProto, helper

from plugin_server import errors
from plugin_server.models.published.runners import providers_for
from tests.plugin_server.models.published.made import dot_reader, dotted, write_onnx
from tests.plugin_server.operations.tissue.test_map_tissue import outlines

MARK = shapely.box(150, 170, 430, 330)


def segmenter(path, stride=1, rim=0, **card):
    """It calls tumour whatever has an odd level of red, and may reduce or trim its output."""
    nodes = [
        helper.make_node("Mod", ["x", "two"], ["odd"], fmod=1),
        helper.make_node("Conv", ["odd", "kernels", "bias"], ["all"], strides=[stride] * 2),
        helper.make_node("Slice", ["all", "starts", "ends", "axes"], ["y"]),
    ]
    constants = {
        "two": np.float32(2),
        "kernels": np.float32([[10, 0, 0], [0, 0, 0]])[..., None, None],
        "bias": np.float32([0, 5]),
        "starts": [rim] * 2,
        "ends": [-rim or 9999] * 2,
        "axes": [2, 3],
    }
    usual = {"kind": "segmenter", "class_names": ["Tumor", "Stroma"], "output": "logits"}
    return write_onnx(path, nodes, constants, **usual | {"input_max": 255} | card)


@pytest.fixture(scope="module")
def marked(write_slide, tissue):
    pixels = tissue & 254
    pixels[170:330, 150:430, 0] |= 1
    return write_slide(pixels)


def assert_outlines_the_mark(features):
    drawn = outlines(features)
    expected = shapely.union_all(list(drawn.values())) & MARK
    assert expected.area > MARK.area / 2
    assert (drawn["Tumor"] & expected).area > 0.85 * expected.area
    assert MARK.buffer(8).covers(drawn["Tumor"])
    assert not drawn["Stroma"].intersects(MARK.buffer(-8))


@pytest.mark.parametrize(
    "options",
    [
        {"margin_px": 16},
        {"stride": 2, "margin_px": 32, "output_covers": "patch"},
        {"rim": 32, "margin_px": 32, "output_covers": "centre"},
        {"patch_px": 1200},
    ],
)
def test_a_segmenters_classes_land_where_its_pixels_are(client, marked, tmp_path, options):
    model = segmenter(tmp_path / "m.onnx", **options)

    assert_outlines_the_mark(client.tissue(marked, tissue_model=model).features)


@pytest.mark.slow
def test_a_segmenter_runs_through_the_commands(run_process, marked, tmp_path):
    segmenter(tmp_path / "m.onnx", margin_px=16)
    model = "--tissue-model", "m.onnx"

    runs = [
        run_process("tissue", marked, *model, "-o", "map.geojson"),
        run_process("find", marked, "stroma next to tumour", *model, "-o", "found.geojson"),
        run_process("scan", marked.parent, "-o", "run", "--measure", *model),
    ]

    assert [done.returncode for done in runs] == [0] * 3, [done.stderr for done in runs]
    mapped, found = (json.loads((tmp_path / f"{n}.geojson").read_text()) for n in ("map", "found"))
    assert_outlines_the_mark(mapped["features"])
    assert found["features"]
    header, row = (tmp_path / "run/measurements.csv").read_text().splitlines()
    mm2 = float(dict(zip(header.split(","), row.split(","), strict=False))["tumor_mm2"])
    assert mm2 == pytest.approx(mapped["slidequery"]["areas_mm2"]["Tumor"], 0.01)


def test_bytes_with_channels_last_and_a_fixed_batch(client, write_slide, tissue, tmp_path):
    nodes = [
        helper.make_node("Slice", ["x", "starts", "ends", "axes"], ["dot"]),
        helper.make_node("Cast", ["dot"], ["level"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["level", "middle"], ["y"]),
    ]
    constants = {"starts": [0] * 3, "ends": [1] * 3, "axes": [1, 2, 3], "middle": np.float32(128)}
    card = {"kind": "classifier", "class_names": ["Tumor"], "output": "logits", "input_max": 255}
    shape, logits = (3, 128, 128, 3), np.arange(16).reshape(4, 4) % 5 - 2
    model = write_onnx(tmp_path / "m.onnx", nodes, constants, shape, TensorProto.UINT8, **card)
    slide = write_slide(dotted(tissue, (logits + 128) / 255))

    tiles = client.tissue(slide, tissue_model=model, tiles=True).features

    assert len(tiles) > 9
    for tile in tiles:
        column, row = np.array(tile["geometry"]["coordinates"][0][0], int) // 128
        expected = 1 / (1 + np.exp(-logits[row, column]))
        assert tile["properties"]["measurements"] == {"prob_Tumor": pytest.approx(expected, 1e-4)}


@pytest.mark.parametrize(
    ("make", "card", "named"),
    [
        (dot_reader, {"pixel_size_um": None}, "pixel_size_um"),
        (dot_reader, {"output": None}, "output"),
        (dot_reader, {"format_version": 2}, "format_version"),
        (dot_reader, {"patch_size": 224}, "patch_size"),
        (dot_reader, {"margin_px": 64}, "margins"),
        (dot_reader, {"mean": [124, 116, 104]}, "input_max"),
        (dot_reader, {"classes.Tumour.role": "tumour"}, "Tumour"),
        (dot_reader, {"classes.Tumor.role": "bad"}, "role"),
        (dot_reader, {"class_names": ["a", "b"]}, "2 scores"),
        (dot_reader, {"input_max": 255}, "probabilities"),
        (dot_reader, {"shape": (1, 3, 224, 224)}, "224"),
        (segmenter, {"kind": "classifier"}, "2 scores"),
        (segmenter, {"output": "probabilities"}, "probabilities"),
        (segmenter, {"stride": 2, "margin_px": 32}, "output_covers"),
        (segmenter, {"outlined": True}, "classifier"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(client, marked, tmp_path, make, card, named):
    with pytest.raises(errors.RequestError, match=named):
        client.tissue(marked, tissue_model=make(tmp_path / "m.onnx", **card))


def test_the_softmax_is_not_taken_twice(client, marked, tmp_path):
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["colour"]),
        helper.make_node("Softmax", ["colour"], ["y"], axis=1),
    ]
    card = {"kind": "classifier", "class_names": ["a", "b", "c"], "output": "logits"}

    with pytest.raises(errors.RequestError, match="probabilities"):
        client.tissue(marked, tissue_model=write_onnx(tmp_path / "m.onnx", nodes, {}, **card))


@pytest.mark.parametrize("fault", ["no card", "damaged", "second file"])
def test_files_that_are_incomplete_are_refused(client, marked, tmp_path, fault):
    model = segmenter(tmp_path / "m.onnx")
    if fault == "no card":
        model.with_suffix(".toml").unlink()
    elif fault == "damaged":
        model.write_bytes(model.read_bytes()[:99])
    else:
        onnx.save(onnx.load(model), model, save_as_external_data=True, size_threshold=0)

    with pytest.raises(errors.RequestError) as raised:
        client.tissue(marked, tissue_model=model)

    assert raised.value.facts["model"] == "m.onnx"


def test_a_gpu_is_used_where_onnx_runtime_has_a_provider_for_it():
    cpu, cuda = "CPUExecutionProvider", "CUDAExecutionProvider"

    assert providers_for("cuda:1", [cuda, cpu]) == [(cuda, {"device_id": 1}), cpu]
    assert providers_for("cuda:1", [cpu]) == providers_for("cpu", [cuda, cpu]) == [cpu]
