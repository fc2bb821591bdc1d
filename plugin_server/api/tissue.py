"""A tissue map's request and summary. Field names are those of `tissue.proto`."""

from plugin_server.api.requests import SlideRequest
from plugin_server.api.results import IndexedSummary

PROBABILITY_PREFIX = "prob_"
"""Of a tile's measurements, as in WSInfer. The name of a class follows it."""


class TissueRequest(SlideRequest):
    provisional: bool = False
    quality: bool = False
    tiles: bool = False


class TissueSummary(IndexedSummary):
    model: str
    """The tissue model's name and version."""
    areas_mm2: dict[str, float] = {}
    """By class, with `Unknown` for tissue to which the model gives no class."""
    tissue_mm2: float = 0
    """The sum of those areas without `Artefact`. Glass and ink are left out."""
    not_tissue: list[str] = []
    """The classes that are drawn but are not tissue, such as `Artefact`."""
