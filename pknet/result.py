"""What PKNet answers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels from the top left corner."""


@dataclass(frozen=True)
class Grounding:
    box_xyxy: Box
    """The best box, in the image's pixels. There is always one, so look at `present` too."""
    score: float
    """From 0 to 1: the presence head's, or for the released weights the box's steadiness."""
    present: bool
    """Whether the score reaches the threshold of these weights."""
    knowledge: tuple[str, ...]
    """The sentences that the network was given beside the expression."""
    unused: tuple[str, ...] = ()
    """Always empty: a word that the weights never learned is refused."""
    notes: tuple[str, ...] = ()
    """Limits that whoever reads the result should see."""


@dataclass(frozen=True)
class Located:
    """What the network says of one image."""

    box_xyxy: Box
    presence: float | None
    """None for the released network, which has no such head."""
    match: "NDArray[np.float32] | None"
    """The chance that the text holds in each cell of a square grid laid over the image."""
