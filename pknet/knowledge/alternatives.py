"""Spells out a sentence with a choice in it, such as "large or dark nuclei", as several."""

from pknet.knowledge import refusals
from pknet.knowledge.glossary import Role
from pknet.knowledge.phrase import FEATURES, names_cells
from pknet.knowledge.words import EXCLUDING, Word

MAX_ALTERNATIVES = 16
_MODIFIERS = (Role.FEATURE, Role.CONTEXT, Role.QUALITY)


def alternatives(words: list[Word]) -> list[list[Word]]:
    """Sentences without a choice of adjective, position or relation. Any of them may match."""
    done: list[list[Word]] = []
    waiting = [words]
    while waiting:
        words = waiting.pop(0)
        choices = (_choice(words, at) for at in range(1, len(words) - 1))
        if choice := next(filter(None, choices), None):
            waiting += choice
        else:
            done.append(words)
        if len(done) + len(waiting) > MAX_ALTERNATIVES:
            raise refusals.unclear("The expression has too many alternatives")
    return done


def _choice(words: list[Word], at: int) -> list[list[Word]]:
    before, joint, after = words[at - 1 : at + 2]
    listed = joint.role is Role.COMMA and before.role is after.role is Role.GROUP
    if joint.role not in (Role.AND, Role.OR) and not listed:
        return []
    _check_shared_suffix(before, words[at + 1 :])
    start, stop = at - 1, at + 2
    if before.role is after.role is Role.POSITION:
        while start and words[start - 1].role is Role.POSITION:
            start -= 1
        while stop < len(words) and words[stop].role is Role.POSITION:
            stop += 1
    elif joint.role is Role.OR and after.role is Role.LINK and before.role is not Role.LINK:
        links = [i for i in range(at) if words[i].role is Role.LINK]
        if not links or words[links[-1]].negation:
            raise refusals.unclear(f'Cannot tell what "or {after.typed}" is an alternative to')
        start = links[-1]
        while start - 1 in links:
            start -= 1
        return [words[:at], words[:start] + words[at + 1 :]]
    elif not _are_rivals(before, joint, after):
        return []
    elif before.negation and not after.negation and joint.role is Role.OR:
        after.negation = before.negation  # "not large or dark" is neither
        return [words[:at] + words[at + 1 :]]
    elif any(w.role is Role.LINK and (w.value in EXCLUDING or w.negation) for w in words[:at]):
        raise refusals.unclear(f'Cannot tell how far the exclusion reaches over "{joint.typed}"')
    return [words[:at] + words[stop:], words[:start] + words[at + 1 :]]


def _are_rivals(before: Word, joint: Word, after: Word) -> bool:
    """Whether two words compete for one noun. "Large and dark" do not; "large and small" do."""
    pair = (before, after)
    if all(word.role is Role.GROUP for word in pair):
        return True
    if all(word.role is Role.AMOUNT for word in pair):
        return before.value != after.value
    places = [word for word in pair if word.role is Role.CONTEXT and word.value != "dominant"]
    if len(places) + sum(word.keys == ("stromal",) for word in pair) == 2:
        return bool(places)
    if any(word.role not in _MODIFIERS for word in pair):
        return False
    first, second = ({FEATURES[name] for name in word.entry.features} for word in pair)
    clash = any(a[0] == b[0] and a != b for a in first for b in second)
    return joint.role is Role.OR or (clash and not (before.negation or after.negation))


def _check_shared_suffix(before: Word, rest: list[Word]) -> None:
    """Refuse "tumour and lymphocyte-free stroma", which has two readings that are opposites."""
    suffixed = len(rest) > 2 and (rest[0].role, rest[1].role) == (Role.TYPE, Role.SUFFIX)
    if suffixed and before.role is Role.TYPE and not names_cells(before):
        suffix, noun = refusals.quote(rest[1].typed), refusals.quote(before.typed)
        raise refusals.unclear(f"Cannot tell whether {suffix} also belongs to {noun}")
