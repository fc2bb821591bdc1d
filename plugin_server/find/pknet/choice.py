"""Which grounder a request gets, and what it will be asked. Nothing here loads a model."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pknet.card import Card, read_card
from pknet.errors import ExpressionError
from pknet.knowledge import Position, Reading, Target, describe, read_expression
from pknet.positions import split_position
from pknet.prompt import make_prompt
from pknet.scope import trained_target
from plugin_server.api.find import FindRequest
from plugin_server.core.settings import PKNetSettings
from plugin_server.errors import AccessError, RequestError, library_errors
from plugin_server.index.store import nuclei_model


@dataclass(frozen=True)
class Query:
    """An expression, parted into what the network reads and where on the slide to look."""

    text: str
    position: Position | None
    reading: Reading | None
    """What the glossary makes of the expression, if it can read it."""
    trained: Target | None = None
    """For the shipped weights, what they will look for."""


def chosen_weights(settings: PKNetSettings, request: FindRequest, trusted: bool) -> Card | None:
    """The weights for this request, or None if it goes to `cells`.

    With no grounder named, that is the user's own weights, or else `cells`, which measures
    better than the shipped weights (docs/pknet-compact.md).
    """
    if request.grounder == "cells":
        if request.weights:
            raise RequestError("The cells grounder takes no weights. Leave out one of the two.")
        return None
    configured = settings.weights
    offered = (str(configured), str(configured.absolute())) if configured else ()
    if request.weights and not trusted and request.weights not in offered:
        raise AccessError(
            "This server does not let clients name a weights file. Leave out --weights, or "
            "start the server with SLIDEQUERY_WEIGHTS set to that file."
        )
    path = request.weights or configured
    with library_errors():
        return read_card(path) if path or request.grounder == "pknet" else None


def identify(settings: PKNetSettings, request: FindRequest, trusted: bool) -> tuple[str, str]:
    """The grounder and model version that will answer. Raises what they would raise at once."""
    card = chosen_weights(settings, request, trusted)
    with library_errors():
        if card is None:
            read_expression(request.expression)
            return "cells", nuclei_model()
        read_query(card, request.expression)
        return "pknet", card.name


def read_query(card: Card, expression: str) -> Query:
    prompt = make_prompt(card, expression, ())
    text, position = split_position(prompt.expression)
    if not card.config.restricted:
        with suppress(ExpressionError):
            return Query(text, position, read_expression(text))
        return Query(text, position, None)
    reading = read_expression(expression)
    target = trained_target(reading)
    anywhere = replace(target, position=None)
    with suppress(ExpressionError):
        if trained_target(read_expression(text)) == anywhere:
            return Query(text, target.position, reading, target)
    return Query(describe(anywhere), target.position, reading, target)
