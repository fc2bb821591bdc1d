"""Where black or brown is ink, carbon, melanin or the like, by a small convolutional network.

It goes by grain, shade and surroundings, so a smooth pigment of DAB's colour passes, and DAB in
dull granules may not. `recipes.immunostain.pigment` trains it. It runs in NumPy, since the process
that counts the stained area has no torch.
"""

from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from pathrag.immunostain.colours import Floats, Rgb, Triple

WEIGHTS = Path(__file__).with_name("pigment.safetensors")
STRIDES, DILATIONS = (4, 2), (1, 2, 4)
"""Of the layers that shrink the image, and of the residual ones that follow."""
STEP_PX = 8
_OPPONENTS = np.array([[1 / 3, -3, -2], [1 / 3, 0, 4], [1 / 3, 3, -2]], np.float32)
_FLARE = 10


def inputs_of(rgb: Rgb, glass: Triple | Floats) -> Floats:
    """How dark, how brown and how pink each pixel is."""
    logs = np.log(rgb.reshape(-1, 3) + np.float32(_FLARE))
    values = (logs @ _OPPONENTS).reshape(-1, 3 * rgb.shape[-2])
    of_glass = np.log(np.asarray(glass, np.float32) + _FLARE) @ _OPPONENTS
    values -= np.tile(of_glass, rgb.shape[-2])  # By rows, which is much quicker than by pixels.
    values *= np.float32(-1 / np.log(10))
    return np.asarray(values.reshape(rgb.shape))


def pigment_probabilities(rgb: Rgb, glass: Triple) -> Floats:
    """For each square of `STEP_PX` of an image at 0.5 µm/px."""
    weights = _weights()
    spare = [(0, -side % STEP_PX) for side in rgb.shape[:2]]
    values = inputs_of(np.pad(rgb, [*spare, (0, 0)], "edge"), glass)
    for number, stride in enumerate(STRIDES):
        kernel, bias = (weights[f"shrinking.{number}.{part}"] for part in ("weight", "bias"))
        rows, columns = len(values) // stride, values.shape[1] // stride
        squares = values.reshape(rows, stride, columns, -1).swapaxes(1, 2)
        matrix = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
        values = (squares.reshape(rows * columns, -1) @ matrix + bias).clip(0)
        values = values.reshape(rows, columns, -1)
    for number, step in enumerate(DILATIONS):
        kernel, total = (weights[f"widening.{number}.{part}"] for part in ("weight", "bias"))
        wider = np.pad(values, [(step, step), (step, step), (0, 0)])
        for row, column in product(range(3), repeat=2):
            shifted = wider[row * step :, column * step :][:rows, :columns]
            total = total + shifted @ np.ascontiguousarray(kernel[:, :, row, column].T)
        values = values + total.clip(0)
    logits = values @ weights["head.weight"].ravel() + weights["head.bias"]
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


@cache
def _weights() -> dict[str, Floats]:
    return load_file(WEIGHTS)
