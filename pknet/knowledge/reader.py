"""Turns text into a Reading, and accounts for every word of it."""

from collections.abc import Iterable, Sequence

from pknet.errors import ExpressionError
from pknet.knowledge import refusals
from pknet.knowledge.alternatives import alternatives
from pknet.knowledge.amounts import check_not_reversed, settle_amounts
from pknet.knowledge.glossary import Role, glossary
from pknet.knowledge.phrase import Phrase
from pknet.knowledge.reading import CellType, Knowledge, Reading, Target, Zone
from pknet.knowledge.sentence import Sentence
from pknet.knowledge.targets import TargetBuilder
from pknet.knowledge.vocabulary import Vocabulary, vocabulary
from pknet.knowledge.words import Word, find_words, settle

MAX_CHARACTERS = 1000


def read_expression(text: str, tissue: Sequence[str] = (), nuclei: Sequence[str] = ()) -> Reading:
    """Read a description of what to find.

    `tissue` holds the class names of a tissue model, and `nuclei` those of a user's own nuclei.
    Each becomes a word. Without `tissue`, only what nuclei show can be asked for.

    Raises ExpressionError if the text names nothing or is unclear, and its subclass
    UnmeasurableError if what it names cannot be measured.
    """
    if len(text) > MAX_CHARACTERS:
        raise refusals.unclear(f"The expression is over {MAX_CHARACTERS} characters long")
    known = vocabulary(tuple(tissue), tuple(nuclei))
    words = find_words(text, known)
    if not words:
        raise ExpressionError(f"The expression is empty. Describe some cells, {refusals.EXAMPLES}.")
    for word in words:
        if word.keys == ("-",):
            raise ExpressionError('Cannot tell what "-" means. For an absence, write "without".')
        doubtful = word.role is Role.UNKNOWN and len(word.keys[0]) > 4
        if doubtful and (meant := known.suggest(word.keys[0])):
            raise refusals.mistyped(word, meant)
    builder = TargetBuilder(known)
    targets = []
    settled = settle_amounts(settle(words))
    for alternative in alternatives(settled):
        sentence = Sentence(alternative)
        targets += [builder.target(subject, text) for subject in sentence.subjects]
        builder.used.update(sentence.used)
        builder.notes += sentence.notes
    check_not_reversed(settled, builder.used)
    for word in words:
        if word.role is Role.MEASURE and word not in builder.used:
            raise refusals.stray_measure(word)
    return _reading(text, words, targets, builder, known)


def read_topic(question: str, tissue: Sequence[str] = ()) -> Reading | None:
    """The cells or tissue that a question is about, or None if it names none that is measured.

    Negations and relations are ignored: "Is the stroma free of tumour?" is about both.
    `tissue` holds the class names of a tissue model.
    """
    known = vocabulary(tuple(tissue))
    words = find_words(question[: 10 * MAX_CHARACTERS], known)
    named = [word for word in words if word.role is Role.TYPE and word.value != "weak"]
    named = named or [word for word in words if word.role is Role.TYPE]
    phrases = [Phrase.of(word.entry.types, [word]) for word in named]
    for word in words:
        if word.role is Role.CONTEXT:
            named.append(word)
            phrases.append(Phrase.of(word.neighbour))
    if not phrases:
        named = [
            w for w in words if w.role is Role.FEATURE and w.value not in ("everyday", "scale")
        ]
        phrases = [Phrase()]
        phrases[0].claims = [(name, [word]) for word in named for name in word.entry.features]
        if phrases[0].is_vague:
            return None
    builder = TargetBuilder(known)
    builder.used.update(named)
    targets = [Target(builder.population(phrase)) for phrase in phrases]
    return _reading(question, words, targets, builder, known)


def look_up(text: str) -> tuple[Knowledge, ...]:
    """What the glossary knows of each term in any text, measurable or not, in order."""
    return _knowledge(find_words(text))


def _knowledge(words: Iterable[Word]) -> tuple[Knowledge, ...]:
    found: dict[str, Knowledge] = {}
    for word in words:
        if word.entry.looks:
            found.setdefault(word.entry.term, Knowledge(word.typed, word.entry.looks))
    return tuple(found.values())


def _reading(
    text: str, words: list[Word], targets: list[Target], builder: TargetBuilder, known: Vocabulary
) -> Reading:
    table = glossary().notes
    notes = []
    applied = builder.used - builder.truisms
    placed = all(map(_involves_epithelium, targets))
    for word in words:
        for name in word.entry.notes:
            if name in ("tumour", "benign"):
                told_apart = known.knows_tumour and known.classes(name)
                notes += [] if told_apart else [table["tumour"]]
            elif word in applied and not (name == "anywhere" and placed):
                notes.append(table[name].format(term=word.typed))
    if truisms := [word.typed for word in words if word in builder.truisms]:
        notes.append(table["truism"].format(term=", ".join(truisms)))
    notes += [table[name] for name in builder.notes]
    return Reading(
        text,
        tuple(dict.fromkeys(targets)),
        _unused(text, words, builder.used),
        tuple(dict.fromkeys(notes)),
        _knowledge(words),
    )


def _unused(text: str, words: list[Word], used: set[Word]) -> tuple[str, ...]:
    """Runs of words without effect, as typed. Filler inside a run stays in it."""
    spans: list[list[int]] = []
    running = False
    for word in words:
        if word.is_meaningful and word not in used:
            if not running or word.role is Role.TAIL:
                spans.append([word.start, word.end])
            spans[-1][1], running = word.end, True
        elif word.role is Role.COMMA or (word.is_meaningful and word.keys != ("nuclear",)):
            running = False
    return tuple(dict.fromkeys(" ".join(text[start:end].split()) for start, end in spans))


def _involves_epithelium(target: Target) -> bool:
    zones = (Zone.BULK, Zone.MARGIN, Zone.CORE)
    return any(CellType.EPITHELIAL in p.types or p.zone in zones for p in target.populations)
