"""The nearest wording to a refused one: corrected, or wider by what cannot be measured."""

from collections.abc import Sequence
from itertools import dropwhile

from plugin_server.query.measures import Dimension
from plugin_server.query.phrases import is_unmeasured
from plugin_server.query.refusals import correction, wider_wording
from plugin_server.query.vocabulary import Part, Vocabulary
from plugin_server.query.words import Word, find_words

_NAMING = Part.NOUN, Part.CELL


def nearest_wording(text: str, faults: Sequence[str], vocabulary: Vocabulary) -> str:
    """`text` with each word at fault changed or left out. Empty if its subject would be lost."""
    words = find_words(text, vocabulary)
    changes = {
        word: correction(word, vocabulary) or wider_wording(word)
        for word in words
        if word.typed in faults and is_unmeasured(word, vocabulary)
    }
    if not any(correction(word, vocabulary) for word in changes):
        subject, *relations = _clauses(words)
        named = [word for word in subject if changes.get(word, word.part in _NAMING)]
        if not named or any(word.is_joint("not") for word in subject):
            return ""
        # Without the word between them, "tumour overlying stroma" would be "tumour stroma".
        parted = subject[subject.index(named[0]) : subject.index(named[-1])]
        both_stay = not {named[0], named[-1]} & set(changes)
        if both_stay and any(word in changes and not word.term for word in parted):
            return ""
        # Of several words for the subject, one is enough.
        widened = [word for word in named if word in changes]
        has_noun = any(word.part is Part.NOUN and word not in changes for word in named)
        changes |= dict.fromkeys(widened if has_noun else widened[:-1], "")
        # A relation to a wider thing is not always a wider relation, so it goes, with all after it.
        lost = dropwhile(lambda clause: not any(word in changes for word in clause), relations)
        changes |= {word: "" for clause in lost for word in clause}
    for word in sorted(changes, key=lambda each: -each.start):
        text = text[: word.start] + changes[word] + text[word.end :]
    return " ".join(text.split()) if changes else ""


def _clauses(words: Sequence[Word]) -> list[list[Word]]:
    """The subject, and then each relation with the joints before it."""
    clauses: list[list[Word]] = [[]]
    for word in words:
        is_distance = word.part is Part.MEASURE and word.value.dimension is Dimension.DISTANCE_TO
        opens = (
            is_distance
            or word.is_joint("and", "or", ",", ";")
            or (word.part is Part.LINK and not word.is_of)
        )
        if opens and any(each.part is not Part.JOINT for each in clauses[-1]):
            clauses.append([])
        clauses[-1].append(word)
    return clauses
