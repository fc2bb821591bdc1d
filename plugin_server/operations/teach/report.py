"""How good a taught model is, and where one more example would help most."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pathrag.tissue import GLASS_LABEL, UNKNOWN, UNKNOWN_LABEL
from pathrag.tissue.teaching.cells import Floats
from pathrag.tissue.teaching.distances import squared_distances
from pathrag.tissue.teaching.fitting import LEAST_TO_SCORE, Assessment
from pathrag.tissue.teaching.head import TaughtHead
from pathrag.tissue.teaching.model import TaughtModel
from plugin_server.annotations.features import Annotation
from plugin_server.api.features import Feature
from plugin_server.api.teach import ClassReport
from plugin_server.operations.teach.lesson import Lesson, Spot
from plugin_server.operations.teach.roles import roles_line

_NOTABLE_CONFUSION = 0.05
_SUGGESTIONS = 3
_ALIKE_WITHIN = 0.6
"""An example settles the tissue within about this share of a class's reach."""
_MOST_SPOTS = 1500


@dataclass(frozen=True)
class Suggestion:
    """A place for one more example, and why."""

    spot: Spot
    reason: str

    def feature(self) -> Feature:
        """As an annotation, which teaching takes for an example once the user gives it a class."""
        kind = "Suggestion"
        metadata = {"kind": "suggestion", "slide": str(self.spot.slide), "class": kind}
        description = f"One more example would help here: {self.reason}."
        annotation = Annotation(self.spot.box, "What is this?", kind, description, {}, metadata)
        return annotation.feature(self.spot.fingerprint, "suggestion")


def class_reports(
    lesson: Lesson, assessment: Assessment, roles: Mapping[str, str]
) -> list[ClassReport]:
    """A report for each class, in the model's order."""
    names, reports = [*(each.name for each in lesson.classes), UNKNOWN], []
    for label, score in enumerate(assessment.scores):
        areas = [
            area
            for example, area in zip(lesson.examples, lesson.areas_mm2, strict=True)
            if example.label == label and not example.rejected
        ]
        shares = assessment.confusion[label] / max(assessment.confusion[label].sum(), 1e-9)
        shares[label] = 0
        confused = score is not None and shares.max() >= _NOTABLE_CONFUSION
        reports.append(
            ClassReport(
                name=names[label],
                role=roles.get(names[label], ""),
                examples=len(areas),
                area_mm2=round(sum(areas), 6),
                score=None if score is None else round(score, 3),
                confused_with=names[shares.argmax()] if confused else "",
                confused_share=round(float(shares.max()), 3) if confused else 0,
            )
        )
    return reports


def unknown_share(lesson: Lesson, model: TaughtModel) -> float | None:
    """The share of the sampled tissue that the model marks `Unknown`, if there is any tissue."""
    tissue = unknown = 0
    for tile in lesson.sample:
        labels = model.classify(tile.planes, slice(0, len(tile.counted)))[0][tile.counted]
        tissue += int(np.count_nonzero(labels != GLASS_LABEL))
        unknown += int(np.count_nonzero(labels == UNKNOWN_LABEL))
    return round(unknown / tissue, 3) if tissue else None


def suggestions(lesson: Lesson, head: TaughtHead, rest: Floats) -> list[Suggestion]:
    """The doubtful places that stand for the most other doubtful tissue, each unlike the last."""
    step = len(rest) // _MOST_SPOTS + 1
    rest, spots, found = rest[::step], lesson.spots[::step], list[Suggestion]()
    if not spots:
        return []
    names = [*(f'"{each.name}"' for each in lesson.classes), "other tissue"]
    probabilities, novelty = head.probabilities(rest), head.extent.novelty(rest)
    ranked = np.sort(probabilities, axis=1)
    doubt = 1 - (ranked[:, -1] - ranked[:, -2])
    # With one class, most of a slide is meant to be unlike it.
    strange = (novelty > 1) & (len(lesson.classes) > 1)
    doubt = np.where(strange, 1, doubt * (novelty <= 1))
    points = rest @ head.whitening / head.reaches.mean()
    alike = np.exp(-np.minimum(squared_distances(points, points) / _ALIKE_WITHIN**2, 20))
    while len(found) < _SUGGESTIONS and doubt.max() > 0.3:
        best = int((alike @ doubt * doubt * (doubt > 0.3)).argmax())
        second, first = np.argsort(probabilities[best])[-2:]
        torn = f"it could be {names[first]} or {names[second]}"
        found.append(Suggestion(spots[best], "it is unlike any example" if strange[best] else torn))
        doubt = doubt * (1 - alike[best] ** 0.5)
    return found


def report_lines(
    lesson: Lesson,
    classes: list[ClassReport],
    assessment: Assessment,
    places: list[Suggestion],
    unknown: float | None,
) -> list[str]:
    """The report in sentences."""
    slides = len({each.slide for each in lesson.examples})
    rejected = sum(each.rejected for each in lesson.examples)
    lines = [
        f"Taught {counted(len(classes), 'class')} from "
        f"{counted(len(lesson.examples), 'annotation')}"
        f"{f' ({rejected} negative)' if rejected else ''} on {counted(slides, 'slide')}."
    ]
    lines += [_class_line(each, assessment) for each in classes]
    if assessment.left_out == "slides":
        lines.append("Scores are Dice, from 0 to 1, on slides that were left out in turn.")
    elif assessment.left_out:
        lines.append(
            "Scores are Dice, from 0 to 1, on annotations that were left out in turn. "
            "Expect less on other slides."
        )
    lines.append(roles_line(classes))
    if unknown is not None:
        lines.append(
            f"The examples do not speak for about {unknown:.0%} of the tissue, which the model "
            "marks Unknown. The scores say nothing about kinds of tissue that you did not draw."
        )
    if len(classes) == 1 and not rejected:
        lines.append(
            "With one class and nothing rejected, other tissue served as the contrast, and no "
            "score can tell how much else is marked. Look at the outlines, and reject wrong ones."
        )
    for each in places:
        box = each.spot.box
        lines.append(
            f"One more example would help at {box.x + box.width / 2:.0f},"
            f"{box.y + box.height / 2:.0f} in {each.spot.slide_name}: {each.reason}."
        )
    return lines


def _class_line(report: ClassReport, assessment: Assessment) -> str:
    start = f"{report.name}: {counted(report.examples, 'example')}"
    if report.score is None:
        need = (
            "Draw it on another slide too"
            if assessment.left_out == "slides"
            else f"Draw at least {LEAST_TO_SCORE}"
        )
        return f"{start}, too few to tell how good it is. {need}."
    line = f"{start}, score {report.score:.2f}"
    if report.confused_with:
        line += f"; {report.confused_share:.0%} of it was taken for {report.confused_with}"
    return f"{line}."


def counted(count: int, noun: str) -> str:
    """As in "2 classes"."""
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"
