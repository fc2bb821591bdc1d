"""Which weights a request gets, and what they will be asked. Nothing here loads a model."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pknet.card import Card, read_card
from pknet.config import DEFAULT_MODEL, SHIPPED_MODELS
from pknet.positions import Position, split_position
from pknet.prompt import make_prompt
from pknet.scope import Target
from plugin_server.api.find import FindRequest
from plugin_server.core.notes import Code, Note
from plugin_server.core.settings import PKNetSettings
from plugin_server.errors import AccessError, RequestError, library_errors
from plugin_server.models.cell_maps import features_of
from plugin_server.operations.find.pknet.targets import read_target
from plugin_server.query import Reading
from plugin_server.query.nodes import Trait


@dataclass(frozen=True)
class Query:
    """An expression, parted into what the network reads and where on the slide to look."""

    text: str
    position: Position | None
    reading: Reading | None = None
    """For the shipped weights, what was made of the expression."""
    trained: Target | None = None
    """For the shipped weights, what they will look for."""
    unused: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()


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
    features_of(card)
    return card


def read_query(card: Card, expression: str) -> Query:
    """Raises `RequestError` or `ExpressionError` if the weights were not trained for it."""
    text, position = split_position(expression)
    if not card.config.restricted:
        prompt = make_prompt(card, text, ())
        notes = tuple(Note(each, Code.PKNET) for each in prompt.notes)
        return Query(prompt.expression, position, notes=notes)
    reading, target = read_target(card.config, expression)
    # The weights were trained on looks that only restate a type, as in "small dark lymphocytes".
    unused = tuple(word for word in reading.unused if word.casefold() not in tuple(Trait))
    # A network sees one field at a time, so place and size are judged on the whole search.
    anywhere = replace(target, position=None, size=None)
    plain = anywhere.describe(bool(card.config.features))
    notes = tuple(note for note in reading.notes if note.code != Code.TUMOUR_ASSUMED)
    query = Query(plain, target.position, reading, target, unused, notes)
    if not unused and not text.lstrip().startswith("{"):
        with suppress(RequestError):
            if read_target(card.config, text)[1] == anywhere:
                return replace(query, text=text)
    return query
