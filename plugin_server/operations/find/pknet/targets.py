"""From the typed query to the narrower `Target` that PKNet's small networks were trained on."""

from contextlib import suppress
from dataclasses import replace

from pathrag.nuclei import CLASSES as NUCLEUS_CLASSES
from pknet.cell_maps import CLASSES
from pknet.config import Config
from pknet.knowledge import Knowledge
from pknet.positions import Position
from pknet.scope import CELL_CLASSES, Link, Size, Target
from pknet.terms import target_of_terms
from plugin_server.core.classes import ClassCard, Role, class_named
from plugin_server.errors import RequestError
from plugin_server.query import Reading, Vocabulary, describe, read_expression
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.refusals import quoted
from plugin_server.query.vocabulary import Part, TumourSource
from plugin_server.query.words import find_words

_CLASS_OF = {class_named(name).role: name for name in CLASSES}
VOCABULARY = Vocabulary(
    tuple(
        ClassCard(_CLASS_OF.get(role, role.title()), role)
        for role in Role
        if role not in defined.EPITHELIAL_ROLES[1:]
    ),
    tuple(map(class_named, NUCLEUS_CLASSES)),
    stated=TumourSource.ASSUMED,
)
"""Every tissue can be named, so that a refusal speaks of the weights and not of a tissue model.

A search for tumour reaches the weights only once all that is searched is stated to be tumour.
"""


def read_target(config: Config, text: str) -> tuple[Reading, Target]:
    """Read a text for the shipped weights. Raises `RequestError` if it is beyond their training."""
    reading = read_expression(text, VOCABULARY)
    query = reading.measured
    assert isinstance(query, q.Find)
    words = [] if text.lstrip().startswith("{") else find_words(text, VOCABULARY)
    # "Within 50 µm" has the query of "near", but the weights know no figures.
    for word in (each for each in words if each.part is Part.MEASURE):
        raise _untrained(word.typed)
    if query.targets[1:]:
        raise _untrained(describe(query), "Ask for each in turn")
    if query != q.Find(query.targets):
        raise _untrained(describe(query), "Leave out the ranking")
    return reading, _target(config, query.targets[0])


def restatement(config: Config, text: str) -> tuple[Knowledge, ...]:
    """For a small network, the sentence that states the text as in its first training, if any."""
    if not config.has_map:
        return ()
    target = None if config.restricted else target_of_terms(config, text)
    with suppress(RequestError):
        target = target or read_target(config, text)[1]
    return (target.restated(bool(config.features)),) if target else ()


def subject_roles(config: Config, text: str) -> set[Role | None]:
    """The role of each thing that a text asks for. Empty if that cannot be told."""
    with suppress(RequestError):
        query = read_expression(text, VOCABULARY).measured
        assert isinstance(query, q.Find)
        subjects = (_parts(target)[0] for target in query.targets)
        return {None if getattr(it, "others", 0) else getattr(it, "role", None) for it in subjects}
    target = target_of_terms(config, text)
    return {class_named(target.subject).role} if target and target.subject else set()


def _parts(node: q.Target) -> tuple[q.Target, tuple[q.Zone, ...]]:
    """The subject of a target, and the zones that it must lie in."""
    match node:
        case q.Structures(of=whole, inside=zone):
            subject, zones = _parts(whole)
            return subject, (*zones, *q.conjuncts(zone))
        case q.And((first, *rest)):
            subject, zones = _parts(first)
            return subject, (*zones, *rest)
        case q.Nuclei(inside=zone):
            return replace(node, inside=None), q.conjuncts(zone)
    return node, ()


def _target(config: Config, node: q.Target) -> Target:
    subject, zones = _parts(node)
    dense = isinstance(subject, q.Nuclei) and q.Trait.DENSE in subject.where
    if isinstance(subject, q.Nuclei):  # Every region that the weights find is a cluster.
        if rest := [it for it in subject.where if it not in (q.Trait.DENSE, q.Trait.CLUSTERED)]:
            raise _untrained(describe(replace(subject, where=tuple(rest))))
        subject = replace(subject, where=())
    name = None if dense and subject == defined.NUCLEI else _class(config, subject)
    target = Target(name, dense, size=_size(config, node))
    for zone in zones:
        if isinstance(zone, q.Half) and not target.position:
            target = replace(target, position=Position(zone.x, zone.y))
            continue
        link, other = _relation(subject, zone) or (None, zone)
        if not link or target.relation or name in (None, neighbour := _class(config, other)):
            raise _untrained(describe(node), "Name one class, with at most one other near it")
        target = replace(target, relation=(link, neighbour))
    return target


def _relation(subject: q.Target, zone: q.Zone) -> tuple[Link, q.Target] | None:
    match zone:
        case q.Within(other, None | 0, defined.NEAR_UM, 1 | defined.NEIGHBOURS_TO_BE_NEAR):
            return Link.NEAR, other
        case q.Within(other, defined.NEAR_UM, None, 1 | defined.NEIGHBOURS_TO_SPOIL):
            return Link.WITHOUT, other
        case q.Bulk() if isinstance(subject, q.Tissue):  # This is how a tissue lies "in tumour".
            return Link.AMONG, q.Tissue(Role.EPITHELIUM)
        case q.Tissue():
            return Link.AMONG, zone
    return (Link.AMONG, defined.STROMA) if zone == defined.INFILTRATED_STROMA else None


def _class(config: Config, node: q.Target) -> str:
    """The one of the weights' classes that a plain tissue or type of nuclei is."""
    role = VOCABULARY.role_of(node) if isinstance(node, q.Tissue | q.Nuclei) else None
    name = _CLASS_OF.get(role, "")
    known = CLASSES if config.features else CELL_CLASSES
    is_narrowed = isinstance(node, q.Nuclei) and (node.others or node.where or node.inside)
    if is_narrowed or name not in known:
        raise _untrained(describe(node), f"Name one of {', '.join(known).lower()}")
    return name


def _size(config: Config, node: q.Target) -> Size | None:
    size = None
    for whole in (each for each in q.walk(node) if isinstance(each, q.Structures)):
        bare = replace(whole, inside=None)
        sizes: dict[q.Structures, Size | None] = {q.Structures(whole.of): size}
        for each in Size if config.features else ():
            sizes[q.Structures(whole.of, cells=defined.GROUP_SIZES[q.Trait(each)])] = each
            sizes[q.Structures(whole.of, area_um2=defined.AREAS_UM2[q.Trait(each)])] = each
        if bare not in sizes:
            raise _untrained(describe(bare), "Leave out the size")
        size = sizes[bare]
    return size


def _untrained(words: str, remedy: str = "Leave that out") -> RequestError:
    return RequestError(
        f"The shipped PKNet weights were not trained on {quoted(words, 120)}.",
        remedy=f"{remedy}, or set {{grounder}} to cells.",
        code="untrained",
        words=(words,),
    )
