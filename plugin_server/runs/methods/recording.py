"""Noting the release, the thresholds and the models with which a slide is scanned."""

from functools import cache
from importlib.metadata import version

from pathrag.quality import counts, verdicts
from pathrag.tissue.constants import CELL_UM
from plugin_server.evaluate import (
    amounts,
    bulk,
    coarse_tumour,
    dissection,
    figures,
    groups,
    region,
    stroma_field,
    tumour,
    unknown_nuclei,
    unknown_tissue,
)
from plugin_server.models.cards import Card
from plugin_server.query import definitions
from plugin_server.query.nodes import Dissection
from plugin_server.runs.records import Grading, Method, ModelFacts, Outcome
from plugin_server.study.study import Study

_LIBRARIES = "numpy", "onnxruntime", "openslide-python", "scipy", "shapely"
_THRESHOLDS = {
    "cell_um": CELL_UM,
    "margin_um": definitions.MARGIN.inside_um,
    "widest_gap_um": bulk.WIDEST_GAP_UM,
    "smallest_bulk_mm2": bulk.SMALLEST_BULK_MM2,
    "stroma_field_mm2": definitions.STROMA_FIELD.mm2,
    "stroma_field_rim": stroma_field.RIM,
    "stroma_field_arc_degrees": stroma_field.ARC_DEGREES,
    "stroma_field_least_scored": stroma_field.LEAST_SCORED,
    "dissection_mm2": Dissection().mm2,
    "dissection_share": Dissection().share,
    "dissection_most_elongated": dissection.MOST_ELONGATED,
    "vote_radius_um": tumour.VOTE_RADIUS_UM,
    "most_coarse": coarse_tumour.MOST_COARSE,
    "least_group_score": groups.LEAST_SCORE,
    "confidence": amounts.CONFIDENCE,
    "least_mm2": region.LEAST_MM2,
    "least_typed_mm2": figures.LEAST_TYPED_MM2,
    "fewest_to_average": figures.FEWEST_TO_AVERAGE,
    "fewest_to_divide": unknown_nuclei.FEWEST_TO_DIVIDE,
    "most_unknown_nuclei": counts.MOST_UNKNOWN_NUCLEI,
    "most_unknown": unknown_tissue.MOST_UNKNOWN,
    "sharpest_blur": verdicts.SHARPEST_BLUR,
    "weakest_stain": verdicts.WEAKEST_STAIN,
}


def method_of(study: Study, outcome: Outcome) -> Method:
    """`outcome` tells which models could be used on the slide."""
    method = Method(version=version_of(), defaults=defaults())
    method.libraries = {name: version_of(name) for name in _LIBRARIES}
    if not outcome.counts:
        return method
    stain, is_default = study.immunostain, has_default_map(study)
    if outcome.tissue_mm2 is not None and not (stain and is_default):
        method.models.append(_facts("tissue", study.tissue_card))
        if not (stain or is_default):
            method.models.append(_facts("default tissue", study.default_tissue_model.card))
    if not study.own_nuclei:
        detector = _facts("nuclei", study.nuclei_layer.model.card)
        if stain:
            detector.job, detector.classes, detector.least_probability = "immunostain", {}, 0
            method.grading = Grading(
                marker=stain.marker,
                location=stain.location,
                thresholds=list(stain.thresholds),
                estimated=stain.vectors is None,
            )
        method.models.append(detector)
        method.models += [_facts("cells", study.cell_card)] if study.cell_model else []
    return method


def has_default_map(study: Study) -> bool:
    """On an immunostain, that map tells only tissue from glass."""
    return study.tissue_card.version == study.default_tissue_model.version


@cache
def version_of(package: str = "slidequery") -> str:
    """As it is installed."""
    return version(package)


def defaults() -> dict[str, float]:
    """The thresholds that no setting changes, or that hold where a query states none."""
    of_words = {
        name.lower().lstrip("_"): value
        for name, value in vars(definitions).items()
        if name.isupper() and isinstance(value, int | float)
    }
    return dict(sorted((_THRESHOLDS | of_words).items()))


def _facts(job: str, card: Card) -> ModelFacts:
    shared = {name: getattr(card, name) for name in ModelFacts.model_fields.keys() & vars(card)}
    classes = {each.name: str(each.role or "") for each in card.classes}
    own = {"job": job, "classes": classes, "limits": [*card.caveats, *card.limits]}
    return ModelFacts.model_validate(shared | own)
