"""A query as JSON, and the schema that it is held to."""

import json
from dataclasses import fields
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from plugin_server.errors import RequestError
from plugin_server.query.nodes import Node, Query

FORMAT_VERSION = 1


def to_json(query: Query) -> str:
    """The query on one line, without the fields that have their default."""
    data = {"format_version": FORMAT_VERSION, **_stated(query)}
    return json.dumps(data, default=_stated, ensure_ascii=False)


def from_json(text: str) -> Query:
    """The reverse of `to_json`. The format's version may be left out."""
    try:
        data = TypeAdapter(dict[str, Any]).validate_json(text)
        if data.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise RequestError("The query comes from a newer slidequery. Upgrade, or use words.")
        return _adapter().validate_python(data)
    except ValidationError as error:
        deepest = max(error.errors(), key=lambda each: len(each["loc"]))
        steps = [str(step) for step in deepest["loc"] if "[" not in str(step)]
        raise RequestError(
            f"The query is not valid{f' at {chr(46).join(steps)}' if steps else ''}: "
            f"{deepest['msg']}. `slidequery read --schema` prints its schema."
        ) from None


def schema() -> dict[str, Any]:
    """The JSON Schema of a query."""
    return _adapter().json_schema()


@cache
def _adapter() -> TypeAdapter[Query]:
    return TypeAdapter(Query)


def _stated(node: Node) -> dict[str, Any]:
    values = {field.name: (getattr(node, field.name), field.default) for field in fields(node)}
    kind = {"kind": values.pop("kind")[0]} if "kind" in values else {}
    stated = {name: value for name, (value, default) in values.items() if value != default}
    return kind | {
        name: int(it) if isinstance(it, float) and it.is_integer() else it
        for name, it in stated.items()
    }
