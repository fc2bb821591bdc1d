"""When so many nuclei are `Unknown` that the counts of the types would mislead."""

from collections.abc import Mapping

from pathrag.nuclei.table import UNKNOWN

MOST_UNKNOWN_NUCLEI = 0.2
"""Of the nuclei that a typed figure rests on. A count then reads at most about a fifth too low."""
TYPED = "Typed"
"""Stands for all the types together, where their own counts are withheld."""


def has_too_many_unknown(counts: Mapping[str, int]) -> bool:
    """Whether more than `MOST_UNKNOWN_NUCLEI` of these nuclei are `UNKNOWN`."""
    return counts.get(UNKNOWN, 0) > MOST_UNKNOWN_NUCLEI * sum(counts.values())


def reportable(counts: Mapping[str, int]) -> dict[str, int]:
    """Counts of nuclei by class, or only `TYPED` and `UNKNOWN` if too many are that."""
    if not has_too_many_unknown(counts):
        return dict(counts)
    return {TYPED: sum(counts.values()) - counts[UNKNOWN], UNKNOWN: counts[UNKNOWN]}
