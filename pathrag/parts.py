"""The parts that a question of number is made of: cells, places and a quantity."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

HPF_MM2 = 0.237
"""A high-power field: 0.55 mm across, as with a 40× objective and field number 22."""
LYMPHOCYTE_UM2 = 78.54
"""What one lymphocyte covers in a TIL score: a disc 10 µm across."""
SMALLEST_GROUND_MM2 = 0.001
"""On less tissue than this, a density or a share would be noise."""


class Site(Enum):
    """What a `Place` is measured from."""

    CLASSES = auto()
    """Some classes of the tissue model."""
    TUMOUR = auto()
    """The model's class for tumour, or else all epithelium."""
    STROMA = auto()
    """Stroma with the immune infiltrate in it."""
    BULK = auto()
    """The tumour's nests with what lies between them."""
    BORDER = auto()
    """The line where the bulk meets other tissue."""
    MARGIN = auto()
    """The band along that line."""
    CENTRE = auto()
    """The bulk without the margin."""
    NUCLEI = auto()
    """The centres of some nuclei."""


@dataclass(frozen=True)
class Place:
    """A site, or with distances what lies more than `least_um` and up to `most_um` from it."""

    site: Site
    classes: tuple[str, ...] = ()
    """The tissue model's classes, for `Site.CLASSES` and `Site.STROMA`."""
    cells: "Cells | None" = None
    """For `Site.NUCLEI`."""
    least_um: float | None = None
    most_um: float | None = None
    outside: bool = False
    """All other tissue is meant."""

    @property
    def is_plain(self) -> bool:
        """Whether it is the site itself."""
        return self.least_um is None and self.most_um is None and not self.outside


Places = tuple[Place, ...]
"""What lies in all of them. None at all is the whole of the tissue."""


@dataclass(frozen=True)
class Cells:
    """Nuclei that a question names."""

    classes: tuple[str, ...] = ()
    """Names that such a class may have, in lower case. Empty means every nucleus."""
    nearest: str = ""
    """The detector's class that comes closest, if it has none of `classes`."""
    limit: str = ""
    """How `nearest` differs from what was asked. Its figure then does not count as the answer."""
    remark: str = ""
    """What the reader should know of a figure that does count as the answer."""
    sites: tuple[Site, ...] = ()
    """Where nuclei of `nearest` must lie to be what was asked. With a map, that lifts `limit`."""
    places: Places = ()
    others: bool = False
    """All nuclei but these are meant."""


Lexicon = Callable[[str], Cells | Place | None]
"""Gives the meaning of a whole phrase in lower case, or None if it names nothing measured."""


class Quantity(Enum):
    COUNT = auto()
    DENSITY = auto()
    SHARE = auto()
    RATIO = auto()
    SIZE = auto()
    COMMONEST = auto()
    COVER = auto()
    """The share of an area that lymphocytes cover, as in a TIL score."""
    PEAK = auto()
    """In the hottest field."""
    ANY_CELLS = auto()
    AREA = auto()
    AREA_SHARE = auto()
    AREA_RATIO = auto()
    ISLANDS = auto()
    ANY_TISSUE = auto()
    COMPOSITION = auto()


class Bound(NamedTuple):
    """A comparison with a number, such as "at least 100"."""

    words: str
    """"at least", "more than", "at most" or "less than"."""
    number: float
    unit: str = ""
    """"%", "mm²", "per mm²" or nothing."""

    def holds(self, value: float) -> bool:
        """Whether `value` meets it."""
        if value == self.number:
            return self.words.startswith("at ")
        return (value > self.number) == (self.words in ("at least", "more than"))


class Field(NamedTuple):
    """An area that a density is given for, or that a hotspot has."""

    mm2: float = 1.0
    words: str = "mm²"


@dataclass(frozen=True)
class Asked:
    """A question that asks for a measurement. With no `quantities`, that is not measured."""

    quantities: tuple[Quantity, ...] = ()
    subjects: tuple[Cells, ...] = ()
    tissues: tuple[Places, ...] = ()
    among: Cells = Cells()
    """The nuclei of which a share is taken."""
    within: Places = ()
    """The tissue of which a share is taken."""
    per_field: Field | None = None
    per_cells: float | None = None
    """As in "per 100 epithelial cells"."""
    hottest: Field | None = None
    bound: Bound | None = None
    """A question of yes or no compares with this. Islands have so many cells."""
    leans: str = ""
    """"more" or "fewer", if the question asks whether the first is that than the second."""
    words: frozenset[str] = frozenset()
    """All of the question's words, some of which choose among figures: "mean", "diameter"."""
    by_class: bool = False
    wants_more: bool = False
    """It also asks for something that no number gives, such as a description."""
    whole: bool | None = None
    """Whether it speaks of the whole slide or of a selection. None if it says neither."""

    @property
    def tissue_classes(self) -> set[str]:
        """The tissue model's classes that it names, as subjects or as places."""
        nuclei = (cells.places for cells in (*self.subjects, self.among))
        every = (*self.tissues, self.within, *nuclei)
        return {name for places in every for place in places for name in place.classes}

    @property
    def is_open(self) -> bool:
        """Whether it asks what is there, which a model may speak to as well."""
        kinds = Quantity.ANY_CELLS, Quantity.ANY_TISSUE, Quantity.COMPOSITION
        return any(quantity in kinds for quantity in self.quantities)
