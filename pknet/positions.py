"""Position words in free text: which flips they forbid, and what part of an area they name."""

import re
from dataclasses import dataclass

_ANY_AXIS = r"clock|clockwise|anticlockwise|diagonal\w*|[ul][lr]q?|[ns][ew]"
_SIDEWAYS = re.compile(
    rf"\b(?:(?:upper|lower|top|bottom|mid|cent(?:re|er))?(?:left|right)\w*|(?:north|south)?(?:east|west)\w*|{_ANY_AXIS})\b",
    re.I,
)
_UPRIGHT = re.compile(
    r"\b(?:up|up(?:per|ward)\w*|top|top(?:most|left|right)|atop|lowe(?:r|st)\w*|bottom\w*|down"
    r"|downwards?|above|below|beneath|under|underneath|overl[iy]\w+|underl[iy]\w+|superior\w*"
    rf"|inferior\w*|north\w*|south\w*|{_ANY_AXIS})\b",
    re.I,
)

_STEPS = {"left": (0, -1), "right": (0, 1), "upper": (1, -1), "top": (1, -1)}
_STEPS |= {"lower": (1, 1), "bottom": (1, 1)}
_WORD = r"(?:upper|top|lower|bottom|left|right|cent(?:re|er|ral)|middle|mid)"
_PART = r"(?:corner|quadrant|half|side|part|portion|area|region|section|edge|third)"
_WHOLE = r"(?:image|picture|field(?: of view)?|view|slide|region|tile|frame|selection|section)"
_PHRASE = re.compile(
    r"(?P<lead>\b(?:(?:located|situated|found|seen) )?(?:in|at|on|near|to|towards?|along) "
    r"(?:the )?(?:far )?|\bthe )?"
    rf"\b(?P<words>{_WORD}(?:[ -]?{_WORD})?)(?:most|ly(?: located| placed)?|[ -]hand)?\b"
    rf"(?P<part>[ -]{_PART}\b)?(?P<whole>(?: of)?(?: the| this)? {_WHOLE}\b)?",
    re.I,
)
_NOT_A_PLACE = re.compile(
    r"\s*(?:of|next|beside|by|against|lobe|lung|breast|ventric\w+|atri\w+|colon|kidney|dermis"
    r"|epidermis|layers?|crypts?|third|density|cellularity|grade|power|than|necrosis|veins?|scar"
    r"|lumen|lumina|cores?|nucle\w+|keratin\w*|fibro\w+|arter\w+|zone)\b",
    re.I,
)
_NEGATED = re.compile(r"\b(?:not|except|excluding|outside|away from|far from)\s*$", re.I)
_TRAIT = re.compile(r"\b(?:with|without|having|pale|germinal|necrotic|clear|a|an)\s*$", re.I)


@dataclass(frozen=True)
class Position:
    """A part of the searched area. On each axis -1 is left or top, 0 the middle, 1 the far end."""

    x: int | None = None
    y: int | None = None

    def __str__(self) -> str:
        if self.x == self.y == 0:
            return "centre"
        row = {None: "", -1: "upper", 0: "middle", 1: "lower"}[self.y]
        column = {None: "", -1: "left", 0: "centre", 1: "right"}[self.x]
        return f"{row} {column}" if row and column else f"{row or column} part"


def safe_flips(text: str) -> tuple[bool, bool]:
    """Whether the text stays true of its image mirrored left to right, and top to bottom.

    Words are never swapped: "lower density" and "right next to" would turn into nonsense.
    """
    return not _SIDEWAYS.search(text), not _UPRIGHT.search(text)


def split_position(text: str) -> tuple[str, Position | None]:
    """Take out a phrase that names a part of the searched area, such as "in the upper left".

    Positions within an object ("centre of the nest", "central necrosis"), negated ones, and
    those of a text with several stay in the text.
    """
    found = [match for match in _PHRASE.finditer(text) if _names_a_place(match)]
    if len(found) != 1:
        return text, None
    (match,) = found
    words = re.findall(_WORD, match["words"].lower())
    axes: list[int | None] = [None, None]
    for axis, step in (_STEPS[word] for word in words if word in _STEPS):
        if axes[axis] is not None:
            return text, None
        axes[axis] = step
    if any(word not in _STEPS for word in words):
        axes = [step or 0 for step in axes]
    rest = re.sub(r"\s+(?=[,.;:])", "", f"{text[: match.start()]} {text[match.end() :]}")
    rest = " ".join(re.sub(r",(?=[,.])|\(\s*\)", "", rest).split()).strip(" ,:;")
    return (rest, Position(*axes)) if re.search(r"\w", rest) else (text, None)


def _names_a_place(match: re.Match[str]) -> bool:
    before, after = match.string[: match.start()], match.string[match.end() :]
    if _NEGATED.search(before) or (not match["lead"] and _TRAIT.search(before)):
        return False
    return bool(match["whole"]) or not _NOT_A_PLACE.match(after)
