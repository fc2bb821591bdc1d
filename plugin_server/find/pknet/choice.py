"""Which weights a request gets, and what they will be asked. Nothing here loads a model."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pknet.card import Card, read_card
from pknet.config import DEFAULT_MODEL, SHIPPED_MODELS
from pknet.errors import ExpressionError
from pknet.knowledge import Position, Reading, Target, describe, read_expression
from pknet.positions import split_position
from pknet.prompt import make_prompt
from pknet.scope import read_in_scope
from plugin_server.api.find import FindRequest
from plugin_server.core.settings import PKNetSettings
from plugin_server.errors import AccessError, library_errors
from plugin_server.models.cell_maps import check_features


@dataclass(frozen=True)
class Query:
    """An expression, parted into what the network reads and where on the slide to look."""

    text: str
    position: Position | None
    reading: Reading | None
    """What the glossary makes of the expression, if it can read it."""
    trained: Target | None = None
    """For the shipped weights, what they will look for."""
    unused: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def weights_for(settings: PKNetSettings, request: FindRequest, trusted: bool) -> Card:
    """The weights that the request names, or else the configured ones, or else the default."""
    configured = settings.weights
    offered = (str(configured), str(configured.absolute())) if configured else ()
    if request.weights and not trusted and request.weights not in (*offered, *SHIPPED_MODELS):
        raise AccessError(
            "This server does not let clients name a weights file.",
            remedy="Leave out {weights}, or start the server with SLIDEQUERY_WEIGHTS set to it.",
        )
    with library_errors():
        card = read_card(request.weights or configured or DEFAULT_MODEL)
    check_features(card)
    return card


def read_query(card: Card, expression: str) -> Query:
    """Raises `ExpressionError` if the weights were not trained for the expression."""
    if not card.config.restricted:
        text, position = split_position(expression)
        prompt = make_prompt(card, text, ())
        query = Query(prompt.expression, position, None, None, prompt.unused, prompt.notes)
        with suppress(ExpressionError):
            return replace(query, reading=read_expression(query.text))
        return query
    text, _ = split_position(make_prompt(card, expression, ()).expression)
    reading, target = read_in_scope(card.config, expression)
    # A network sees one field at a time, so place and size are judged on the whole search.
    anywhere = replace(target, position=None, extent=None)
    query = Query(
        describe(anywhere), target.position, reading, target, reading.unused, reading.notes
    )
    with suppress(ExpressionError):
        if read_in_scope(card.config, text)[1] == anywhere:
            return replace(query, text=text)
    return query
