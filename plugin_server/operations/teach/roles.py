"""The roles that teaching gives its classes."""

import re
from collections.abc import Mapping, Sequence

from plugin_server.annotations.drawings import tidy
from plugin_server.api.teach import ClassReport
from plugin_server.core.classes import Role, class_named
from plugin_server.errors import RequestError
from plugin_server.query.refusals import quoted

_NO_ROLE = "none"


def read_roles(stated: Mapping[str, str]) -> dict[str, Role | None]:
    """The roles that a user gives, by class. Raises for a word that is no role."""
    roles: dict[str, Role | None] = {}
    for name, typed in stated.items():
        word = re.sub(r"[\s-]+", "_", typed.strip().casefold()).replace("tumor", "tumour")
        if word != _NO_ROLE and word not in tuple(Role):
            raise RequestError(
                f"{quoted(typed)} is not a role. Give {quoted(name)} one of: "
                f"{', '.join(Role)}, or {_NO_ROLE}.",
                code="unknown_role",
            )
        roles[name] = None if word == _NO_ROLE else Role(word)
    return roles


def roles_of(names: Sequence[str], stated: Mapping[str, Role | None]) -> dict[str, str]:
    """The role of each class that has one: as `stated`, or else as its name clearly says."""
    roles = {name: class_named(name).role for name in names}
    spelt = {name.casefold(): name for name in names}
    for name, role in stated.items():
        if (own := spelt.get(tidy(name).casefold())) is None:
            raise RequestError(
                f"A role is given for {quoted(name)}, but no example has that class. "
                f"Name one of: {', '.join(map(quoted, names))}.",
                code="unknown_class",
            )
        roles[own] = role
    return {name: role.value for name, role in roles.items() if role}


def roles_line(classes: Sequence[ClassReport]) -> str:
    """What each class counts as in definitions, in a sentence."""
    parts = (f"{each.name} = {each.role or _NO_ROLE}" for each in classes)
    return f"Roles: {'; '.join(parts)}."
