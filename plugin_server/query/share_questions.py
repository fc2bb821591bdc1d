"""The frames of questions about a share, by number or by area."""

import re
from dataclasses import replace

from plugin_server.core.classes import Role
from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.frames import Frames, nuclei_inside
from plugin_server.query.patterns import patterns
from plugin_server.query.question_text import Slots
from plugin_server.query.relations import Relation, as_bulk, narrowed

_PLACE = (
    r"(?:not )?(?:(?:in|within|inside|outside|at|more|less|\d(?!\+))\b|"
    r"(?:\w*inflamed|(?:intr|peri)\w+)$)"
)
SHARE_FRAMES = Frames()


@SHARE_FRAMES.add(r"(?:SHARE|how much) of TUMOUR (?:area )?(?:that )?is viable")
def _viable(_slots: Slots) -> list[q.Quantity]:
    return [q.Share(q.both(defined.TISSUE, q.Not(q.Tissue(Role.NECROSIS))), defined.BULK)]


@SHARE_FRAMES.add(
    r"(?:SHARE|how much) of A(?: area)? (?:that )?(?:is |lie |contain )(?:TAKEN)?B",
    r"(?:SHARE|how much) of A(?: area)? (?:TAKEN)B",
    r"SHARE (?:of )?B (?:among|out of|of) A(?: area)?",
    r"B SHARE (?:among|of) A(?: area)?",
    r"B as SHARE of A(?: area)?",
    r"of A , (?:what )?SHARE is B",
    r"SHARE of A (?:that )?(?P<b>NEAR .+)",
    r"how much (?P<a>\S+) is (?P<b>\S+)",
)
def _share_of(slots: Slots) -> list[q.Quantity]:
    whole = slots.target("a")
    if isinstance(whole, q.Hotspot):
        raise slots.unclear("a")
    if isinstance(whole, q.Structures) and not whole.largest:
        raise slots.unclear("a", "A share of structures is not given. Ask how many there are.")
    if patterns("NEAR .+")[0].match(slots["b"]) or re.match(_PLACE, slots["b"]):
        relations = slots.relations("b")
        match relations, whole:
            case [[Relation("with", q.Tissue() as part, negated=False)]], q.Tissue() | q.Bulk():
                return [_area_share(part, whole, slots)]
        return [q.Share(narrowed(whole, relations, slots.vocabulary), whole)]
    if isinstance(whole, q.Nuclei):
        return [q.Share(each, whole) for each in slots.each_nuclei("b")]
    guests = slots.targets("b")[0]
    covers = re.search("(?:covered|occupied) by", slots.found[0])
    if covers and isinstance(guests, q.Nuclei) and guests in (defined.LYMPHOCYTES, defined.TILS):
        return [q.Cover(nuclei_inside(guests, whole, slots))]
    return [_area_share(part, whole, slots) for part in slots.zones("b")]


def _area_share(part: q.Zone, whole: q.Zone, slots: Slots) -> q.Share:
    own = q.conjuncts(part)[0]
    role = slots.vocabulary.role_of(own) if isinstance(own, q.Tissue) else Role.TUMOUR
    return q.Share(part, whole if role in defined.EPITHELIAL_ROLES else as_bulk(whole))


@SHARE_FRAMES.add(
    r"(?:area )?SHARE (?:of |is )?(?:TAKEN)?A(?: by area)?",
    r"A (?:area )?(?:SHARE|content)IN",
    r"(?P<a>\S+) SHARE by area",
    r"(?:how much|SHARE) of (?:it )?is (?:TAKEN)?A",
)
def _share(slots: Slots) -> list[q.Quantity]:
    shares: list[q.Quantity] = []
    # A verb parts the whole from its share, and the frames for that have refused.
    has_verb = re.search(r"\b(?:is|have|has|lack|touch|contain)\b", slots["a"])
    for each in slots.targets("a", "place"):
        if has_verb or isinstance(each, q.Hotspot) or _is_in_a_class(each):
            raise slots.unclear("a")
        if isinstance(each, q.Nuclei):
            # Without a class or a trait it is the place that is asked about, and else the class.
            bare = replace(each, inside=None)
            if each.grade:  # "the share of positive tumour cells" is among tumour cells
                shares.append(q.Share(q.Nuclei(grade=each.grade), replace(each, grade="")))
                continue
            whole = q.Nuclei(inside=None if bare == defined.NUCLEI else each.inside)
            shares.append(q.Share(each if bare == defined.NUCLEI else bare, whole))
        else:
            part, *places = q.conjuncts(each)
            inner = part != defined.TISSUE and places and each != defined.NOUNS["core"]
            if places and not isinstance(places[0], q.Tissue | q.Bulk | q.Margin | q.Structures):
                places.insert(0, defined.TISSUE)
            shares.append(
                q.Share(part, q.both(*places)) if inner else q.Share(each, defined.TISSUE)
            )
    return shares


def _is_in_a_class(target: q.Target) -> bool:
    return isinstance(target, q.Structures) and isinstance(target.inside, q.Tissue)
