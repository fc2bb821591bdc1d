"""Whether the nuclei that have no type leave a figure of some types in doubt."""

from dataclasses import replace

import numpy as np

from pathrag.nuclei.table import Flag
from pathrag.quality.counts import MOST_UNKNOWN_NUCLEI
from plugin_server.evaluate.census import Rows
from plugin_server.evaluate.scores import why_pigmented
from plugin_server.evaluate.selector import Selector
from plugin_server.query import nodes as q
from plugin_server.query.printer import cells, describe

FEWEST_TO_DIVIDE = 50
"""The least number of nuclei under a share or a ratio. A share is then good to 14 points."""
_FEWEST_HIDDEN = 10
_CAUSES = {
    Flag.POOR_IMAGE: "the image is blurred or faded there",
    Flag.UNKNOWN_TISSUE: "they lie in tissue that the map leaves Unknown",
    Flag.UNCERTAIN: "the model is uncertain of their type",
    Flag.PIGMENT: "their brown may be ink, carbon, melanin or another dye",
}


def why_untyped(selector: Selector, node: q.Nuclei, rows: Rows) -> str:
    """Why the census's `rows` cannot give a figure of `node`, or "" if they can."""
    census, zone, known = selector.census, node.inside, selector.vocabulary
    if not census.has_unknown:
        return ""
    if known.is_told_by_tissue(node) and not node.others and known.has(q.Tissue(node.role)):
        zone = q.both(zone, q.Tissue(node.role))
    own = rows.compress(selector.chosen(q.Nuclei(inside=zone)).take(rows))
    flags = census.flags.take(own)
    place = f"in {describe(zone)}" if zone else "here"
    if np.count_nonzero(flags) > MOST_UNKNOWN_NUCLEI * len(own):
        return share_unknown(flags, place)
    if node.grade and (reason := why_pigmented(selector, own)):
        return reason
    if zone and len(own) < FEWEST_TO_DIVIDE:  # Blur may have kept the zone itself off the map.
        poor = census.flags[rows] & np.uint8(Flag.POOR_IMAGE)
        if np.count_nonzero(poor) > MOST_UNKNOWN_NUCLEI * len(rows):
            return share_unknown(census.flags[rows], "here")
    # A rare type may lie nearly all in one patch that could not be typed.
    alike = selector.named(node).take(census.likeliest.take(own)) ^ node.others
    hidden = int(np.count_nonzero(alike & (flags > 0)))
    if hidden >= _FEWEST_HIDDEN and 2 * hidden > np.count_nonzero(alike):
        return (
            f"Most of the nuclei {place} that may be {cells(replace(node, where=()))} are Unknown"
            f"{_cause(flags[alike])}"
        )
    return ""


def share_unknown(flags: np.ndarray, place: str) -> str:
    """A sentence on some nuclei, of which some have `flags`."""
    share = np.count_nonzero(flags) / len(flags)
    return f"{share:.0%} of the nuclei {place} are Unknown{_cause(flags)}"


def _cause(flags: np.ndarray) -> str:
    commonest = max(_CAUSES, key=lambda flag: np.count_nonzero(flags & np.uint8(flag)))
    return f", mostly because {_CAUSES[commonest]}."
