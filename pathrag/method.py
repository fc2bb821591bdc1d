"""The choices that make up one way of answering, and the two named sets of them.

Where the paper and its code differ, "paper" follows the code: more than five nuclei rather than
five, no stain normalisation, and no features or graph, which the authors compute but never read.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self, TypeVar

from pathrag.errors import PathRagError

MOST_PATCHES = 64
_Choice = TypeVar("_Choice", bound=StrEnum)


class MethodError(PathRagError):
    """A question or a choice of method cannot be used."""


class Retrieval(StrEnum):
    QUESTION = "question"
    """Separate squares where the nuclei that the question is about are densest."""
    GRID = "grid"
    """The paper's nine overlapping patches, ranked by their number of nuclei."""
    RANDOM = "random"
    NONE = "none"


class Mode(StrEnum):
    ANSWER = "answer"
    """Each view answers the question, and the reasoner weighs the answers."""
    DESCRIPTION = "description"
    """Each view is described, and the reasoner answers from the descriptions."""
    CONCATENATE = "concatenate"
    """Each view answers the question, and the answers are joined with no reasoner."""


class Normalisation(StrEnum):
    NONE = "none"
    MACENKO = "macenko"
    VAHADANE = "vahadane"


@dataclass(frozen=True, kw_only=True)
class Method:
    """How to answer. With `as_published`, only what the paper does is done.

    That is: H&E is told by the number of nuclei alone, every question goes to the models, they
    get no measurements, and random patches are drawn from the grid of nine.
    """

    retrieval: Retrieval = Retrieval.QUESTION
    mode: Mode = Mode.ANSWER
    patches: int = 3
    patch_um: float = 256.0
    normalisation: Normalisation = Normalisation.NONE
    seed: int = 0
    as_published: bool = False

    def __post_init__(self) -> None:
        most = 9 if self.uses_grid else MOST_PATCHES
        if not 0 <= self.patches <= most:
            reason = ", as the paper's grid has nine" if self.uses_grid else ""
            raise MethodError(f"Cannot take {self.patches} patches. Ask for 0 to {most}{reason}.")
        if not 32 <= self.patch_um <= 4096:
            raise MethodError(f"Cannot use patches of {self.patch_um:g} µm. Ask for 32 to 4096.")

    @property
    def uses_grid(self) -> bool:
        drawn_from_grid = self.as_published and self.retrieval is Retrieval.RANDOM
        return self.retrieval is Retrieval.GRID or drawn_from_grid

    @classmethod
    def named(
        cls,
        preset: str = "",
        *,
        retrieval: str = "",
        mode: str = "",
        normalisation: str = "",
        patches: int | None = None,
        patch_um: float | None = None,
    ) -> Self:
        """The preset "default" or "paper", with any of its choices replaced."""
        if preset not in ("", "default", "paper"):
            raise MethodError(f"There is no preset {preset!r}. Choose default or paper.")
        base = cls(retrieval=Retrieval.GRID, as_published=True) if preset == "paper" else cls()
        return replace(
            base,
            retrieval=_choose(Retrieval, retrieval or base.retrieval),
            mode=_choose(Mode, mode or base.mode),
            normalisation=_choose(Normalisation, normalisation or base.normalisation),
            patches=base.patches if patches is None else patches,
            patch_um=base.patch_um if patch_um is None else patch_um,
        )


def _choose(kind: type[_Choice], name: str) -> _Choice:
    try:
        return kind(name.lower())
    except ValueError:
        raise MethodError(
            f"There is no {kind.__name__.lower()} {name!r}. Choose one of: {', '.join(kind)}."
        ) from None
