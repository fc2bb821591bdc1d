"""Finding where the views of one answer disagree, with each other or with the measurements.

The checks on text are rules on wording. They catch plain contradictions, not subtle ones.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from pathrag.measured import percent
from pathrag.quality.counts import TYPED
from pathrag.scene import Box, Scene
from pathrag.tissue import UNKNOWN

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
_VERDICT = re.compile(r"\W*(yes\b|no(?=\s*(?:[^\w\s]|$)))")
_CELL_CLAIMS = {
    "lymphocytes": (
        r"lymphocyt\w+|lymphoid|inflamm\w+|immune (?:cells?|infiltrat\w+)|tils",
        {"immune"},
    ),
    "epithelial cells": (
        r"epitheli(?:um|al cells?)",
        {"epithelium", "tumour", "benign", "in_situ"},
    ),
}
"""The words that speak of a kind of cell, and the roles of its classes."""
_TISSUE_CLAIMS = {
    "necrosis": r"necro(?:sis|tic)",
    "fat": r"fat|adipos\w+|adipocytes?",
    "stroma": "stroma",
}
"""The words that speak of the tissue with each role."""
_QUALIFIED = re.compile(
    r"\b(?:acute|granulomatous|neutrophilic|suppurative|atypical|abnormal|significant|marked|"
    r"dense|extensive|increased?|other|comedo|fibrinoid|fat|desmoplastic|dysplastic|malignant) "
    r"(?=lymph|inflamm|immune|necro|stroma|epitheli)\w+"
)
"""A claim about a special sort, or a great amount, says nothing of whether there is any."""
_PLENTY = r"(?:dense|marked|numerous|many|abundant|extensive|prominent|heavy|brisk|severe)"
_PLAIN_SHARE, _SCANT_SHARE, _FEWEST_NUCLEI = 0.1, 0.01, 20


def measured_disagreement(counts: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Say so if different classes are the majority in the patches, keyed by their names."""
    leaders = {
        view: f"mostly {name}"
        for view, table in counts.items()
        for name, count in table.items()
        if 2 * count > sum(table.values()) and TYPED not in table
    }
    return _split("The patches differ in their nuclei", leaders)


def spoken_disagreement(said: Mapping[str, str]) -> list[str]:
    """Name each point on which what was said of the views, keyed by their names, conflicts."""
    texts = {view: " ".join(text.lower().split()) for view, text in said.items()}
    verdicts = {view: match[1] for view, text in texts.items() if (match := _VERDICT.match(text))}
    found = _split("The views disagree on the answer", verdicts)
    for finding in _FINDINGS:
        stances = {
            view: s for view, text in texts.items() if (s := _stance(_FINDINGS[finding], text))
        }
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


def contradicted(text: str, question: str, scene: Scene, box: Box | None) -> list[str]:
    """Each claim of a model's `text` that the nuclei or the tissue of its view speak against."""
    text, question = (" ".join(words.lower().split()) for words in (text, question))
    counts, tissue_mm2 = scene.counts(box), scene.tissue(box)
    found, total, area = [], sum(counts.values()), sum(tissue_mm2.values())
    for kind, (words, roles) in _CELL_CLAIMS.items():
        named = [count for name, count in counts.items() if scene.cell_roles.get(name) in roles]
        if named and total >= _FEWEST_NUCLEI:
            share = sum(named) / total
            if claim := _wrong_claim(words, text, question, share, sum(named) >= _FEWEST_NUCLEI):
                found.append(f"it {claim} {kind}, and they are {percent(share)} of the nuclei")
    for role, words in _TISSUE_CLAIMS.items():
        areas = [mm2 for name, mm2 in tissue_mm2.items() if scene.tissue_roles.get(name) == role]
        if areas and area:
            share = sum(areas) / area
            claim = _wrong_claim(words, text, question, share, True)
            # What the map does not show may lie in the tissue that it leaves Unknown.
            if claim == "denies" or (claim and tissue_mm2.get(UNKNOWN, 0) / area < _PLAIN_SHARE):
                found.append(f"it {claim} {role}, and the map has {percent(share)}")
    return found


def _wrong_claim(words: str, text: str, question: str, share: float, enough: bool) -> str:
    """How `text` speaks of something, if that does not fit its measured `share`."""
    stance = _stance(words, _QUALIFIED.sub("", text))
    asks_if_any = re.fullmatch(
        rf"(?:(?:is|are) there |do you see )?(?:any )?(?:{words})(?: \w+)?\W*", question
    )
    if asks_if_any and (verdict := _VERDICT.match(text)):
        stance = stance or ("present" if verdict[1] == "yes" else "absent")
    if stance == "absent" and enough and share >= _PLAIN_SHARE:
        return "denies"
    if _stance(rf"{_PLENTY}(?: \w+)? (?:{words})", text) == "present" and share < 2 * _SCANT_SHARE:
        return "speaks of plenty of"
    return "reports" if stance == "present" and not share else ""


def _stance(words: str, text: str) -> str | None:
    """Whether `text` affirms or denies what `words` match. None if it does neither, or both."""
    stances = set()
    for clause in re.split(r"[.;:!?]|\b(?:but|however|although|with)\b|^no,", text):
        if _UNDECIDED.search(clause):
            continue
        for match in re.finditer(rf"\b(?:{words})\b", clause):
            before, after = clause[: match.start()], clause[match.end() :]
            denied = _DENIED_BEFORE.search(before) or _DENIED_AFTER.search(after)
            stances.add("absent" if denied else "present")
        if (
            words == _FINDINGS["malignancy"]
            and "benign" in clause
            and not _DENIED_BEFORE.search(clause)
        ):
            stances.add("absent")
    return stances.pop() if len(stances) == 1 else None


def _split(opening: str, stances: Mapping[str, str]) -> list[str]:
    sides = defaultdict(list)
    for view, stance in stances.items():
        sides[stance].append(view)
    parts = [f"{stance} in {', '.join(views)}" for stance, views in sides.items()]
    return [f"{opening}: {'; '.join(parts)}."] if len(sides) > 1 else []
