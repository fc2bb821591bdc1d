"""The type of each detected nucleus: its class probabilities, and when it is left `Unknown`."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.nuclei.table import CLASSES, Flag
from pathrag.nuclei.typer import TISSUES, Typer, typer_inputs
from pathrag.tissue import FIRST_CLASS_LABEL, UNKNOWN_LABEL
from plugin_server.core.classes import Role
from plugin_server.core.geometry import Points
from plugin_server.core.raster import CellMap
from plugin_server.core.threads import PIECE, spread
from plugin_server.index.layer import CELLS
from plugin_server.models.cards import Card
from plugin_server.study.tissue_map import TissueMap

REVISION = 4
"""Raise this when a rule here changes, so that nothing kept from the old one is used."""
_SURELY_NECROTIC = 204
"""The tissue map's score, out of 255, from which what looks like a nucleus is taken for debris."""
_SEAM_UM = 32
"""Unknown tissue this near to a named one is a seam, whose nuclei keep their types.

Giving those up too would leave about a quarter of the nuclei in breast cancer without a type.
"""
_ROLES = {
    "epithelium": (Role.EPITHELIUM, Role.TUMOUR, Role.BENIGN, Role.IN_SITU),
    "stroma": (Role.STROMA, Role.MUSCLE, Role.FAT, Role.NEURAL, Role.BONE),
    "immune": (Role.IMMUNE,),
}

Mask = NDArray[np.bool_]


def typed(
    nuclei: Nuclei, card: Card, tissue: TissueMap, faults: CellMap, familiar: Mask | None = None
) -> Nuclei:
    """Nuclei that have their final probabilities, with their flags. None is left out.

    `card` is the cell model's, and `tissue` is from `backed_by`. `faults` has a label other than 0
    where the image is blurred or faded. Nuclei that are `familiar` to a taught model keep their
    class in Unknown tissue.
    """
    flags = abstentions(nuclei, card, tissue, faults)
    if familiar is not None:
        flags[familiar] &= ~np.uint8(Flag.UNKNOWN_TISSUE)
    if nuclei.flags is not None:
        flags |= nuclei.flags
    flags[is_debris(tissue, nuclei.xy_um)] = Flag.DEBRIS
    return replace(nuclei, flags=flags)


def with_class_probabilities(nuclei: Nuclei, tissue: TissueMap, typer: Typer | None) -> Nuclei:
    """The nuclei with the `probabilities` that their looks, neighbours and tissue give together."""
    if typer is None:
        return nuclei
    tissues = typing_tissues(tissue.card)[tissue.labels]
    rows, columns = tissue.cells_of(nuclei.xy_um)
    halves = np.empty((len(nuclei), len(CLASSES)), np.float16)  # More digits would fill the index.

    def type_piece(own: NDArray[np.intp]) -> None:
        inputs = typer_inputs(nuclei[own], tissues, tissue.scores, (rows[own], columns[own]))
        halves[own] = typer.probabilities(inputs)

    # A nucleus's neighbours lie in its own tile, so whole rows of tiles can be typed apart.
    pieces = (np.bincount(rows // CELLS).cumsum() // PIECE)[rows // CELLS]
    spread(type_piece, [np.flatnonzero(pieces == each) for each in np.unique(pieces)])
    return replace(nuclei, probabilities=halves.astype(np.float32))


def typing_tissues(card: Card) -> NDArray[np.uint8]:
    """For each label of a map, the tissue that a `Typer` takes it for."""
    numbers = {role: TISSUES.index(name) + 1 for name, roles in _ROLES.items() for role in roles}
    own = [numbers.get(each.role, 0) if each.role else 0 for each in card.classes]
    tissues = np.array([0] * FIRST_CLASS_LABEL + own, np.uint8)
    tissues[UNKNOWN_LABEL] = TISSUES.index("unknown") + 1
    return tissues


def abstentions(
    nuclei: Nuclei, card: Card, tissue: TissueMap, faults: CellMap
) -> NDArray[np.uint8]:
    """Each nucleus's reasons to have no type, as the bits of `Flag`."""
    flags = Flag.UNCERTAIN * (nuclei.probabilities.max(axis=1) < card.least_probability)
    flags |= Flag.POOR_IMAGE * (faults.at(nuclei.xy_um) > 0)
    flags |= Flag.UNKNOWN_TISSUE * in_unknown_tissue(tissue, nuclei.xy_um)
    return np.asarray(flags, np.uint8)


def in_unknown_tissue(tissue: TissueMap, xy_um: Points) -> Mask:
    """Which points lie in tissue that no model names, and not just in a seam beside a class."""
    rows = np.flatnonzero(tissue.at(xy_um) == UNKNOWN_LABEL)
    for angle in np.arange(8) * np.pi / 4:
        beside = xy_um[rows] + _SEAM_UM * np.array([np.cos(angle), np.sin(angle)])
        rows = rows[tissue.at(beside) < FIRST_CLASS_LABEL]
    unknown = np.zeros(len(xy_um), bool)
    unknown[rows] = True
    return unknown


def is_debris(tissue: TissueMap, xy_um: Points) -> Mask:
    """Which points lie in an artefact, or in what is surely necrosis."""
    cells = tissue.cells_of(xy_um)
    return holds_debris(tissue, tissue.labels[cells], tissue.scores[cells])


def holds_debris(tissue: TissueMap, labels: NDArray[np.uint8], scores: NDArray[np.uint8]) -> Mask:
    """`is_debris` for some of the map's labels and scores."""
    necrotic = np.isin(labels, tissue.labels_of(Role.NECROSIS)) & (scores >= _SURELY_NECROTIC)
    return necrotic | np.isin(labels, tissue.labels_of(Role.IGNORE))


def backed_by(in_use: TissueMap, default: TissueMap) -> TissueMap:
    """The map in use, with the default map's classes wherever it says `Unknown`.

    A taught model may name only some tissues. The classes of both maps are kept, so names may
    repeat: read the result by role.
    """
    if in_use is default:
        return default
    speaks = (in_use.labels == UNKNOWN_LABEL) & (default.labels >= FIRST_CLASS_LABEL)
    return replace(
        in_use,
        labels=np.where(speaks, default.labels + np.uint8(len(in_use.classes)), in_use.labels),
        scores=np.where(speaks, default.scores, in_use.scores),
        card=replace(in_use.card, classes=in_use.card.classes + default.card.classes),
    )
