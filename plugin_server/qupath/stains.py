"""The stain vectors of a project's entry, read from its data.qpdata without a JVM.

QuPath writes the image's type, and then its stains as one JSON string, before its workflow and its
objects. The workflow holds earlier stains in the same form, so only the first string counts.
"""

import json
import re
from pathlib import Path

from pathrag.immunostain.colours import StainVectors

_HEAD_BYTES = 1 << 18
_STAINS = re.compile(
    rb"qupath\.lib\.color\.ColorDeconvolutionStains.{0,64}?"
    rb'(\{"Name" : .*?"Background" : "[^"]*"\})',
    re.DOTALL,
)
_UNSET = 0.651, 0.701, 0.290, 0.269, 0.568, 0.778, 255, 255, 255
"""What QuPath gives every image of haematoxylin and DAB."""


def stain_vectors_in(data_file: Path) -> tuple[float, ...]:
    """Nine numbers, if the user has set the colours of haematoxylin and DAB. Otherwise none."""
    try:
        with data_file.open("rb") as file:
            found = _STAINS.search(file.read(_HEAD_BYTES))
        if not found:
            return ()
        stains = json.loads(found[1].decode(errors="replace"))
        if stains["Stain 2"].strip().upper() != "DAB":
            return ()
        words = " ".join(stains[key] for key in ("Values 1", "Values 2", "Background")).split()
        values = tuple(round(float(word), 3) for word in words)
    except (OSError, ValueError, KeyError):
        return ()
    return values if values != _UNSET and StainVectors.of(values) else ()
