"""Joins phrases into subjects with their relations and positions."""

from collections.abc import Sequence

from pknet.knowledge import refusals
from pknet.knowledge.amounts import scarcity
from pknet.knowledge.clauses import clauses, is_abstract, link_of
from pknet.knowledge.glossary import Role
from pknet.knowledge.phrase import Phrase, read_phrase
from pknet.knowledge.reading import CellType, Link
from pknet.knowledge.words import BREAK, EXCLUDING, Word, is_outside

_LINKS = {
    "near": Link.NEAR,
    "with": Link.NEAR,
    "shows": Link.NEAR,
    "rich": Link.NEAR,
    "among": Link.AMONG,
    "without": Link.WITHOUT,
    "except": Link.WITHOUT,
    "poor": Link.WITHOUT,
    "far": Link.FAR,
}
_DESCRIBING = ("with", "shows", "is", "rich")
_Parts = Sequence[tuple[list[Word], Phrase]]


def _grades(phrase: Phrase) -> bool:
    """Whether it says how much there is of something, as "brisk TILs" and "few TILs" do."""
    amounts = any(word.role is Role.AMOUNT for word in phrase.own_words)
    lymphocytic = phrase.types == {CellType.LYMPHOCYTE}
    return (amounts and lymphocytic) or bool(scarcity(phrase.own_words, phrase.types))


def _is_list(rest: _Parts) -> bool:
    """Whether the rest names more things to find: it has more than commas, or its own position."""
    plain = all(joint.role is Role.COMMA for joints, _ in rest for joint in joints)
    return not plain or any(phrase.positions for _, phrase in rest)


def _list_closer(rest: _Parts) -> Role | None:
    """The "and" or "or" in which a run of commas ends, if it does."""
    joints = (joint.role for joints, _ in rest for joint in joints if joint.role is not Role.COMMA)
    first = next(joints, None)
    return first if first in (Role.AND, Role.OR) else None


class Sentence:
    """The subjects of an expression, each of which becomes a target."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.subjects: list[Phrase] = []
        self.used: list[Word] = []
        self.notes: list[str] = []
        self._open: list[Phrase] = []  # the subjects that the next relation applies to
        self._lead = Phrase()  # what came before any subject, as in "near tumour, lymphocytes"
        self._object: Phrase | None = None
        self._link: str | None = None
        self._reaching: list[Word] = []  # a distance or "except", which covers a whole list
        self._with_no = False
        self._closed = False
        parts = [(joints, read_phrase(body)) for joints, body in clauses(self._cut_tail(words))]
        for at in range(len(parts)):
            self._take(parts[at:])
        self._share_types()
        if not self.subjects:
            _check_has_subject(self._lead)
            self.subjects.append(self._lead)
        elif self._lead.words or self._lead.relations or self._lead.positions:
            for subject in self.subjects:
                subject.absorb(self._lead)
                subject.positions = subject.positions or self._lead.positions

    def _share_types(self) -> None:
        """In "single cells and nests of tumour" the single cells are tumour too."""
        for at, subject in enumerate(self.subjects):
            others = [s for s in self.subjects[at + 1 :] + self.subjects[:at][::-1] if s.types]
            if subject.types or not others or any(map(is_abstract, subject.own_words)):
                continue
            grouped = {Role.GROUP, Role.OF} <= {word.role for word in others[0].own_words}
            if subject.role in (None, Role.GROUP) or (subject.role is Role.CELL and grouped):
                subject.types = others[0].types

    @staticmethod
    def _cut_tail(words: Sequence[Word]) -> list[Word]:
        """Drop an inference ("suggests malignancy"), but keep a position that follows it."""
        start = next((at for at, word in enumerate(words) if word.role is Role.TAIL), len(words))
        head, tail = list(words[:start]), list(words[start + 1 :])
        if start < len(words) and all(word.role in (Role.PLACE, Role.CELL) for word in head):
            # "Areas suspicious for carcinoma" has no subject but its tail.
            return [] if words[start].negation else Sentence._cut_tail(tail)
        stop = len(tail)
        while stop and tail[stop - 1].role in (Role.POSITION, Role.PLACE, Role.COMMA, Role.OF):
            stop -= 1
        if len(tail) > stop + 1 and tail[stop].role is Role.COMMA:
            return head + tail[stop:]
        if stop and tail[stop - 1].value in ("among", "near") and not tail[stop - 1].negation:
            rest = tail[stop - 1 :]
            return head + rest if any(word.role is Role.POSITION for word in rest) else head
        return head

    def _take(self, rest: _Parts) -> None:
        """Take the first of the parts that remain."""
        joints, phrase = rest[0]
        goes_on = any(link_of(lead) in _LINKS and other.types for lead, other in rest[1:2])
        link = link_of(joints)
        sources = [w for joint in joints for w in (joint, joint.negation) if w]
        roles = {joint.role for joint in joints}
        if all(word.role in (Role.POSITION, Role.PLACE, Role.OF) for word in phrase.words):
            self._take_empty(link, sources, phrase)
            return
        broken = any(joint.value == BREAK for joint in joints) and not _grades(phrase)
        if link is None and phrase.types and broken:
            self._closed = True
            self._add_subject(phrase)
            self.used += sources
            return
        if link == "near" and joints[-1].keys[0] in ("infiltrated", "invaded"):
            # "Areas infiltrated by lymphocytes" are the lymphocytes.
            link = "with" if all(s.role is Role.PLACE and not s.types for s in self._open) else link
        if link:
            self._reaching = [w for w in sources if w.measure or is_outside(w)]
            self._with_no = link == "without" and joints[-1].entry.value == "determiner"
            self._with_no |= link == "poor" and joints[-1].keys[0] == "with"
        elif Role.AND in roles and self._link in EXCLUDING and self._open and not goes_on:
            # "No" covers one noun: "with no stroma and many lymphocytes" has the lymphocytes.
            contrast = joints[-1].keys in (("but",), ("yet",), ("though",), ("although",))
            link = "with" if self._with_no or contrast else None
        if link is None and self._link and self._open and roles & {Role.AND, Role.OR}:
            if goes_on and phrase.types and (Role.OR in roles or self._link not in _DESCRIBING):
                self.notes.append("grouping")
            elif not (phrase.positions and self._open[0].positions):
                self._continue(Role.OR in roles, sources, phrase)
                return
        if link is None and self._open and not roles & {Role.AND, Role.OR}:
            # After a comma comes more about the subject, or the next item of a list.
            same = not phrase.types or self._open[-1].types in (phrase.types, frozenset())
            if self._link not in (None, "is") and not (same and not phrase.blockers):
                self._check_reach(phrase, _list_closer(rest))
                self._continue(False, sources, phrase)
                return
            if same and (not phrase.blockers or phrase.is_site):
                link, self._object = "is", None
            elif not phrase.blockers:
                link = self._link_of_comma(joints, phrase, rest)
        if link is None or (not self._open and link in ("shows", "is", "with")):
            self._add_subject(phrase)
            self.used += sources
            return
        if roles & {Role.COMMA, Role.AND}:
            self._object = None
        self._attach(link, sources, phrase)

    def _link_of_comma(self, joints: list[Word], phrase: Phrase, rest: _Parts) -> str | None:
        """How another cell type after a comma is related, or None if it too is to be found."""
        if _grades(phrase):
            return "with"  # "tumour, low TILs"
        alone = not _is_list(rest)
        if alone and [word.keys for word in phrase.own_words] == [("stromal",)]:
            return "among"  # "TILs (stromal)"
        bracketed = any(joint.keys[0] in "([" for joint in joints[-1:])
        if bracketed or (self._closed and alone):
            self.notes.append("comma")
            return "with"  # "tumour in the centre, fibrous stroma"
        if alone:
            self.notes.append("list")
        return None

    def _check_reach(self, phrase: Phrase, closer: Role | None) -> None:
        """Only a list carries a relation past a comma: "without tumour, fat or TILs"."""
        if phrase.blockers or closer is Role.OR or (closer and not self._with_no):
            return
        if self._link in EXCLUDING:
            raise refusals.open_exclusion(phrase.head or phrase.own_words[-1])
        if self._link != "other":
            self.notes.append("comma")

    def _take_empty(self, link: str | None, sources: list[Word], phrase: Phrase) -> None:
        """Take "in the upper left", a subject such as "areas", or a last word such as "nearby"."""
        if phrase.positions:
            self._place(phrase)
            self.used += sources
        elif link is None and phrase.head and not self._open:
            self._add_subject(phrase)
        elif link == "near" and self._link in ("with", "without", "shows") and not phrase.words:
            self.used += sources
        elif link in EXCLUDING and not phrase.words and self._open:
            raise refusals.unclear(f"Nothing follows {refusals.quote(sources[-1].typed)}")

    def _place(self, phrase: Phrase) -> None:
        if phrase.positions:
            unplaced = [subject for subject in self._open if not subject.positions]
            for subject in unplaced or self._open or [self._lead]:
                subject.positions = subject.positions + phrase.positions
            self._closed = True

    def _add_subject(self, phrase: Phrase) -> None:
        if self._closed:
            self._open = []
        self.subjects.append(phrase)
        self._open.append(phrase)
        self._object, self._link, self._closed = None, None, False

    def _continue(self, alternative: bool, sources: list[Word], phrase: Phrase) -> None:
        """Take the second object of "near tumour and stroma" or "near tumour or stroma"."""
        link, first = self._link or "other", self._object
        sources = self._reaching + sources
        if not alternative or link in EXCLUDING:
            if link in _DESCRIBING and not (first and first.blockers and not phrase.head):
                self._object = None
            self._attach(link, sources, phrase)
        elif phrase.blockers:
            if first is None:
                raise refusals.unmeasurable(phrase.blockers)
        elif first is None:
            # "Tumour with dark nuclei or large nuclei" is tumour either way.
            phrase.types = phrase.types or self._open[-1].types
            self._closed = True
            self._add_subject(phrase)
        elif not phrase.is_vague:
            self._fork(first, phrase)

    def _fork(self, first: Phrase, second: Phrase) -> None:
        """Let `second` stand in for `first` in the relations of the open subjects."""
        holders = [s for s in self._open if any(other is first for _, other, _ in s.relations)]
        plain = not (first.claims or second.claims or first.relations or second.relations)
        plain &= not any(word.on_map for word in second.words)
        plain &= first.types | second.types <= set(CellType)
        if holders and plain and second.types not in [s.types for s in holders]:
            first.types |= second.types
            first.used += second.used
            holders = []
        for subject in holders:
            twin = Phrase(subject.own_words)
            twin.absorb(subject)
            twin.head, twin.positions = subject.head, subject.positions
            twin.relations = [(k, second if o is first else o, w) for k, o, w in subject.relations]
            self.subjects.append(twin)
            self._open.append(twin)
        self._place(second)

    def _attach(self, link: str, sources: list[Word], phrase: Phrase) -> None:
        last, after_exclusion = self._object, self._link in EXCLUDING
        if after_exclusion and last and not last.types and sources[-1].keys == ("by",):
            link = "other"  # "without encroachment by tumour" does not want the tumour
        self._link = link
        bare = not phrase.head and [name for name, _ in phrase.claims] == ["dense"]
        if link == "except" and bare and last and last.types:
            raise refusals.unclear(
                f"Cannot tell what {refusals.quote(phrase.words[0].typed)} counts"
            )
        if link not in EXCLUDING and link != "other" and phrase.positions:
            self._place(phrase)
            self.used += sources
        if link == "shows" and len(self._open) == 1 and self._open[0].is_site:
            # "The alveolar space holds tumour cells" is about the tumour cells.
            site = self._open.pop()
            self.subjects.remove(site)
            phrase.positions = site.positions
            self._add_subject(phrase)
            self._link = link
            return
        if link == "other" or phrase.blockers:
            for subject in self._open or [self._lead]:
                subject.words += phrase.words
                if _defines(subject, link, phrase):
                    subject.blockers += phrase.blockers
            self._object = phrase
            return
        others = phrase.types and all(phrase.types != subject.types for subject in self._open)
        scarce = scarcity(phrase.own_words, phrase.types) if others else []
        if scarce and link in ("with", "shows") and not (last and phrase.types == last.types):
            # "With minimal TILs" holds where there are none at all, too.
            scales = [word for word in phrase.own_words if word.value == "scale"]
            link, sources = "poor", sources + scarce + scales
            phrase.notes = [note for note in phrase.notes if note not in ("collagen", "opposite")]
            if last and (last.blockers or after_exclusion) and not last.is_site:
                return  # It speaks of something that is itself not measured.
        if link in ("rich", "poor"):
            phrase.ask_for_many(sources, absent=link == "poor")
        if last and link == "with" and not last.is_site:
            if last.blockers or (after_exclusion and phrase.types):
                return
            if phrase.types in (frozenset(), last.types):
                last.absorb(phrase)
                self.used += sources
                return
        self._object = None
        for subject in self._open or [self._lead]:
            self._relate(subject, link, sources, phrase)
        self._closed = True

    def _relate(self, subject: Phrase, link: str, sources: list[Word], phrase: Phrase) -> None:
        if _describes(subject, link, phrase):
            _check_separable(subject, phrase)
            subject.absorb(phrase)
            self.used += sources
            return
        self._object = phrase
        if link == "is" and any(word.entry.term == "necrosis" for word in phrase.used):
            raise refusals.dead_tissue(phrase.used[-1])
        other_cells = phrase.types and phrase.types <= set(CellType)
        if link == "except" and subject.role is Role.CELL and not subject.types and other_cells:
            if phrase.mentions("tumour") or phrase.mentions("benign"):
                raise refusals.inseparable(phrase.mentions("tumour") + phrase.mentions("benign"))
            if not (phrase.claims or phrase.relations or phrase.mentions("subtype")):
                subject.types = frozenset(CellType) - phrase.types
                self.used += sources + phrase.used
                return
        subject.words += [word for word in phrase.words if not subject.types]
        if phrase.is_vague or link == "is" or (phrase.role is Role.ASPECT):
            return
        if phrase.types == subject.types and phrase.types:
            _check_separable(subject, phrase)
            if phrase.population() == subject.population() or phrase.population().is_plain:
                if link in ("without", "except"):
                    raise refusals.inseparable(w for w in (subject.head, phrase.head) if w)
                return
        if not phrase.types and link in ("without", "except", "poor"):
            phrase.types = subject.types
        subject.relations.append((_LINKS[link], phrase, sources))


def _check_has_subject(lead: Phrase) -> None:
    """Refuse "in the tumour lymphocytes", whose last word is probably what is wanted."""
    for _, other, _ in lead.relations:
        if other.head and any(not sources for _, _, sources in other.relations):
            name = refusals.quote(other.head.typed)
            raise refusals.unclear(f"Cannot tell whether {name} is what to find or where to look")


def _defines(subject: Phrase, link: str, phrase: Phrase) -> bool:
    """Whether an unmeasurable phrase says what the subject is, as in "tumour that is necrotic"."""
    if phrase.role is None and any(word.entry.needs == "stain" for word in phrase.blockers):
        return link in (*_DESCRIBING, "other")
    nameless = not subject.types and subject.role is Role.PLACE
    return link in _DESCRIBING and not phrase.is_site and (link == "is" or nameless)


def _describes(subject: Phrase, link: str, phrase: Phrase) -> bool:
    """Whether the phrase says more about the subject, rather than naming a neighbour."""
    same = phrase.types == subject.types
    if link == "among":
        return (same or not phrase.types) and phrase.role in (Role.GROUP, Role.PLACE, Role.ASPECT)
    if link not in _DESCRIBING:
        return False
    if not phrase.types:
        return not (subject.is_stroma and phrase.head and phrase.head.keys == ("cell",))
    aspect = any(word.role is Role.ASPECT for word in phrase.words)
    adoptable = subject.role is not Role.CELL or link != "with" or aspect
    return same or (not subject.types and adoptable)


def _check_separable(subject: Phrase, other: Phrase) -> None:
    for a, b in ((subject, other), (other, subject)):
        benign = a.mentions("tumour") and b.mentions("benign")
        if benign or (a.mentions("invasion") and b.mentions("situ")):
            raise refusals.inseparable(w for w in (subject.head, other.head) if w)
