"""Scores a network on the features of fields that it was not trained on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
import torch
from shapely.affinity import translate
from torch import Tensor

from pathrag.tissue.outlines import trace_mask
from pknet.boxes import iou, to_corners
from pknet.evaluation import auroc
from pknet.networks.layers import TextFeatures
from pknet.networks.paper import PKNet
from pknet.networks.structures import StructureHead, planes_of, resized
from pknet.regions import LEAST_MATCH, Region, regions_of_map
from recipes.pknet.batches import knowledge_of
from recipes.pknet.fields import LEAST_CELLS, Field, Thing
from recipes.pknet.hits import Hit
from recipes.pknet.subjects import Subject, subjects
from recipes.pknet.truth import Truth

_MIDDLE = np.s_[..., 8:-8, 8:-8]
"""The middle 256 µm of a circle's view."""
_CENTRE = np.s_[..., 13:-13, 13:-13]
"""The middle 48 µm of that."""


class BoxScores(NamedTuple):
    """Of the boxes and the absent structures of some fields."""

    mean_iou: float
    presence_auroc: float
    boxes: int


@torch.no_grad()
def box_scores(network: PKNet, fields: Sequence[Field], only: Sequence[str] = ()) -> BoxScores:
    """`only` names the subjects to score."""
    overlaps, presences, present = [], [], []
    for field in fields:
        asked = [
            (thing, text)
            for thing in field.things
            for text in thing.expressions
            if not thing.is_circle and (not only or (thing.subject and thing.subject.name in only))
        ]
        if not asked:
            continue
        read = _read(network, [text for _, text in asked])
        found = network.fuse(_seen(network, field).expand(len(asked), -1, -1), read)
        assert found.presence is not None
        presences += found.presence.tolist()
        present += [bool(thing.box) for thing, _ in asked]
        for (thing, _), box in zip(asked, to_corners(found.boxes), strict=True):
            if thing.box:
                overlaps.append(float(iou(box * len(field.labels), torch.tensor(thing.box))))
    separation = auroc(np.array(presences), np.array(present))
    return BoxScores(100 * float(np.mean(overlaps)), separation, len(overlaps))


class JudgedHit(NamedTuple):
    """A region that a search for a subject gave."""

    confidence: float
    is_right: bool


@torch.no_grad()
def judged_hits(
    network: PKNet, fields: Sequence[Field], truths: Sequence[Truth]
) -> dict[str, list[JudgedHit]]:
    """For each subject, the hits for its name in atlas fields where the truth is known."""
    asked = [(term, each) for each in subjects().values() for term in each.glossary_terms[:1]]
    read = _read(network, [term for term, _ in asked])
    hits: dict[str, list[JudgedHit]] = defaultdict(list)
    for field, truth in zip(fields, truths, strict=True):
        if field.things:
            answers = _answers(
                network, _seen(network, field).expand(len(asked), -1, -1), read, field
            )
            for (_, subject), answer in zip(asked, answers, strict=True):
                hits[subject.name] += _judged(answer, truth, subject)
    return hits


@torch.no_grad()
def swept_hits(network: PKNet, fields: Sequence[Field], least: float) -> list[Hit]:
    """The hits from a confidence of `least`, for each subject that the tissue map does not name."""
    asked = [each for each in subjects().values() if each.terms and not each.plain]
    read, hits = _read(network, [each.glossary_terms[0] for each in asked]), []
    head, width = network.map_head, network.config.width
    assert isinstance(head, StructureHead)
    weights, bias = head.filters(head.phrase(read))
    for field in fields:
        seen = _seen(network, field)
        # Most subjects match nothing in a field, and need not pass the cross-modal module.
        peaks = (weights @ head.embedded(*seen.tensor_split([width], 2))[0].flatten(1)).amax(1)
        matched = ((peaks + bias).sigmoid() >= LEAST_MATCH).nonzero()[:, 0]
        if not len(matched):
            continue
        texts = TextFeatures(*(part[matched] for part in read))
        answers = _answers(network, seen.expand(len(matched), -1, -1), texts, field)
        for number, answer in zip(matched.tolist(), answers, strict=True):
            for region in (it for it in regions_of_map(*answer) if it.confidence >= least):
                hits.append(
                    Hit(field.view, asked[number].name, _outline(region), "", region.confidence)
                )
    return hits


def _outline(region: Region) -> shapely.Polygon:
    """Without holes, and with few corners."""
    rows, columns = region.window
    rim = shapely.Polygon(max(trace_mask(region.cells), key=shapely.area).exterior)
    placed = shapely.set_precision(translate(rim.simplify(0.8), columns.start, rows.start), 0.5)
    return max(shapely.get_parts(placed), key=shapely.area)


class MarkScores(NamedTuple):
    """The shares of circles' descriptions by what their best hit in the case holds."""

    its_tissue: float
    its_name: float
    no_circle: float
    nothing_found: float
    chosen_tissue: float
    """With `chosen_name`: by the circle that matches best, if one must be chosen."""
    chosen_name: float


@torch.no_grad()
def mark_scores(network: PKNet, fields: Sequence[Field], stain: int = 0) -> MarkScores:
    """As `benchmarks.pknet_atlas` scores the test cases, on the middle 256 µm of each view."""
    cases = defaultdict(list)
    for field in fields:
        if field.things and field.things[0].is_circle:
            cases[field.case].append(field)
    outcomes = []
    for own in cases.values():
        circles = [field.things[0] for field in own]
        seen = network.visual.forward(planes_of(np.stack([it.features[stain] for it in own])))
        for asked in circles:
            read = _read(network, asked.expressions[:1]).repeated(len(own))
            answers = _answers(network, seen, read, own[0])[_MIDDLE]
            chosen = circles[answers[_CENTRE][:, 0].mean(axis=(1, 2)).argmax()]
            found = _outcome(asked, circles, answers, network.config.threshold)
            outcomes.append((*found, chosen.tissue == asked.tissue, chosen.name == asked.name))
    return MarkScores(*np.mean(outcomes, axis=0).round(3).tolist())


def _outcome(
    asked: Thing, circles: Sequence[Thing], answers: np.ndarray, threshold: float
) -> tuple[bool, ...]:
    hits = [
        (region, circle)
        for circle, answer in zip(circles, answers, strict=True)
        for region in regions_of_map(*answer)
        if region.confidence >= threshold
    ]
    if not hits:
        return False, False, False, True
    best, circle = max(hits, key=lambda hit: hit[0].score)
    if not all(span.start <= LEAST_CELLS / 2 <= span.stop for span in best.window):
        return False, False, True, False
    return circle.tissue == asked.tissue, circle.name == asked.name, False, False


def _judged(answer: np.ndarray, truth: Truth, subject: Subject) -> Iterator[JudgedHit]:
    known = truth[list(subjects()).index(subject.name)]
    for region in regions_of_map(*answer):
        values = known[region.window][region.cells]
        right, wrong = (values > 0).mean(), (values < -50).mean()
        if right > 0.25 or wrong > 0.5:
            yield JudgedHit(region.confidence, bool(right > max(wrong, 0.25)))


def _answers(network: PKNet, seen: Tensor, read: TextFeatures, field: Field) -> np.ndarray:
    """(pairs, 2, rows, columns): match and presence."""
    return resized(network.match_and_presence(seen, read), field.labels.shape).sigmoid().numpy()


def _seen(network: PKNet, field: Field) -> Tensor:
    return network.visual.forward(planes_of(field.features[:1]))


def _read(network: PKNet, texts: Sequence[str]) -> TextFeatures:
    return network.language.forward(texts, [knowledge_of(text) for text in texts])
