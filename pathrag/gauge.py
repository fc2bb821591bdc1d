"""What a scene's tissue map is asked, and what comes of measuring."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pathrag.parts import Places

Points = NDArray[np.floating]


class Disc(NamedTuple):
    """A round field, in µm from the scene's origin, and how many nuclei were counted in it."""

    x_um: float
    y_um: float
    mm2: float
    nuclei: int


class Gauge(Protocol):
    """Measures on a tissue map. Every area is of tissue within the scene, in mm²."""

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the tissue model."""

    @property
    def tumour_classes(self) -> tuple[str, ...]:
        """The classes that stand for tumour. Empty if the model has no such class."""

    @property
    def stroma_classes(self) -> tuple[str, ...]:
        """Stroma and its immune infiltrate, as far as the model has them."""

    @property
    def knows_tumour(self) -> bool:
        """Whether the model tells tumour from benign epithelium."""

    def composition(self, box: tuple[int, int, int, int] | None = None) -> dict[str, float]:
        """The area of each class, `Unknown` too, in the scene or in a box of its pixels."""

    def mm2(self, places: Places) -> float:
        """The area that lies in all of `places`."""

    def holds(self, places: Places, xy_um: Points) -> NDArray[np.bool_]:
        """Which of the points lie in all of `places`."""

    def pieces(self, places: Places, xy_um: Points) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The area of each connected piece of `places`, and how many of the points it holds."""

    def samples_px(self, places: Places) -> Points:
        """Points spread evenly over `places`, in the scene's pixels."""

    def hottest(self, xy_um: Points, mm2: float) -> Disc | None:
        """The round field of that area that holds the most points. None if there are none."""


@dataclass(frozen=True)
class Finding:
    """What measuring gave for one question."""

    text: str
    exact: bool = False
    """Whether `text` answers the very question. If not, it says why, and there is no value."""
    value: float | None = None
    unit: str | None = None
    zones: tuple[tuple[str, Places], ...] = ()
    """The parts of the tissue that were measured, each with a few words for it."""
    field: Disc | None = None


class UnmeasuredError(Exception):
    """Carries the sentence that says why there is no number."""
