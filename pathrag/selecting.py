"""From the cells and places of a question to a scene's nuclei and areas, and the words for them."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from pathrag.gauge import Disc, Gauge, UnmeasuredError
from pathrag.measured import class_word, figure, nuclei_phrase, tissue_word
from pathrag.parts import Cells, Lexicon, Place, Places, Site
from pathrag.scene import Scene

NOT_MEASURED = "What this question asks for is not measured, so no number is given for it."
NO_MAP = (
    f"{NOT_MEASURED} It takes a tissue map, and there is none of this image. "
    "To measure a part, such as the inside of a tumour, give it as the region."
)
ALL_EPITHELIUM = (
    '"Tumour" here is all epithelium: this tissue model cannot tell tumour from benign epithelium.'
)
_OF_TUMOUR = Site.TUMOUR, Site.BULK, Site.BORDER, Site.MARGIN, Site.CENTRE


@dataclass(frozen=True)
class Chosen:
    """Some of a scene's nuclei."""

    mask: NDArray[np.bool_]
    names: tuple[str, ...]
    """Their classes. Empty for nuclei of every class."""
    kind: str
    """Their classes in words, such as "non-epithelial"."""
    places: Places
    where: str
    """`places` in words that begin with a space, or nothing."""

    @property
    def count(self) -> int:
        """How many there are."""
        return int(np.count_nonzero(self.mask))

    @property
    def noun(self) -> str:
        """Such as "lymphocytes" or "stromal nuclei"."""
        return "lymphocytes" if self.kind == "lymphocyte" else f"{self.kind} nuclei".strip()

    @property
    def counted(self) -> str:
        """The count with its noun."""
        if self.kind == "lymphocyte":
            return f"{self.count:,} lymphocyte{'' if self.count == 1 else 's'}"
        return nuclei_phrase(self.count, self.kind)

    def __str__(self) -> str:
        return self.counted + self.where


@dataclass
class Selector:
    """Makes the selections of one question, and gathers what must be said and shown of them."""

    scene: Scene
    lexicon: Lexicon | None = None
    limits: list[str] = field(default_factory=list)
    """How the figure differs from the one that was asked for."""
    remarks: list[str] = field(default_factory=list)
    zones: dict[str, Places] = field(default_factory=dict)
    hotspot: Disc | None = None

    @property
    def gauge(self) -> Gauge:
        """The scene's, without which there is no answer."""
        if self.scene.gauge is None:
            raise UnmeasuredError(NO_MAP)
        return self.scene.gauge

    def nuclei(self, cells: Cells, *, show: bool = True) -> Chosen:
        """The nuclei that `cells` names. With `show`, their place is one of those measured."""
        names, sites = self._classes(cells)
        labels = self.scene.labels
        mask = np.array([not names or name in names for name in labels.names], bool)[
            labels.of_nuclei
        ]
        kind, places = " or ".join(map(class_word, names)), cells.places
        if sites == (Site.TUMOUR,):
            self._check(Place(Site.TUMOUR))
            if self.gauge.knows_tumour:
                mask, kind = self._in(mask, (Place(Site.TUMOUR),)), "tumour"
        elif sites and not any(
            place.site in _OF_TUMOUR[1:] or not place.is_plain for place in places
        ):
            # TILs "in the tumour" may be in its stroma, but intratumoral ones are in its nests.
            inner = any(place.site is Site.TUMOUR for place in places)
            places = places if inner else (*places, *map(Place, sites))
        if cells.others:
            mask, kind = ~mask, f"non-{kind}"
            names = tuple(name for name in labels.names if name not in names)
        where = self.words(places)
        if show:
            self.show(places)
        return Chosen(self._in(mask, places), names, kind, places, f" {where}" if where else "")

    def mm2(self, places: Places) -> float:
        """The area of the tissue in `places`."""
        if not places:
            if not self.scene.tissue_mm2:
                raise UnmeasuredError("No area of tissue was measured here, so no number is given.")
            return self.scene.tissue_mm2
        if any(place.site is Site.NUCLEI for place in places):
            raise UnmeasuredError(
                f"{NOT_MEASURED} The area around single cells is not known: ask for a count, "
                'or give a distance from a tissue, as in "within 20 µm of tumour".'
            )
        for place in places:
            self._check(place)
        return self.gauge.mm2(places)

    def show(self, places: Places) -> None:
        """Have `places` outlined as something that was measured."""
        on_map = tuple(place for place in places if place.site is not Site.NUCLEI)
        if on_map:
            self.zones[self.noun(on_map)] = on_map

    def noun(self, places: Places) -> str:
        """`places` as a thing, such as "stroma in the tumour bulk"."""
        if places and places[0].is_plain:
            return " ".join(filter(None, [self._site(places[0]), self.words(places[1:])]))
        return f"tissue {self.words(places)}".strip()

    def words(self, places: Places) -> str:
        """`places` as where something is, such as "in stroma, within 50 µm of epithelium"."""
        return ", ".join(map(self._where, places))

    def _where(self, place: Place) -> str:
        site, least, most = self._site(place), place.least_um, place.most_um
        if least is not None and most is not None:
            return f"{least:g} to {most:g} µm from {site}"
        if most is not None:
            inside = "" if place.site in (Site.BORDER, Site.NUCLEI) else "in or "
            return f"{inside}within {most:g} µm of {site}"
        if least is not None:
            return f"more than {least:g} µm from {site}"
        return f"{'outside' if place.outside else 'in'} {site}"

    def _site(self, place: Place) -> str:
        if place.cells:
            self.remarks.append("Distances are between the centres of nuclei in this region.")
            return f"the nearest of the {self.nuclei(place.cells, show=False).noun}"
        self._check(place)
        tumour = "tumour" if self.gauge.knows_tumour else "epithelial"
        match place.site:
            case Site.TUMOUR:
                return "tumour" if self.gauge.knows_tumour else "epithelium"
            case Site.STROMA:
                if len(self.gauge.stroma_classes) > 1:
                    self.remarks.append("Stroma here includes its immune infiltrate.")
                return "stroma"
            case Site.CLASSES:
                return " or ".join(map(tissue_word, place.classes))
        self.remarks.append("The bulk is the nests with all that lies between them.")
        if place.site in (Site.MARGIN, Site.CENTRE):
            self.remarks.append("Its margin reaches 500 µm to either side of its border.")
        part = {Site.BULK: "", Site.BORDER: "the border of ", Site.MARGIN: "the margin of "}
        return f"{part.get(place.site, 'the centre of ')}the {tumour} bulk"

    def _check(self, place: Place) -> None:
        gauge = self.gauge
        if place.site in _OF_TUMOUR and not gauge.tumour_classes:
            raise UnmeasuredError(
                f"{NOT_MEASURED} This tissue model has no class for tumour or epithelium."
            )
        if place.site is Site.STROMA and not gauge.stroma_classes:
            raise UnmeasuredError(f"{NOT_MEASURED} This tissue model has no class for stroma.")
        if place.site in _OF_TUMOUR and not gauge.knows_tumour:
            self.remarks.insert(0, ALL_EPITHELIUM)

    def _in(self, mask: NDArray[np.bool_], places: Places) -> NDArray[np.bool_]:
        mask, xy_um = mask.copy(), self.scene.nuclei.xy_um
        if on_map := tuple(place for place in places if not place.cells):
            mask[mask] = self.gauge.holds(on_map, xy_um[mask])
        for place in places:
            if place.cells:
                distances = self._distances(mask, self.nuclei(place.cells, show=False).mask)
                most = np.inf if place.most_um is None else place.most_um
                mask[mask] = (distances > (place.least_um or -1)) & (distances <= most)
        return mask

    def _distances(self, mask: NDArray[np.bool_], others: NDArray[np.bool_]) -> NDArray[np.float64]:
        """From each nucleus of `mask` to the nearest of `others` but itself, in µm."""
        from scipy.spatial import KDTree

        if not self.scene.calibrated:
            raise UnmeasuredError("The pixel size is not known, so no distance is measured.")
        xy_um = self.scene.nuclei.xy_um
        nearest = np.asarray(KDTree(xy_um[others]).query(xy_um[mask], k=2)[0])
        return np.where(others[mask], nearest[:, 1], nearest[:, 0])

    def _classes(self, cells: Cells) -> tuple[tuple[str, ...], tuple[Site, ...]]:
        """The scene's classes for `cells`, and the sites that must narrow them."""
        names = self.scene.labels.names
        if not cells.classes:
            return (), ()
        # QuPath writes a derived class as "Tumor: Positive", which is a "Tumor" and a "Positive".
        exact = tuple(name for name in names if self._meanings(name) & set(cells.classes))
        if exact:
            return exact, ()
        placed = bool(cells.sites and self.scene.gauge)
        if self.scene.own_labels is None and cells.nearest:
            self.limits += [cells.limit] if cells.limit and not placed else []
            self.remarks += [cells.remark] if cells.remark else []
            return (cells.nearest,), cells.sites if placed else ()
        if placed and cells.nearest.casefold() not in cells.classes:
            return self._classes(Cells((cells.nearest.casefold(),)))[0], cells.sites
        raise UnmeasuredError(
            f"The nuclei that were given have no class {cells.classes[0]!r}, so no number is given "
            f"for it. Their classes are: {', '.join(names)}."
        )

    def _meanings(self, name: str) -> set[str]:
        """What a class may be called: its name, the parts of that, and their synonyms."""
        words = {name.casefold(), *name.casefold().split(": ")}
        if self.scene.own_labels and self.lexicon:
            known = [self.lexicon(word) for word in words] + [
                self.lexicon(f"{w} cells") for w in words
            ]
            words |= {word for cells in known if isinstance(cells, Cells) for word in cells.classes}
        return words


def as_bulk(places: Places) -> Places:
    """`places` with "the tumour" taken as its bulk, since no other tissue lies in a nest."""
    return tuple(
        replace(place, site=Site.BULK) if place.site is Site.TUMOUR and place.is_plain else place
        for place in places
    )


def mm2_words(mm2: float) -> str:
    """An area with its unit."""
    return f"{figure(mm2)} mm²"
