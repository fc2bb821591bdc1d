"""The patterns of question frames, in which a name in capitals stands for a common part."""

import re
from functools import cache

_PARTS = {
    "SHARE": r"(?:share|percent|percentage|fraction|proportion|%)",
    "COUNT": r"(?:how many(?: of)?|(?:number|count|no|n|#) of|count(?: number of| how many)?|n|#)",
    "AVERAGE": r"(?:(?P<average>average|mean|median|typical) )?",
    "SIZE": r"(?P<column>size|area|diameter|elongation|darkness)",
    "PER": r"(?:per|/|in each) FIELD",
    "HOT": r"(?:(?:hottest|densest)(?: FIELD2)?(?: field| area)?|(?:FIELD3 )?hot ?spot)",
    "PEAK": r"(?:peak|max|maximum|maximal|highest|hot ?spot)",
    "TO": r"(?:to|and|versus|vs|:|/)",
    "TAKEN": r"(?:(?:involved|occupied|covered|replaced|taken up) by "
    r"|(?:made|made up|composed) of )",
    "TUMOUR": r"(?:tumor|cancer|carcinoma|neoplastic|malignant)",
    "IN": r"(?: (?P<place>(?:in|within|at|of|outside|near|around|excluding) (?!.m2|square).+?))?",
    "SALGADO": r"(?: (?:according to|by|per|following|using) (?:salgado(?: et al)?|itilwg|"
    r"(?:international )?(?:til )?working group))?",
    "UNIT": r"(?: (?:in )?(?:(?P<microns>[uμ]m2|square micron)|mm2|square mm))?",
    "NEAR": r"(?:not )?(?:near|next to|close to|adjacent to|around|far|away|with|without|"
    r"(?:within|more than|less than) \d\S*|touch|touching|have|has|having|lack|lacking)",
    "A": r"(?P<a>.+)",
    "B": r"(?P<b>.+)",
}
_FIELD = r"(?P<field{0}>(?:\S+ )?(?:\S*mm2|mm \^ 2|(?:sq|square) \w+|hpf|high power field))"


@cache
def patterns(pattern: str) -> list[re.Pattern[str]]:
    """A pattern with its parts written out: once with a long first slot, and once with a short."""
    names = "|".join(sorted(_PARTS, key=len, reverse=True))
    pattern = re.sub(rf"\(\?P|{names}", lambda at: _PARTS.get(at[0], at[0]), pattern)
    pattern = re.sub(r"FIELD(\d?)", lambda at: _FIELD.format(at[1]), pattern)
    return [re.compile(pattern.replace("<a>.+", f"<a>.+{lazy}")) for lazy in ("", "?")]


def words_in(*forms: str) -> frozenset[str]:
    """The words of some patterns, and of all the common parts."""
    text = " ".join([*_PARTS.values(), _FIELD, *forms])
    return frozenset(re.findall(r"[a-zμ]+2?|[%/<>=≤≥^]", re.sub(r"\?P<[^>]*>|\\\w", " ", text)))
