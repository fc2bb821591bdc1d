"""What a user should know about one result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any


class Code(StrEnum):
    """What a note is about. After each meaning stand the facts that such a note may have.

    Shares run from 0 to 1. In `teach`, a note on a slide also has the fact `slide`. In `measure`,
    a note on figures that are left empty has `rows` and `columns`.
    """

    # The file and the area
    SERIES = auto()
    """One of the file's images or planes was read: `series`."""
    ORIENTATION = auto()
    """The file's orientation tag was not applied."""
    DAMAGE = auto()
    """Part of the file could not be decoded: `pixels`, `x_px`, `y_px`."""
    ROI_DETECTIONS = auto()
    """The ROI's detections were used as areas: `count`."""
    ROI_LEFT_OUT = auto()
    """Some of the ROI's objects were not used: `counts`, by kind."""
    NO_TISSUE = auto()
    """The area has no tissue."""
    # Scale and quality
    COARSE = auto()
    """The pixels are large, so nuclei are less reliable: `mpp`."""
    GIVEN_SCALE = auto()
    """The given pixel size was used, and not the file's: `mpp`, `stated_mpp`."""
    IMPLAUSIBLE_SCALE = auto()
    """The nuclei do not fit the pixel size that the user confirmed: `mpp`, `median_area_um2`."""
    STAIN = auto()
    """The stain does not look like H&E: `stain`."""
    WEAK_STAIN = auto()
    """Some tissue is faded: `share`."""
    NORMALISATION = auto()
    """Stain normalisation was asked for: `applied`."""
    FOCUS = auto()
    """Some tissue is blurred: `share`."""
    TINTED_GLASS = auto()
    """The background is tinted: `colour`, as RGB."""
    INK = auto()
    """An area was left out as ink: `area_mm2`."""
    # The words
    TUMOUR_ASSUMED = auto()
    """All epithelium was taken to be tumour, as the user stated."""
    TUMOUR_SOURCE = auto()
    """The user's regions, or the classes of the nuclei, said what the tumour is: `source`."""
    NO_TUMOUR = auto()
    """Nothing said what the tumour is, so its columns are empty."""
    STAND_IN = auto()
    """A wider or narrower class stood in for a word: `word`."""
    REWORDED = auto()
    """A language model reworded the text: `model`, `words`."""
    # The map and the nuclei
    MODEL = auto()
    """The chosen model would mislead without this caveat: `model`."""
    UNKNOWN = auto()
    """At least 5% of the tissue has no class: `share`."""
    TOO_MUCH_UNKNOWN = auto()
    """Unknown tissue leaves figures empty, and a search proves no absence: `share`."""
    UNKNOWN_NUCLEI = auto()
    """At least 5% of the nuclei have no type: `count`, `share`."""
    TOO_MANY_UNKNOWN = auto()
    """Unknown nuclei leave figures empty, and a search proves no absence: `count`, `share`."""
    TOO_FEW_NUCLEI = auto()
    """Figures are empty, since they would rest on too few nuclei."""
    MISCOUNTED = auto()
    """A model miscounts these nuclei or this tissue: figures are empty, no absence is proved."""
    DEBRIS = auto()
    """Detections in necrosis or artefacts were not counted as cells: `count`."""
    ARTEFACT = auto()
    """An area was left out as an artefact: `area_mm2`."""
    GIVEN_NUCLEI = auto()
    """Densities assume that the user's nuclei cover the region."""
    UNCOVERED = auto()
    """Densities are empty, since the user's nuclei plainly do not cover the region."""
    GIVEN_CLASSES = auto()
    """Which of the user's classes counted as a cell type: `type`, `classes`."""
    OFF_SLIDE = auto()
    """Some of the user's nuclei lie off the slide: `count`."""
    GRADING = auto()
    """How cells were graded: `marker`, `location`, `thresholds`, `stain_vectors`, `estimated`."""
    ALL_CELLS = auto()
    """Scores are over all cells, unless their names begin with `tumor_`."""
    # One operation's result
    SCATTERED = auto()
    """The regions hold only some of the matching nuclei: `held`, `count`."""
    BELOW_MIN_SCORE = auto()
    """Regions were left out for their score: `left_out`, `count`."""
    TRUNCATED = auto()
    """Only the best regions are listed: `kept`, `count`."""
    WEAK_MATCHES = auto()
    """Weak matches are listed too: `under`, a score."""
    SHAPE = auto()
    """Outlines were asked for, and the search draws boxes."""
    PKNET = auto()
    """How PKNet's weights were loaded, or how they read the expression."""
    UNSEARCHED = auto()
    """Some of PKNet's tiles could not be decoded: `tiles`."""
    EXAMPLES_LEFT_OUT = auto()
    """Some objects were not used as examples: `counts`, by kind."""
    PATCHES = auto()
    """The patches are fewer than asked for, or were chosen otherwise: `patches`, `wanted`."""
    OBLONG_PIXELS = auto()
    """The pixels are not square, so neither are embedded patches: `width_px`, `height_px`."""
    UNSUPPORTED = auto()
    """A model's conclusion may go beyond its evidence."""
    OUTSIDE = auto()
    """Rows lack figures, since they lie outside the area: `rows`."""
    NO_OUTLINE = auto()
    """There is no such stroma-rich field, or outline to macrodissect."""


@dataclass(frozen=True)
class Note:
    """A sentence for people, with a code and facts for programs."""

    text: str
    code: str
    """A `Code`. It is not checked, since another release's result may have other codes."""
    facts: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The figures and names in the text, as JSON values."""
