"""The first convolutions of a tissue network, regrouped so that ONNX Runtime runs them quickly.

On three channels they take a slow kernel, and a third of the network's time. So four pixels of a
row go in as twelve channels, and two come out. The sums are of the same integers as before.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_STEM_SHAPE = 3, 7, 7
"""Of each filter of a stem, whose stride is 2 and whose padding is 3."""


def with_quick_stems(model: bytes) -> bytes:
    """An ONNX model that gives the same for images whose width is a multiple of four."""
    network = onnx.load_from_string(model)
    constants = {each.name: each for each in network.graph.initializer}
    for node in [each for each in network.graph.node if each.op_type == "QLinearConv"]:
        kernel = constants[node.input[3]]
        if tuple(kernel.dims[1:]) != _STEM_SHAPE:
            continue
        filters = numpy_helper.to_array(kernel)
        wide = np.zeros((2, len(filters), 3, 7, 12), np.int8)
        wide[0, ..., 1:8] = wide[1, ..., 3:10] = filters
        grouped = wide.reshape(-1, 3, 7, 3, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 7, 3)
        kernel.CopyFrom(numpy_helper.from_array(grouped, kernel.name))
        for each in (constants[node.input[at]] for at in (4, 5, 8)):  # scales, zeros and bias
            each.CopyFrom(
                numpy_helper.from_array(np.tile(numpy_helper.to_array(each), 2), each.name)
            )
        del node.attribute[:]
        shape = {"strides": [2, 1], "pads": [3, 1, 3, 1]}
        node.attribute.extend(helper.make_attribute(*each) for each in shape.items())
        fours, pairs = f"{node.name} fours", f"{node.name} pairs"
        _regroup(network.graph, node.input[0], fours, 12)
        _regroup(network.graph, pairs, node.output[0], len(filters))
        node.input[0], node.output[0] = fours, pairs
    return bytes(network.SerializeToString())


def _regroup(graph: onnx.GraphProto, source: str, result: str, channels: int) -> None:
    """Read the same bytes with another number of channels to a pixel.

    ONNX Runtime sorts the nodes. It holds channels last, and so drops both transpositions.
    """
    pixels, shape, regrouped = (f"{result} {part}" for part in ("pixels", "shape", "regrouped"))
    graph.initializer.append(numpy_helper.from_array(np.array([0, 0, -1, channels]), shape))
    graph.node.append(helper.make_node("Transpose", [source], [pixels], perm=[0, 2, 3, 1]))
    graph.node.append(helper.make_node("Reshape", [pixels, shape], [regrouped]))
    graph.node.append(helper.make_node("Transpose", [regrouped], [result], perm=[0, 3, 1, 2]))
