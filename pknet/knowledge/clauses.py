"""Cuts settled words into phrases, and says how each is joined to the one before."""

from collections.abc import Iterator, Sequence

from pknet.knowledge.glossary import Role
from pknet.knowledge.words import EXCLUDING, JOINTS, NOUNS, Word

_NEGATED = {"near": "far", "far": "near", "without": "with", "is": "except", "rich": "poor"}
_NEGATED |= dict.fromkeys(("among", "with", "shows"), "without")


def clauses(words: Sequence[Word]) -> list[tuple[list[Word], list[Word]]]:
    """Each phrase's words, after the joints that lead to it."""
    found: list[tuple[list[Word], list[Word]]] = []
    for joints, body in _split(words):
        if found and found[-1][1] and body and _is_predicate(joints, body, found[-1][0]):
            found[-1][1].extend(body)
        else:
            found.append((joints, body))
    return found


def _is_predicate(joints: list[Word], body: list[Word], earlier: list[Word]) -> bool:
    """Whether these are adjectives set after their noun, as in "nests that are large"."""
    if any(word.role in (*NOUNS, Role.POSITION, Role.UNKNOWN) for word in body):
        return False
    listed = all(joint.role in (Role.COMMA, Role.AND) for joint in joints)
    if listed and all(word.measure for word in body):
        return True  # "near tumour (under 20 µm)", "nests over 100 µm but under 500 µm"
    if all(joint.value == "is" and not joint.negation for joint in joints):
        return True
    return link_of(earlier) is None and all(joint.role is Role.COMMA for joint in joints)


def _split(words: Sequence[Word]) -> Iterator[tuple[list[Word], list[Word]]]:
    joints: list[Word] = []
    body: list[Word] = []
    for at, word in enumerate(words):
        if word.role not in JOINTS or word.role is Role.OF:
            body.append(word)
            continue
        following = words[at + 1] if at + 1 < len(words) else None
        if word.role in (Role.COMMA, Role.AND) and _awaits_noun(body, following):
            continue
        if body:
            yield joints, body
            joints, body = [], []
        joints.append(word)
    if joints or body:
        yield joints, body


def _awaits_noun(body: list[Word], following: Word | None) -> bool:
    """Whether this is the comma of "large, dark nuclei"."""
    if not body or following is None or following.role in JOINTS:
        return False
    if is_abstract(body[-1]) or (body[-1].entry.role is Role.POSITION):
        return False
    return not any(word.role in (*NOUNS, Role.POSITION, Role.UNKNOWN) for word in body)


def is_abstract(word: Word) -> bool:
    """Whether a feature is named by a noun, as "atypia" is, and so needs no other."""
    return word.role is Role.FEATURE and word.keys[-1].endswith(("ia", "ism", "sis", "ity", "ment"))


def link_of(joints: list[Word]) -> str | None:
    """The one link that a run of joints amounts to: "with no" is "without"."""
    kinds = [_kind(word) for word in joints if word.role is Role.LINK]
    specific = [kind for kind in kinds if kind not in ("with", "shows", "is")]
    if set(specific) == {"near", "among"}:
        return "near"  # "in and around"
    if specific in (["without", "near"], ["except", "near"]) and all(
        j.role is Role.LINK for j in joints
    ):
        return "without"  # "without surrounding stroma"
    if len(set(specific)) > 1 or sum(kind in EXCLUDING for kind in kinds) > 1:
        return "other"
    return next(iter(specific or kinds[::-1]), None)


def _kind(link: Word) -> str:
    if not link.negation:
        return link.value
    if link.value == "near" and link.keys[0] not in ("near", "close"):
        return "without"  # Cells that do not touch need not be far apart.
    return _NEGATED.get(link.value, "other")
