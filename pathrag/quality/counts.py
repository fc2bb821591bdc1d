"""When so many nuclei are `Unknown` that the counts of the types would mislead."""

from collections.abc import Collection, Mapping

from pathrag.nuclei.table import UNKNOWN

MOST_UNKNOWN_NUCLEI = 0.2
"""Of the nuclei that a typed figure rests on. A count then reads at most about a fifth too low."""
TYPED = "Typed"
"""Stands for all the types together, where their own counts are withheld."""
OTHER = "Other"
"""Stands for the classes that get no count of their own."""


def has_too_many_unknown(counts: Mapping[str, int]) -> bool:
    """Whether more than `MOST_UNKNOWN_NUCLEI` of these nuclei are `UNKNOWN`."""
    return counts.get(UNKNOWN, 0) > MOST_UNKNOWN_NUCLEI * sum(counts.values())


def reportable(counts: Mapping[str, int], unlearned: Collection[str] = ()) -> dict[str, int]:
    """Counts of nuclei by class, or only `TYPED` and `UNKNOWN` if too many are that.

    The `unlearned` classes go under `OTHER`.
    """
    if has_too_many_unknown(counts):
        return {TYPED: sum(counts.values()) - counts[UNKNOWN], UNKNOWN: counts[UNKNOWN]}
    kept = {name: count for name, count in counts.items() if name not in unlearned}
    if others := sum(counts.values()) - sum(kept.values()):
        kept[OTHER] = kept.get(OTHER, 0) + others
    return kept
