"""What a request says of an immunostain, the cards that follow, and the worker's task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pathrag.immunostain.colours import StainVectors
from pathrag.immunostain.reading import Location, with_dab
from pathrag.immunostain.scores import GRADES, THRESHOLDS
from pathrag.nuclei import Nuclei
from plugin_server.api.requests import Scope
from plugin_server.core.classes import ClassCard, class_named
from plugin_server.core.markers import known_markers, marker_named
from plugin_server.errors import RequestError
from plugin_server.models.cards import HDAB, HE, Card
from plugin_server.models.nuclei import DetectNuclei
from plugin_server.workers.task import Worker


@dataclass(frozen=True)
class Immunostain:
    """A marker that is shown with DAB, and how its cells are graded."""

    marker: str
    location: Location
    thresholds: tuple[float, ...]
    vectors: StainVectors | None
    """None if they are to be estimated from the slide."""


def immunostain_of(scope: Scope) -> Immunostain | None:
    """None without a marker. Raises for one that is not scored, or settings that cannot hold."""
    if not scope.marker.strip():
        if scope.marker_location or scope.dab_thresholds or scope.stain_vectors:
            raise RequestError(
                "Those settings are for an immunostain, and no marker is named.",
                remedy="Say what is stained with {marker}.",
                code="no_marker",
            )
        return None
    marker = marker_named(scope.marker)
    if marker.why:
        raise RequestError(
            f"{marker.name} is not scored: {marker.why}.",
            remedy="Score it by eye, or with a tool that was validated for it.",
            code="refused_marker",
            marker=marker.name,
        )
    if scope.assume_he:
        raise RequestError(
            "A slide is H&E or an immunostain.", remedy="Leave out {assume_he} or {marker}."
        )
    if not (location := scope.marker_location or marker.location):
        known = ", ".join(each.name for each in known_markers() if each.location)
        raise RequestError(
            f'It is not known where "{marker.name}" lies in a cell. These are known: {known}.',
            remedy="Give nucleus, cytoplasm or membrane as {marker_location}.",
            code="unknown_marker",
        )
    place = Location.NUCLEUS if location == "nucleus" else Location.CYTOPLASM
    return Immunostain(marker.name, place, _thresholds(scope), _vectors(scope))


def graded_card(card: Card, stain: Immunostain, kinds: Sequence[ClassCard] = ()) -> Card:
    """The card of a model's nuclei once they are graded, for each of the `kinds` if any."""
    classes = [
        replace(
            class_named(grade),
            name=f"{kind.name}: {grade}",
            role=kind.role,
            unlearned=kind.unlearned,
        )
        for kind in kinds
        for grade in GRADES
    ]
    graded = tuple(classes or map(class_named, GRADES))
    return replace(card, classes=graded, marker=stain.marker)


def check_stain_of(card: Card, scope: Scope, option: str) -> None:
    """Raise unless the model that `option` names was made for the stain of the request."""
    if not card.stains or (HDAB if scope.marker.strip() else HE) in card.stains:
        return
    made_for, remedy = "immunostains", f"Give {{marker}}, or leave out {{{option}}}."
    if HE in card.stains:
        made_for, remedy = HE, f"Leave out {{{option}}}, or teach a model with {{marker}}."
    raise RequestError(
        f'The model "{card.name}" is for {made_for} only.', remedy=remedy, code="other_stain"
    )


@dataclass(frozen=True)
class DetectStainedNuclei:
    """Gives the nuclei of each image, with their DAB."""

    detect: DetectNuclei
    vectors: StainVectors
    location: Location

    def run(self, worker: Worker) -> Sequence[Nuclei]:
        pairs = zip(self.detect.run(worker), self.detect.images, strict=True)
        return [with_dab(found, rgb, self.vectors, self.location) for found, rgb in pairs]


def _thresholds(scope: Scope) -> tuple[float, ...]:
    values = scope.dab_thresholds or THRESHOLDS
    if len(values) != len(THRESHOLDS) or not 0 < values[0] <= values[1] <= values[2] <= 2.5:
        raise RequestError(
            "The thresholds of 1+, 2+ and 3+ are three rising optical densities, up to 2.5.",
            remedy="Give {dab_thresholds} like 0.2,0.4,0.6.",
            code="thresholds",
        )
    return values


def _vectors(scope: Scope) -> StainVectors | None:
    if not (values := scope.stain_vectors):
        return None
    if given := StainVectors.of(values):
        return given
    raise RequestError(
        "Stain vectors are nine numbers: the red, green and blue of haematoxylin, of DAB, and of "
        "the glass from 100 to 255. The first stain must be blue, and the second brown.",
        remedy="Correct {stain_vectors}, or leave them out to have them estimated.",
        code="stain_vectors",
    )
