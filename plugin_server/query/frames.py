"""A list of question frames, and what the builders of several lists need."""

from collections.abc import Callable

from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.question_text import Slots
from plugin_server.query.relations import Relation, narrowed
from plugin_server.query.words import END

Builder = Callable[[Slots], list[q.Quantity]]


class Frames(list[tuple[str, Builder]]):
    """Patterns in the order in which they are tried, each with the builder of its quantities."""

    def add(self, *forms: str) -> Callable[[Builder], Builder]:
        """A decorator for the builder of these patterns."""

        def register(builder: Builder) -> Builder:
            self.extend((form, builder) for form in forms)
            return builder

        return register


def nuclei_inside(nuclei: q.Nuclei, zone: q.Zone, slots: Slots) -> q.Nuclei:
    """The nuclei that lie in a zone. All tissue is no restriction."""
    host = [[Relation("in", zone, END)]] * (zone != defined.TISSUE)
    return narrowed(nuclei, host, slots.vocabulary)
