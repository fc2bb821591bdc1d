"""Builds a `Target` from each subject of a sentence, and records which words shaped it."""

from collections.abc import Sequence
from dataclasses import replace

from pknet.errors import ExpressionError
from pknet.knowledge import refusals
from pknet.knowledge.glossary import Role
from pknet.knowledge.measures import Dimension
from pknet.knowledge.phrase import Phrase, names_cells
from pknet.knowledge.reading import (
    Arrangement,
    Bounds,
    CellType,
    Link,
    Population,
    Position,
    Relation,
    Target,
    Zone,
)
from pknet.knowledge.vocabulary import Vocabulary
from pknet.knowledge.words import Word, is_outside

_MILD = (Role.QUALITY, Role.NUMBER)
_SIDES = {"left": ("x", -1), "right": ("x", 1), "top": ("y", -1), "bottom": ("y", 1)}
_INVADING = ("infiltrating", "invading", "permeating", "invade", "into")
_OUTWARD = {"outside", "around", "beyond", "surrounding"}
_LYMPHOCYTES = frozenset({CellType.LYMPHOCYTE})
_Links = Sequence[tuple[Link, Phrase, list[Word]]]


class TargetBuilder:
    """Makes the targets of one expression. `used` holds the words that had an effect."""

    def __init__(self, known: Vocabulary) -> None:
        self._known = known
        self._all_tissue = Population(tissue=frozenset(known.tissue), zone=Zone.TISSUE)
        self.used: set[Word] = set()
        self.notes: list[str] = []
        """Keys of the wording table's notes."""
        self.truisms: set[Word] = set()

    def target(self, subject: Phrase, text: str) -> Target:
        """Raises ExpressionError if the subject of the expression `text` cannot be searched for."""
        if subject.blockers:
            raise refusals.unmeasurable(subject.blockers, self._known.tissue)
        relations = list(subject.relations)
        nameless = subject.is_vague and subject.role in (None, Role.PLACE)
        for relation in relations:
            # A "lymphocyte-rich area" is the lymphocytes, and "fibroblast-rich stroma" the stroma.
            itself = nameless or (subject.types and relation[1].types == subject.types)
            itself = itself and not (nameless and self._is_tissue(relation[1]))
            if itself and relation[2] and relation[2][0].value in ("rich", "dominant"):
                relations.remove(relation)
                relations += relation[1].relations
                subject.absorb(relation[1])
                self.used.update(relation[2])
                break
        population = self.population(subject)
        benign = [word for word in subject.mentions("benign") if word not in self.used]
        if benign and self._known.knows_tumour and (tumour := subject.mentions("tumour")):
            raise refusals.inseparable(benign + tumour)
        by_class_name = subject.head and subject.head.keys in self._known.class_words
        if by_class_name and not relations and population == Population(_LYMPHOCYTES):
            population = replace(population, tissue=self._known.classes("immune"))
        found = list(dict.fromkeys(self._relations(relations, population)))
        for among in [r for r in found if r.link is Link.AMONG and not population.arrangement]:
            # Cells "in single file" form the file; they do not lie among other cells that do.
            pattern = among.other.arrangement
            if pattern and among.other == Population(arrangement=pattern):
                population = replace(population, arrangement=pattern)
                found.remove(among)
        # What is dense in a "dense pink area" may not be nuclei at all.
        of_cells = subject.types or subject.role in (Role.CELL, Role.GROUP)
        if not of_cells and (doubts := list(filter(_narrows, subject.own_words))):
            raise refusals.unmeasurable(doubts, self._known.tissue)
        if subject.is_vague:
            self._check_vague(subject, bool(found), text)
            population = self._everything_else(subject, found)
        for word in subject.measures:
            if (share := _share(word)) and population.is_compartment:
                # "Areas with over 50% tumour" take in the other tissue there too.
                self.used.add(word)
                found.insert(0, Relation(Link.SHARE, population, share=share))
                population = self._all_tissue
        if any(r.link is Link.NEAR and r.other.types == _LYMPHOCYTES for r in found):
            population = self._with_infiltrate(population)
        _check_possible(found)
        position = self._position(subject.positions)
        target = Target(population, tuple(found), position, subject.features()[0].get("extent"))
        return self._with_sizes(target, subject)

    def _check_vague(self, subject: Phrase, related: bool, text: str) -> None:
        """Refuse a subject that would match all nuclei because its telling words were lost."""
        quiet = (Role.POSITION, Role.CELL, Role.SUFFIX, Role.MEASURE)
        lost = [w for w in subject.words if w.is_meaningful and w not in self.used]
        lost = [word for word in lost if word.role not in quiet]
        if lost and (not related or any(word.role not in _MILD for word in lost)):
            culprits = [word for word in lost if word.entry.needs] or lost
            raise refusals.unmeasurable(culprits, self._known.tissue)
        if not related and subject.role is not Role.CELL:
            raise refusals.nothing_to_find(text)

    def _everything_else(self, subject: Phrase, found: list[Relation]) -> Population:
        """All of a tumour is near tumour, but "cells near tumour" are the others."""
        beside = [relation.other for relation in found if relation.link is Link.NEAR]
        if subject.role is not Role.CELL and any(relation.other.tissue for relation in found):
            found += [Relation(Link.OUTSIDE, other) for other in beside if _is_class(other)]
            return self._all_tissue
        if len(beside) == 1 and beside[0].types and beside[0].is_plain:
            return Population(frozenset(CellType) - beside[0].types)
        return Population()

    def population(self, phrase: Phrase) -> Population:
        """What a phrase names. "Tumour" and "stroma" name tissue as well as cells."""
        self.used.update(phrase.used, phrase.features()[1])
        self.truisms.update(phrase.truisms())
        self.notes += phrase.notes
        population = phrase.population()
        if population.zone:
            return replace(population, tissue=self._known.classes("tumour"))
        words = [w for w in phrase.own_words if w.entry.types <= phrase.types]
        one_tissue = len(population.types) == 1 and population.types != _LYMPHOCYTES
        if one_tissue and not population.tissue and not any(map(names_cells, words)):
            return replace(population, tissue=self._known.tissue_of(population.types))
        return population

    def _is_tissue(self, phrase: Phrase) -> bool:
        """Whether a phrase names a class of the map, and not cells."""
        plain = Phrase.of(phrase.types, phrase.own_words)
        return TargetBuilder(self._known).population(plain).is_compartment

    def _with_infiltrate(self, population: Population) -> Population:
        """Stroma that is full of lymphocytes has the class of immune cells on the map."""
        if population.tissue and population.tissue == self._known.classes("stroma"):
            return replace(population, tissue=population.tissue | self._known.classes("immune"))
        return population

    def _relations(self, relations: _Links, own: Population) -> list[Relation]:
        found = []
        for link, other, sources in relations:
            same = other.population()
            if other.types and same.is_plain and _kind_of(same) in (_kind_of(own), _bare(own)):
                continue  # "inflamed lymphocytes" adds nothing
            excluded = link in (Link.WITHOUT, Link.FAR)
            if excluded and (other.relations or any(map(_narrows, other.words))):
                continue  # Leaving out all tumour would not be leaving out "high-grade tumour".
            other.claims = [c for c in other.claims if c[0] not in ("extensive", "focal")]
            if self._is_tissue(other):
                # A place is rich in a tissue by area, and not by the density of its nuclei.
                other.claims = [c for c in other.claims if not _is_amount(c[1][0])]
            self.used.update(sources)
            relation = Relation(link, self.population(other))
            lengths = [w for w in (*sources, *other.measures) if _is_distance(w)]
            if lengths:
                self.used.add(lengths[0])
                found.append(_at_distance(relation, lengths[0]))
                if set(lengths[0].keys) & _OUTWARD and _is_class(relation.other):
                    found.append(Relation(Link.OUTSIDE, self._as_host(relation.other, own)))
            elif relation.other.is_compartment and (share := self._share_of(other, link, sources)):
                found.append(Relation(Link.SHARE, relation.other, share=share))
            else:
                found.append(self._on_the_map(relation, own, sources, other))
            for further in self._relations(other.relations, own):
                # Tumour "with stromal TILs" is near that stroma, but need not lie within it.
                beside = link is Link.NEAR and further.link is Link.AMONG and not further.other.zone
                found.append(replace(further, link=Link.NEAR) if beside else further)
        return found

    def _share_of(self, other: Phrase, link: Link, sources: list[Word]) -> Bounds | None:
        """The share that "with over 30% stroma", "stroma-rich" or "stroma-poor" asks for."""
        for word in other.measures:
            if (share := _share(word)) and link is Link.NEAR:
                self.used.add(word)
                return share
        if link is Link.NEAR and any(word.value in ("rich", "dominant") for word in sources):
            return Bounds(least=0.5)
        if link is Link.NEAR and (much := [w for w in other.own_words if w.keys == ("abundant",)]):
            self.used.update(much)
            self.notes = [note for note in self.notes if note != "collagen"]
            return Bounds(least=0.5)
        if link is Link.WITHOUT and other.is_stroma and any(map(_is_amount, sources)):
            return Bounds(most=0.5)
        return None

    def _on_the_map(
        self, relation: Relation, own: Population, sources: list[Word], phrase: Phrase
    ) -> Relation:
        """Settle what "in", "at" and "outside" mean when the neighbour is a part of the map."""
        link, other = relation.link, relation.other
        if not other.tissue:
            return relation
        said = {key for word in sources for key in word.keys}
        excepted = any(word.value == "except" for word in sources)
        if link is Link.WITHOUT and any(map(is_outside, sources)):
            link = Link.OUTSIDE
        if other.zone:
            inside = link is Link.NEAR and other.zone is Zone.MARGIN
            return Relation(Link.AMONG if inside else link, other)
        if link is Link.AMONG and own.is_compartment and said.intersection(_INVADING):
            self.notes.append("invading")
            return Relation(Link.NEAR, other)
        of_tumour = other.is_compartment and other.tissue == self._known.classes("tumour")
        if link in (Link.AMONG, Link.OUTSIDE) and of_tumour and not excepted:
            if own.is_compartment and not own.tissue & other.tissue:
                return Relation(link, Population(tissue=other.tissue, zone=Zone.BULK))
            if own.types and phrase.mentions("tumour"):
                self.notes.append("nests")
        hosts = link in (Link.AMONG, Link.OUTSIDE)
        return Relation(link, self._as_host(other, own) if hosts else other)

    def _as_host(self, other: Population, own: Population) -> Population:
        return self._with_infiltrate(other) if own.types == _LYMPHOCYTES else other

    def _with_sizes(self, target: Target, subject: Phrase) -> Target:
        """Apply "of fewer than 15 cells", "over 1 mm across" and "the hottest 1 mm²"."""
        grouped = any(word.role is Role.GROUP for word in subject.words)
        of_regions = grouped or subject.role is Role.PLACE or target.population.is_compartment
        of_regions |= bool(target.population.arrangement) or any(
            word.entry.term == "hotspot" for word in subject.words
        )
        for word in subject.measures:
            assert word.measure
            dimension, bounds = word.measure.dimension, word.measure.bounds
            density = target.population.density
            if dimension is Dimension.AREA and word.measure.is_exact:
                if not (bounds.most and density and density > 0) or target.hottest_mm2:
                    continue
                population = replace(target.population, density=None)
                target = replace(target, population=population, hottest_mm2=bounds.most / 1e6)
            elif not of_regions or dimension is Dimension.SHARE:
                continue
            elif dimension is Dimension.AREA:
                target = replace(target, area_um2=bounds & target.area_um2, extent=None)
            elif dimension in (Dimension.CELLS, Dimension.NAMED_CELLS):
                target = replace(target, cells=bounds & target.cells, extent=None)
                if target.population.arrangement is Arrangement.SINGLE:
                    # The count says how small "buds of up to 4 cells" are.
                    loose = replace(target.population, arrangement=Arrangement.CLUSTERED)
                    target = replace(target, population=loose)
            elif not word.measure.is_exact and (dimension is Dimension.WIDTH or grouped):
                target = replace(target, width_um=bounds & target.width_um, extent=None)
            else:
                continue
            self.used.add(word)
        return target

    def _position(self, words: list[Word]) -> Position | None:
        sides = {_SIDES[word.value] for word in words if word.value in _SIDES}
        axes = dict(sides)
        if not words or len(axes) < len(sides):
            return None
        centred = any(word.value == "centre" for word in words)
        if not axes and not centred:
            return None
        corner = len(axes) == 2
        self.used.update(
            word
            for word in words
            if word.value in _SIDES
            or (word.value == "centre" and not corner)
            or (word.value == "corner" and corner)
            or (word.value == "side" and axes)
        )
        rest = 0 if centred else None
        return Position(axes.get("x", rest), axes.get("y", rest))


def _kind_of(population: Population) -> tuple[object, ...]:
    return population.types, population.classes, population.tissue, population.zone


def _bare(population: Population) -> tuple[object, ...]:
    """Its kind without the tissue that its cell type implies."""
    return _kind_of(replace(population, tissue=frozenset()) if population.types else population)


def _is_class(population: Population) -> bool:
    return population.is_compartment and not population.zone


def _is_amount(word: Word) -> bool:
    return word.role is Role.AMOUNT or word.value in ("rich", "poor")


def _share(word: Word) -> Bounds | None:
    measure = word.measure
    return measure.bounds if measure and measure.dimension is Dimension.SHARE else None


def _is_distance(word: Word) -> bool:
    lengths = (Dimension.DISTANCE_TO, Dimension.LENGTH)
    return word.measure is not None and word.measure.dimension in lengths


def _at_distance(relation: Relation, word: Word) -> Relation:
    """The relation with a stated distance. "Not within 50 µm" is "more than 50 µm from"."""
    assert word.measure
    if word.measure.is_exact:
        raise refusals.bare_distance(word)
    least, most = word.measure.bounds.least, word.measure.bounds.most
    if word.role is Role.LINK:
        denied = word.negation is not None or relation.link is Link.WITHOUT
    else:
        denied = relation.link is Link.WITHOUT
    if denied and least is not None and most is not None:
        raise refusals.unclear(f"Cannot exclude the range {refusals.quote(word.typed)}")
    if denied:
        least, most = most, least
    return Relation(Link.FAR if most is None else Link.NEAR, relation.other, Bounds(least, most))


def _check_possible(relations: Sequence[Relation]) -> None:
    """Refuse a contradiction, since a misread wording would look like an empty result."""
    vague = [relation for relation in relations if not relation.distance_um]
    wanted = {r.other for r in vague if r.link in (Link.NEAR, Link.AMONG)}
    if any(r.link in (Link.WITHOUT, Link.FAR) and r.other in wanted for r in vague):
        raise ExpressionError(
            "The same cells are both wanted nearby and excluded. Leave one of the two out, as in "
            '"stroma near tumour", or put ";" between two things to find.'
        )


def _narrows(word: Word) -> bool:
    """Whether a word that cannot be measured picks out only some of what its phrase names."""
    if word.entry.role is Role.QUALITY:
        return word.value not in ("degree", "hedge") and not word.entry.notes
    return word.role in (Role.UNKNOWN, Role.SITE)
