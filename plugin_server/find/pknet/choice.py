"""Which weights a request gets, and what they will be asked. Nothing here loads a model."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pknet.card import Card, read_card
from pknet.errors import ExpressionError
from pknet.knowledge import Position, Reading, Target, describe, read_expression
from pknet.positions import split_position
from pknet.prompt import make_prompt
from pknet.scope import trained_target
from plugin_server.api.find import FindRequest
from plugin_server.core.settings import PKNetSettings, Settings
from plugin_server.errors import AccessError, library_errors
from plugin_server.find.grounders import PKNET, choose, entry_for


@dataclass(frozen=True)
class Query:
    """An expression, parted into what the network reads and where on the slide to look."""

    text: str
    position: Position | None
    reading: Reading | None
    """What the glossary makes of the expression, if it can read it."""
    trained: Target | None = None
    """For the shipped weights, what they will look for."""


def weights_for(settings: PKNetSettings, request: FindRequest, trusted: bool) -> Card:
    """The weights that the request names, or else the configured ones, or else the shipped."""
    configured = settings.weights
    offered = (str(configured), str(configured.absolute())) if configured else ()
    if request.weights and not trusted and request.weights not in offered:
        raise AccessError(
            "This server does not let clients name a weights file. Leave out --weights, or "
            "start the server with SLIDEQUERY_WEIGHTS set to that file."
        )
    with library_errors():
        return read_card(request.weights or configured)


def chosen_weights(settings: Settings, request: FindRequest, trusted: bool) -> Card | None:
    """The weights for this request, or None if it goes to another grounder."""
    ours = entry_for(settings, request) is PKNET
    return weights_for(settings, request, trusted) if ours else None


def identify(settings: Settings, request: FindRequest, trusted: bool) -> tuple[str, str]:
    """The grounder and model version that will answer. Raises what they would raise at once."""
    name, grounder = choose(settings, request, trusted)
    return name, grounder.model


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
