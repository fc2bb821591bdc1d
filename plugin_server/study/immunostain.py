"""A study of an immunostain: its colours and its graded nuclei."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from pathrag.immunostain.colours import OtherDye, StainVectors, estimate_vectors, other_dye
from pathrag.immunostain.dyes import learned_dye
from pathrag.immunostain.scores import GRADES, grades_of
from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import Flag
from pathrag.stain import Stain
from plugin_server.core.notes import Code
from plugin_server.errors import UnsuitableSlideError
from plugin_server.index.snapshots import Snapshot
from plugin_server.index.stain import sample_tissue
from plugin_server.models.immunostain import Immunostain
from plugin_server.study import cell_types
from plugin_server.study.layers import AreaLayers
from plugin_server.study.notes import Notes
from plugin_server.study.nuclei_sources import DetectedNuclei
from plugin_server.study.taught_cells import retyped

REVISION = 3
"""Raise this when the colours are judged otherwise, or nuclei graded otherwise."""
_ONLY = "Only haematoxylin with one brown chromogen, DAB, is read."
_OTHER_DYES = {
    OtherDye.RED: "has a pink or red dye: it is H&E, a special stain, or has a red chromogen. "
    "Two chromogens are not scored.",
    OtherDye.GREEN: "has a green or yellow dye: it is a special stain, or has another chromogen.",
    OtherDye.NO_COUNTERSTAIN: "shows no blue counterstain, so negative cells cannot be seen.",
    OtherDye.ALL_BLUE: "has one blue dye in nuclei and cytoplasm alike, as a special stain such as "
    "Ziehl-Neelsen or Giemsa has.",
}
_UNLIT = {Stain.FLUORESCENCE: "looks like fluorescence.", Stain.GREYSCALE: "is greyscale."}


def checked_vectors(layers: AreaLayers, verdict: Stain, stain: Immunostain) -> StainVectors:
    """The given vectors, or the slide's own. Raises unless it is haematoxylin and DAB."""
    dye, vectors = (None, StainVectors()) if verdict in _UNLIT else _colours(layers)
    if cause := _OTHER_DYES[dye] if dye else _UNLIT.get(verdict):
        raise UnsuitableSlideError(
            f"{layers.slide.name} {cause} {_ONLY}",
            remedy="If it is H&E, leave out {marker}." if dye is OtherDye.RED else "",
            stain=verdict.value,
            dye=dye or "",
        )
    return stain.vectors or vectors


def note_grading(notes: Notes, stain: Immunostain, vectors: StainVectors) -> None:
    """Put on record all that the grades depend on."""
    low, middle, high = stain.thresholds
    text = (
        f"The marker {stain.marker} was read in the {stain.location}: 1+, 2+ and 3+ begin at a "
        f"DAB optical density of {low:g}, {middle:g} and {high:g}."
    )
    notes.add(
        text,
        Code.GRADING,
        marker=stain.marker,
        location=stain.location.value,
        thresholds=list(stain.thresholds),
        stain_vectors=np.ravel(astuple(vectors)).tolist(),
        estimated=stain.vectors is None,
    )


@dataclass(kw_only=True)
class GradedNuclei(DetectedNuclei):
    """The index's nuclei under their grades, and under the types of a taught model too."""

    thresholds: Sequence[float]

    @property
    def key(self) -> object:
        return [super().key, REVISION, self.thresholds]

    def typed(self, detected: Nuclei) -> Nuclei:
        """Nuclei that the detector found in the study's tiles, with their classes and flags."""
        count = len(detected)
        dab = np.zeros(count, np.float32) if detected.dab is None else detected.dab
        flags = Flag.POOR_IMAGE * (self.read_faults().at(detected.xy_um) > 0)
        flags |= 0 if detected.flags is None else detected.flags
        types = np.ones((count, 1), np.float32)
        if self.taught:
            taught, _ = retyped(detected, self.area, self.taught)
            assert taught.flags is not None
            types = taught.probabilities[:, self.taught.shown]
            types /= types.sum(axis=1, keepdims=True).clip(1e-9)
            is_unsure = types.max(axis=1) < self.card.least_probability
            flags |= taught.flags | Flag.UNCERTAIN * is_unsure
        flags[cell_types.is_debris(self.read_map(), detected.xy_um)] = Flag.DEBRIS
        grades = np.eye(len(GRADES), dtype=np.float32)[grades_of(dab, self.thresholds)]
        both = (types[:, :, None] * grades[:, None]).reshape(count, len(self.card.names))
        graded = replace(detected, probabilities=both, class_names=self.card.names, looks=None)
        return replace(graded, dab=dab, flags=flags.astype(np.uint8))


def _colours(layers: AreaLayers) -> tuple[OtherDye | None, StainVectors]:
    """They are judged once for the whole slide, so that every region gets the same."""
    snapshot, dyes = Snapshot(layers.folder, "colours", [REVISION]), [None, *OtherDye]
    if (kept := snapshot.read()) is None:
        sample = sample_tissue(layers.slide, layers.grid, layers.tiles, layers.use.job)
        if not len(sample):
            return None, StainVectors()
        vectors = np.array(astuple(estimate_vectors(sample)), float)
        dye = other_dye(sample) or learned_dye(sample)
        kept = {"dye": np.array([dyes.index(dye)]), "vectors": vectors}
        layers.slide.check_unchanged()
        snapshot.write(kept)
    return dyes[kept["dye"][0]], StainVectors(*map(tuple, kept["vectors"].tolist()))
