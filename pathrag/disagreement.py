"""Finding where the views of one answer part ways.

The checks on text are rules on wording. They catch plain contradictions, not subtle ones.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from pathrag.measured import class_word

_FINDINGS = {
    "malignancy": r"malignan\w+|cancer\w*|\w*carcinoma\w*|sarcoma|lymphoma|melanoma",
    "tumour": r"tumou?rs?|neoplas\w+",
    "invasion": r"invasi\w+",
    "necrosis": r"necro(?:sis|tic)",
    "inflammation": r"inflamm\w+",
    "lymphocytes": r"lymphocyt\w+",
    "mitoses": r"mito(?:s[ie]s|tic)",
    "atypia": r"atypi\w+|dysplas\w+",
    "fibrosis": r"fibro(?:sis|tic)",
    "granulomas": r"granuloma\w*",
}
_DENIED_BEFORE = re.compile(r"\b(?:no|not|non|without|absence|lacks?|negative|free|neither)\b|n't")
_DENIED_AFTER = re.compile(r"^\W*(?:\w+ ){0,2}(?:(?:is|are|was|were) (?:not|absent)|absent|free)\b")
_UNDECIDED = re.compile(r"\b(?:whether|if|cannot|can't|unclear|impossible|possible to|rule out)\b")
_ORGANS = re.compile(
    r"\b(breast|colon|lung|liver|kidney|skin|prostate|stomach|pancreas|thyroid|brain|heart|"
    r"ovary|bladder|spleen|lymph node|small intestine)\b"
)
_SHORT_WORDS = 5


def measured_disagreement(counts: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Say so if different classes are the majority in the patches, keyed by their names."""
    leaders = {
        view: f"mostly {class_word(name)}"
        for view, table in counts.items()
        for name, count in table.items()
        if 2 * count > sum(table.values())
    }
    return _split("The patches differ in their nuclei", leaders)


def spoken_disagreement(said: Mapping[str, str]) -> list[str]:
    """Name each point on which what was said of the views, keyed by their names, conflicts."""
    texts = {view: " ".join(text.lower().split()) for view, text in said.items()}
    verdicts = {
        view: match[1]
        for view, text in texts.items()
        if (match := re.match(r"\W*(yes\b|no(?=\s*(?:[^\w\s]|$)))", text))
    }
    found = _split("The views disagree on the answer", verdicts)
    for finding in _FINDINGS:
        stances = {view: s for view, text in texts.items() if (s := _stance(finding, text))}
        found += _split(f"The views disagree on {finding}", stances)
    organs = {
        view: named.pop()
        for view, text in texts.items()
        if len(named := set(_ORGANS.findall(text))) == 1
    }
    found += _split("The views name different organs", organs)
    if not found and not verdicts and all(len(t.split()) <= _SHORT_WORDS for t in texts.values()):
        short = {view: f'"{text.strip(".")}"' for view, text in texts.items()}
        found += _split("The views give different answers", short)
    return found


def _stance(finding: str, text: str) -> str | None:
    """Whether `text` affirms or denies a finding. None if it does neither, or both."""
    stances = set()
    for clause in re.split(r"[.;:!?]|\b(?:but|however|although|with)\b|^no,", text):
        if _UNDECIDED.search(clause):
            continue
        for match in re.finditer(rf"\b(?:{_FINDINGS[finding]})\b", clause):
            before, after = clause[: match.start()], clause[match.end() :]
            denied = _DENIED_BEFORE.search(before) or _DENIED_AFTER.search(after)
            stances.add("absent" if denied else "present")
        if finding == "malignancy" and "benign" in clause and not _DENIED_BEFORE.search(clause):
            stances.add("absent")
    return stances.pop() if len(stances) == 1 else None


def _split(opening: str, stances: Mapping[str, str]) -> list[str]:
    sides = defaultdict(list)
    for view, stance in stances.items():
        sides[stance].append(view)
    parts = [f"{stance} in {', '.join(views)}" for stance, views in sides.items()]
    return [f"{opening}: {'; '.join(parts)}."] if len(sides) > 1 else []
