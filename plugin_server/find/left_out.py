"""Says how much a word that filters has left out, since a result does not show it."""

from dataclasses import dataclass, field, replace

from pknet.knowledge import Population, Target, describe


@dataclass
class Tally:
    """For each target, how much of its subject was kept and how much there was."""

    _counts: dict[Target, tuple[float, float, bool]] = field(default_factory=dict)

    def add(self, target: Target, kept: float, total: float, *, in_mm2: bool = False) -> None:
        """Count nuclei, or with `in_mm2` areas. The counts of one target add up."""
        was_kept, was_total, _ = self._counts.get(target, (0, 0, in_mm2))
        self._counts[target] = was_kept + kept, was_total + total, in_mm2

    def notes(self) -> list[str]:
        """A sentence for each target that selects by looks, density, arrangement or size."""
        notes = []
        for target, (kept, total, in_mm2) in self._counts.items():
            own = target.population
            by_size = target.extent or target.states_size
            if not total or not (by_size or not (own.is_plain or own.is_compartment)):
                continue
            tissue = own.tissue if in_mm2 else frozenset()
            bare = Population(own.types, tissue=tissue, zone=own.zone, classes=own.classes)
            noun = describe(Target(bare))
            amount = (
                f"{kept:.3g} of the {total:.3g} mm² of" if in_mm2 else f"{kept:,} of the {total:,}"
            )
            asked = describe(replace(target, position=None))
            notes.append(
                f'Asking for "{asked}" kept {amount} {noun} ({_percent(kept / total)}), and left '
                f"out {_percent(1 - kept / total)}."
            )
        return notes


def _percent(share: float) -> str:
    if 0 < share < 0.01 or 0.99 < share < 1:
        return "under 1%" if share < 0.5 else "over 99%"
    return f"{share:.0%}"
