"""Splits text into tokens, and folds case, accents, plurals and British spelling to one key."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_LETTER = r"(?:[^\W_]|[\u0300-\u036f\u00ad\u200b-\u200d])"
_TOKEN = re.compile(
    rf"(?i:w/o\b|w/|h&e\b|e\.g\.|i\.e\.)|\d+(?:[.,]\d+)+{_LETTER}*"
    rf"|{_LETTER}+(?:['\u2019\u02bc]{_LETTER}+)*(?:\+(?!\w))?|(?<!\S)-(?=\w)|\S"
)
_HYPHENS = frozenset("-\u2010\u2011\u2012–−_\uff0d")
_SIGN = re.compile(r"(?<=\S).(?:\s+(?!\s|(?i:and|or|to)\b)|\s*(?:[,;.)\]]|$))|.\s*(?:[,;.)\]]|$)")
"""At a hyphen, whether it is the minus of "TILs (-)", "TIL- tumour" or "+/-"."""
_LOOSE = re.compile(
    r"(?i).\s+(?:rich|poor|free|depleted|infiltrating|associated|adjacent)\b(?!\s+(?:in|of|to|with)\b)"
    r"|(?<=\btil ).\s+(?:low|high)\b"
)
"""At a hyphen, whether it is one with stray spaces, as in "lymphocyte - poor"."""
_SILENT = frozenset("\"'`\u2018\u2019“”„«»*\ufeff")
_IRREGULAR = {
    "stromata": "stroma",
    "epithelia": "epithelium",
    "lumina": "lumen",
    "septa": "septum",
    "matrices": "matrix",
    "viruses": "virus",
    "sinuses": "sinus",
    "metastases": "metastasis",
}
_BRITISH = re.compile(
    r"(?<=tumo)u|(?<=colo)u(?=r)|(?<=neighbo)u|(?<=vio)u(?=r)|(?<=harbo)u|[ao](?=e.)"
)
_ENDINGS = ("ed", "ing", "er", "est", "ly", "ness", "ion", "ive", "al")
_DOUBLE = re.compile(r"(.)(?=\1)")
_OFTEN_TYPED = ("tumor", "stroma", "cancer", "sparse")


Keys = tuple[str, ...]
"""The folded words of a phrase."""


class Token(NamedTuple):
    """A word, a number or a mark, and its place in the text."""

    key: str
    start: int
    end: int
    joined: bool
    """A hyphen ties it to the token before."""


@lru_cache(maxsize=8192)
def fold(word: str) -> str:
    """The key that all spellings of a word share. It need not be a word itself."""
    if not word.isascii():
        letters = unicodedata.normalize("NFKD", word.replace("\u2019", "'").replace("\u02bc", "'"))
        word = "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))
    word = word.casefold().removesuffix("'s")
    if len(word) <= 3:
        return word
    if word.endswith("n't"):
        return "not"
    word = _BRITISH.sub("", _singular(word)).replace("leuco", "leuko")
    if word.endswith(("tre", "bre")):
        return word[:-2] + "er"
    return word.replace("ised", "ized").replace("ising", "izing").replace("isation", "ization")


def _singular(word: str) -> str:
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if word[-1] == "i":
        return word[:-1] + "us"
    if word.endswith("ae"):
        return word[:-1]
    if word[-1] != "s" or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith("oses"):
        return word[:-2] + "is"
    return word[:-2] if word.endswith(("sses", "ches", "shes", "xes")) else word[:-1]


def tokenize(text: str) -> list[Token]:
    """Words, numbers and punctuation with their offsets in `text`. Quotes and hyphens drop out."""
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        word, (start, end) = match.group(), match.span()
        if word in _HYPHENS:
            word = _hyphen(text, start)
        key = fold(word)
        if key and word not in _SILENT:
            tokens.append(Token(key, start, end, text[start - 1 : start] in _HYPHENS))
    return tokens


def keys_of(text: str) -> Keys:
    """The keys of a phrase's tokens, by which it is looked up."""
    return tuple(token.key for token in tokenize(text))


def _hyphen(text: str, at: int) -> str:
    """What a hyphen stands for: a sign ("-"), a dash (","), or nothing if it only joins."""
    if not at or _LOOSE.match(text, at):
        return ""
    if text[at - 1] not in _HYPHENS and _SIGN.match(text, at):
        return "-"
    if text[at - 1].strip():
        return ""
    # Between spaces it is a dash. Before a word it may be a search engine's "not".
    return "-" if text[at + 1 : at + 2].strip().strip("-") else ","


def stems(word: str) -> list[str]:
    """The words from which this one may be regularly formed, as "sided" is from "side"."""
    cut = [word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending)]
    return [stem + last for stem in cut for last in ("", "e")]


def is_mistyping(word: str, known: str, *, technical: bool) -> bool:
    """Whether `word` is more likely a slip for `known` than another English word.

    Short and everyday words are often one letter apart, as "loss" and "less" are, so there only
    the slips count that seldom make a word: swapped letters, and a letter dropped or doubled.
    """
    from rapidfuzz.distance import OSA  # only an unknown word needs it

    if word[0] != known[0] or word in stems(known) or (slips := OSA.distance(word, known)) > 2:
        return False
    everyday = word.endswith(("ion", "ive"))
    if len(known) >= 10 and technical and word[-2:] == known[-2:] and not everyday:
        return True
    if slips > 1:
        return False
    if len(known) >= (7 if technical else 9) or known in _OFTEN_TYPED:
        return True
    swapped = sorted(word) == sorted(known)
    doubled = len(word) > len(known) and _DOUBLE.sub("", word) == _DOUBLE.sub("", known)
    dropped = len(word) < len(known) and word[-1] == known[-1] and len(known) >= 6
    return len(known) >= 5 and (swapped or doubled or dropped)
