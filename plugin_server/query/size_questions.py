"""The frames of questions about sizes, distances and areas."""

import re

from plugin_server.query import definitions as defined
from plugin_server.query import nodes as q
from plugin_server.query.frames import Frames
from plugin_server.query.question_text import Slots

_INK = r"(?:margin )?ink|inked (?:(?:resection|surgical) )?(?:margin|edge|surface)"
_LOOKS: dict[str, q.Column] = {"round": "elongation", "dark": "darkness", "darkness": "darkness"}
_LOOKS |= {"elongated": "elongation", "elongation": "elongation"}
SIZE_FRAMES = Frames()


@SIZE_FRAMES.add(
    r"AVERAGE(?:nuclear|nucleus|cell nucleus) SIZE(?: (?:of|in) A)?(?: in \w+)??",
    r"AVERAGE(?P<a>.+ (?:nuclear|nucleus)) SIZE(?P<unit> in (?:micron|[uμ]m))?IN",
    r"AVERAGESIZE of (?P<a>.*nucleus.*?)(?P<unit> in (?:micron|[uμ]m))?",
    r"how (?:large|big) (?:is )?(?P<a>.*nucleus.*?)(?: (?P<average>on average))?",
    r"how (?P<column>round|elongated|dark) (?:is )?(?P<a>.*nucleus.*?)"
    r"(?: (?P<average>on average))?",
)
def _size(slots: Slots) -> list[q.Quantity]:
    across = slots["column"] == "diameter" or (slots["unit"] and slots["column"] != "area")
    nuclei = slots.each_nuclei("a", "place") if slots["a"] else [defined.NUCLEI]
    if slots.question.says("total"):
        raise slots.unclear("column")
    column = _LOOKS.get(slots["column"], "diameter_um" if across else "area_um2")
    return [q.Statistic(it, column, _average(slots)) for it in nuclei]


@SIZE_FRAMES.add(
    r"(?:(?:shortest|smallest|least|minimum|minimal|min|closest|nearest)|"
    r"(?P<far>greatest|longest|largest|maximum|maximal|max|f[au]rthest)) "
    r"(?:distance|approach) (?:from|of|between) A (?:to|and|from) (?:nearest |closest )?B",
    r"how close (?:is|doe?) A (?:come )?to B",
    r"(?:clearance|margin) (?:from|of|between) A (?:to|and|from) B",
    r"(?:greatest |maximum )?(?P<far>depth) of A (?:from|below|beyond|under) B",
    r"how (?P<far>deep) (?:is|doe?) A (?:extend |reach |go )?(?:from|below|beyond|under) B",
)
def _gap(slots: Slots) -> list[q.Quantity]:
    own = slots.target("a")
    is_ink = re.fullmatch(_INK, slots["b"])
    taught = (it.name for it in slots.vocabulary.tissue if it.name.casefold() == "ink")
    ink = next((q.Tissue(name=name) for name in taught), q.Ink())
    other = ink if is_ink else slots.target("b")
    if isinstance(own, q.Hotspot) or isinstance(other, q.Hotspot):
        raise slots.unclear("a")
    return [q.Gap(own, other, "greatest" if slots["far"] else "least")]


@SIZE_FRAMES.add(
    r"AVERAGEdistance (?:from|of) A to (?:their )?(?:nearest|closest) B",
    r"AVERAGEdistance (?:from|of|between) A (?:to|and|from) B",
    r"how far (?:is )?A from (?:nearest |closest )?(?P<b>.+?)(?: (?P<average>on average))?",
    r"(?P<average>on average) (?:, )?how far (?:is )?A from (?:nearest |closest )?B",
    r"AVERAGEnearest neighbor distance (?:of|between|for) A",
)
def _distance(slots: Slots) -> list[q.Quantity]:
    nuclei = slots.target("a")
    has_one_distance = not isinstance(nuclei, q.Nuclei) or re.fullmatch(_INK, slots["b"])
    if has_one_distance and slots["b"] and not slots["average"]:
        return _gap(slots)
    other = slots.target("b" if slots["b"] else "a")
    if not isinstance(nuclei, q.Nuclei) or isinstance(other, q.Hotspot):
        raise slots.unclear(
            "a", 'A distance is averaged over cells, as in "from lymphocytes to fat".'
        )
    return [q.Distance(nuclei, other, _average(slots))]


def _average(slots: Slots) -> q.Average:
    return "mean" if slots["average"] in ("average", "mean", "on average") else "median"


@SIZE_FRAMES.add(
    r"(?:greatest|largest|longest|maximum|maximal|max) (?:dimension|diameter|extent) of A",
    r"(?:greatest|longest|maximum|maximal|max) (?P<a>TUMOUR) (?:dimension|diameter)(?: in mm)?",
    r"how wide (?:is )?A",
    r"(?:diameter|width) of (?P<a>(?:larg|bigg)est .+|TUMOUR)",
)
def _extent(slots: Slots) -> list[q.Quantity]:
    zone = slots.zone("a")
    return [q.Extent(defined.BULK if zone == defined.TUMOUR else zone)]


@SIZE_FRAMES.add(
    r"(?:how much(?: area (?:is )?TAKEN)?|(?:area|amount|extent) (?:of |TAKEN)) ?A(?: is)?UNIT",
    r"(?:how extensive(?: is)?|area) AUNIT",
    r"how many (?:(?P<microns>[uμ]m2)|mm2) (?:of |is )?A",
    r"A areaINUNIT",
    r"(?:how much )?(?:area|surface) doe A (?:occupy|cover|take up)",
    r"area(?: of)?UNIT",
    r"how (?:large|big) (?:is )?(?P<a>tissue|(?:larg|bigg)est .+)?UNIT",
    r"how (?:large|big)",
    r"size of (?P<a>tissue|(?:larg|bigg)est .+)UNIT",
)
def _area(slots: Slots) -> list[q.Quantity]:
    zones = slots.zones("a", "place") if slots["a"] else [defined.TISSUE]
    return [q.Area(zone, "µm²" if slots["microns"] else "mm²") for zone in zones]


@SIZE_FRAMES.add(r"how (?:large|big) is TUMOUR", r"(?:size of TUMOUR|TUMOUR size)(?: in mm)?")
def _tumour_size(_slots: Slots) -> list[q.Quantity]:
    return [q.Extent(defined.BULK), q.Area(defined.TUMOUR)]
