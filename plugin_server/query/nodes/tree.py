"""The base of every node, the kinds of number that nodes hold, and going through a tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FieldArea = Annotated[float, Field(ge=0.001, le=100)]
Whole = Annotated[int, Field(gt=0, le=100_000)]


@dataclass(frozen=True)
class Node:
    """Base of every part of a query."""

    __pydantic_config__ = ConfigDict(extra="forbid")


N = TypeVar("N", bound=Node)


def walk(value: object) -> Iterator[Node]:
    """Every node in a node or in a tuple of them, each before its parts."""
    if isinstance(value, Node):
        yield value
        value = tuple(vars(value).values())
    for part in value if isinstance(value, tuple) else ():
        yield from walk(part)


def rewritten(node: N, rule: Callable[[Any], Any]) -> N:
    """`node` with `rule` applied to each node in it, from the leaves up."""

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(visit, value))
        return rewritten(value, rule) if isinstance(value, Node) else value

    parts = {field.name: visit(getattr(node, field.name)) for field in fields(node)}
    changed: N = rule(replace(node, **parts))
    return changed
