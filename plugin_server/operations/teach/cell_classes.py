"""The classes of a cell model: the network's three, and those that the user's examples add."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pathrag.nuclei.teaching.classifier import NO_FAMILY
from pathrag.nuclei.teaching.model import LONGEST_CLASS_NAME, MOST_CLASSES, CellClass
from plugin_server.annotations.cell_examples import CellExample
from plugin_server.annotations.drawings import tidy
from plugin_server.core.classes import ClassCard, Role, cell_type_of, class_named, is_cell_synonym
from plugin_server.errors import LimitError, RequestError
from plugin_server.operations.teach.roles import roles_of


@dataclass(frozen=True)
class CellClasses:
    """The network's classes come first, and keep their order whatever they are called."""

    classes: list[CellClass]
    families: list[int]
    """For each added class, the network's class that its role makes it a kind of."""

    @property
    def labels(self) -> dict[str, int]:
        """By name in lower case, since names that differ only in case are one class."""
        return {each.name.casefold(): n for n, each in enumerate(self.classes)}


def cell_classes(
    examples: Sequence[CellExample], shipped: Sequence[ClassCard], roles: Mapping[str, Role | None]
) -> CellClasses:
    """A user's class that means the same as one of `shipped` takes its place. Others are added."""
    stated = {tidy(name).casefold(): role for name, role in roles.items()}
    own: dict[str, CellClass] = {}
    for each in examples:
        if len(each.name) > LONGEST_CLASS_NAME:
            raise RequestError(
                f"{each.name[:40]!r} cannot be the name of a class. "
                f"Give up to {LONGEST_CLASS_NAME} characters."
            )
        if (key := each.name.casefold()) not in own:
            role = stated.get(key, class_named(each.name).role)
            own[key] = CellClass(name=each.name, role=role, colour=each.colour)
    classes = []
    for card in shipped:
        same = [
            key
            for key, each in own.items()
            if is_cell_synonym(each.name, card.name) and stated.get(key, card.role) is card.role
        ]
        key = (
            same[0] if len(same) == 1 and card.name.casefold() not in own else card.name.casefold()
        )
        taken = own.pop(key, CellClass(name=card.name))
        classes.append(taken.model_copy(update={"role": stated.get(key, card.role)}))
    kin = [card.role for card in shipped]
    wanted = [cell_type_of(Role(it.role) if it.role else None) for it in own.values()]
    found = CellClasses(
        [*classes, *own.values()], [kin.index(it) if it in kin else NO_FAMILY for it in wanted]
    )
    if len(found.classes) > MOST_CLASSES:
        raise LimitError(
            f"The examples make {len(found.classes)} classes, and a model can have {MOST_CLASSES}. "
            "Give the examples of one kind of cell the same class."
        )
    roles_of([each.name for each in found.classes], roles)  # raises for a class that is not here
    return found
