"""A nuclei model's file, and the sizes that its network fixes. Reading one needs no torch."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from pathrag.errors import WeightsError

FORMAT = "slidequery-nuclei/2"
CONTOURS = "contours."
"""The prefix of the contour head's arrays."""
STRIDE = 4
"""Input pixels to one cell of the output maps."""
SIDE_MULTIPLE = 16
"""The height and width of an input must be multiples of this."""
FEATURE_WIDTH = 32
MEAN, SPREAD = 180, 60
"""What is taken from each pixel, and what it is then divided by."""
USUAL_RADIUS_PX, LOG_LIMIT = 6.5, 2
"""A ray is the usual radius times e to the head's output, which is kept within the limit."""
Range = tuple[float, float]


class NucleiModelFile(NamedTuple):
    """The arrays are named as torch names them."""

    arrays: dict[str, NDArray[Any]]
    threshold: float
    """The confidence above which a peak counts as a nucleus."""
    ranges: dict[str, Range]
    """Of the values before and after each convolution, for running it in 8 bits."""


def read_model(path: Path) -> NucleiModelFile:
    """Read a weights file. Raises `WeightsError`."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT or not {"threshold", "ranges"} <= metadata.keys():
                raise WeightsError(path, f"its format is not {FORMAT}")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        threshold, ranges = float(metadata["threshold"]), json.loads(metadata["ranges"])
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise WeightsError(path, str(error).splitlines()[0]) from error
    return NucleiModelFile(arrays, threshold, ranges)
