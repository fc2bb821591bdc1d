"""How good a cell model is, what it changes, and which cells to label next."""

from dataclasses import dataclass

import numpy as np
import shapely

from pathrag.nuclei.table import Flag, Floats
from pathrag.nuclei.teaching.classifier import FAMILIES, Labels, Types, squared_distances
from pathrag.nuclei.teaching.description import log_prior
from pathrag.nuclei.teaching.fitting import Fitted, places_of
from plugin_server.annotations.features import Annotation
from plugin_server.api.features import Feature
from plugin_server.api.teach import ClassReport
from plugin_server.core.classes import UNKNOWN
from plugin_server.models.cards import Card
from plugin_server.operations.teach.cell_lesson import CellLesson, Place
from plugin_server.operations.teach.report import counted
from plugin_server.operations.teach.roles import roles_line

_LEAST_TO_SCORE, _LEAST_PLACES = 3, 2.5
_NOTABLE_CONFUSION, _NOTABLE_LOSS = 0.05, 0.25
_LEAST_TO_COUNT = 0.5
"""A class needs this score, and to keep over this share of its examples from any shipped type."""
_SUGGESTIONS, _MOST_CANDIDATES, _LEAST_DOUBT = 5, 1000, 0.3
_RING_UM = 7
_ALIKE_WITHIN = 0.5
"""An example settles the nuclei within about this squared distance."""


@dataclass(frozen=True)
class CellSuggestion:
    """A nucleus to label next, and why."""

    place: Place
    reason: str

    def feature(self) -> Feature:
        """As a ring around it, which is an example once the user gives it a class."""
        kind = "Suggestion"
        metadata = {"kind": "suggestion", "slide": str(self.place.slide), "class": kind}
        description = f"One more example would help here: {self.reason}."
        ring = shapely.Point(self.place.xy_px).buffer(_RING_UM / self.place.pixel_um, 4)
        annotation = Annotation(ring, "What cell is this?", kind, description, {}, metadata)
        return annotation.feature(self.place.fingerprint, "suggestion")


@dataclass
class CellReport:
    """Of a fitted model. `network` is the card of the nuclei model that it started from."""

    lesson: CellLesson
    fitted: Fitted
    network: Card

    def __post_init__(self) -> None:
        self._names = [*(each.name for each in self.lesson.classes.classes), UNKNOWN]
        self._types: Types = self.fitted.classifier.types(self.lesson.sample)
        unknown = len(self._names) - 1
        flags = np.array([each.flags for each in self.lesson.places])
        flags[self._types.familiar] &= ~Flag.UNKNOWN_TISSUE
        self._unseen = self._types.strange | (flags == Flag.UNKNOWN_TISSUE)
        self._typed = self._best(self._types.probabilities)
        self._typed[self._types.strange | (flags > 0)] = unknown
        self.unknown_share = round(float(np.mean(self._typed == unknown)), 3)
        self.classes = [self._class_report(label) for label in range(unknown)]
        self.unlearned = [self._is_unlearned(label) for label in range(unknown)]
        self.suggestions = self._suggestions()

    def lines(self) -> list[str]:
        """The report in sentences."""
        examples = self.lesson.examples
        shown, slides = len(set(examples.labels)), counted(len(set(examples.slides)), "slide")
        lines = [
            f"Taught {counted(shown, 'class')} of cell from "
            f"{counted(len(examples.labels), 'example')} on {slides}."
        ]
        lines += [self._class_line(label) for label in range(len(self.classes))]
        lines.append(f"{UNKNOWN}: {self.unknown_share:.1%} of nuclei.")
        if any(each.score is not None for each in self.classes):
            parts = "slides" if self.fitted.by_slide else "clicks and areas"
            lines.append(
                f"Scores are F1, from 0 to 1, among the examples, with {parts} left out in turn. "
                "A rare class does worse among all nuclei than among its examples."
            )
        if shown == 1:
            lines.append(
                "With one class shown, no score can tell how many other cells are taken for it. "
                "Look at the result, and click a few of those that are wrong."
            )
        lines += self._losses() + self._shortfalls()
        lines += [
            f'The examples of "{self._names[label]}" lie close together, so the model may know '
            "their place better than their kind. Click a few far from them."
            for label in range(FAMILIES, len(self.classes))
            if places_of(examples, label) < _LEAST_PLACES
        ]
        lines.append(roles_line(self.classes))
        for each in self.suggestions:
            x, y = each.place.xy_px
            lines.append(
                f"One more example would help at {x:.0f},{y:.0f} in {each.place.slide_name}: "
                f"{each.reason}."
            )
        return lines

    def _best(self, probabilities: Floats) -> Labels:
        sure = probabilities.max(axis=1) >= self.network.least_probability
        return np.where(sure, probabilities.argmax(axis=1), len(self._names) - 1)

    def _class_report(self, label: int) -> ClassReport:
        examples, left_out = self.lesson.examples, self.fitted.left_out
        own, scored = examples.labels == label, ~np.isnan(left_out).any(axis=1)
        report = ClassReport(
            name=self._names[label],
            examples=int(own.sum()),
            role=self.lesson.classes.classes[label].role or "",
            share=round(float(np.mean(self._typed == label)), 4),
        )
        if len(set(examples.drawings[own & scored])) < _LEAST_TO_SCORE:
            return report
        said, truth = self._best(left_out[scored]), own[scored]
        shares = np.bincount(said[truth], minlength=len(self._names)) / truth.sum()
        shares[label] = 0
        f1 = 2 * (truth & (said == label)).sum() / (truth.sum() + (said == label).sum())
        update: dict[str, object] = {"score": round(float(f1), 3)}
        if shares.max() >= _NOTABLE_CONFUSION:
            confused = self._names[shares.argmax()], round(float(shares.max()), 3)
            update |= dict(zip(("confused_with", "confused_share"), confused, strict=True))
        return report.model_copy(update=update)

    def _is_unlearned(self, label: int) -> bool:
        """A class with too few examples to leave any out must at least find those that it saw."""
        report, examples = self.classes[label], self.lesson.examples
        if not report.examples:
            return False
        if report.score is None:
            seen = self.fitted.classifier.types(examples.rows[examples.labels == label])
            return bool(np.mean(self._best(seen.probabilities) == label) < _LEAST_TO_COUNT)
        lost = report.confused_share if report.confused_with in self._names[:FAMILIES] else 0
        return report.score < _LEAST_TO_COUNT or (lost or 0) >= _LEAST_TO_COUNT

    def _class_line(self, label: int) -> str:
        report = self.classes[label]
        shipped = self.network.names[label] if label < FAMILIES else report.name
        renamed = f", in place of {shipped}" * (shipped.casefold() != report.name.casefold())
        line = f"{report.name}{renamed}: {report.share or 0:.1%} of nuclei"
        if not report.examples:
            return f"{line}, from the shipped model."
        line += f", {counted(report.examples, 'example')}"
        if report.score is None:
            return f"{line}, too few to tell how good it is. Show {_LEAST_TO_SCORE} or more apart."
        line += f", score {report.score:.2f}"
        if report.confused_with:
            line += f"; {report.confused_share:.0%} of them were taken for {report.confused_with}"
        return f"{line}."

    def _losses(self) -> list[str]:
        """A sentence for each class without examples that an added class takes much of."""
        before, lines = log_prior(self.lesson.sample).argmax(axis=1), []
        for family in np.setdiff1d(range(FAMILIES), self.lesson.examples.labels):
            now = np.bincount(
                self._typed[(before == family) & self.lesson.typed], minlength=len(self._names)
            )
            for added in FAMILIES + np.flatnonzero(now[FAMILIES:-1] > _NOTABLE_LOSS * now.sum()):
                lines.append(
                    f'"{self._names[added]}" takes {now[added] / now.sum():.0%} of the nuclei that '
                    f'were "{self._names[family]}". If that is too many, click a few of those too.'
                )
        return lines

    def _shortfalls(self) -> list[str]:
        """A sentence for each added class that will get no figure."""
        return [
            f'"{each.name}" was not learned well enough to count, so it gets no figure. '
            "Click more of it, and of the cells that it is taken for."
            + " If it is a kind of one of those, give it that type's role."
            * (not each.role)
            for each, is_unlearned in zip(self.classes, self.unlearned, strict=True)
            if is_unlearned and each.name not in self._names[:FAMILIES]
        ]

    def _suggestions(self) -> list[CellSuggestion]:
        """The doubtful nuclei that stand for the most other doubtful ones, each unlike the last."""
        places, probabilities = self.lesson.places, self._types.probabilities
        ranked = np.sort(probabilities, axis=1)
        doubt = np.where(self._unseen, 1, 1 - (ranked[:, -1] - ranked[:, -2]))
        # What the user added is what the user cares about.
        doubt *= 1 + probabilities[:, FAMILIES:].sum(axis=1).clip(0, 0.5) * 4
        doubt *= [not (it.is_example or it.flags & Flag.POOR_IMAGE) for it in places]
        rows = np.argsort(-doubt, kind="stable")[:_MOST_CANDIDATES]
        points, doubt = self.fitted.classifier.placed(self.lesson.sample[rows]), doubt[rows]
        alike = np.exp(-np.minimum(squared_distances(points, points) / _ALIKE_WITHIN, 20))
        found: list[CellSuggestion] = []
        while len(found) < _SUGGESTIONS and doubt.max() > _LEAST_DOUBT:
            best = int((np.sqrt(alike @ doubt) * doubt * (doubt > _LEAST_DOUBT)).argmax())
            second, first = (self._names[it] for it in np.argsort(probabilities[rows[best]])[-2:])
            reason = f'it could be "{first}" or "{second}"'
            if self._unseen[rows[best]]:
                reason = "it is unlike any example"
            found.append(CellSuggestion(places[rows[best]], reason))
            doubt = doubt * (1 - alike[best].clip(0, 1) ** 0.5)
        return found
