"""Which marker each slide of a scan has, and what a run records of their grading."""

from collections.abc import Sequence

from pathrag.immunostain import DEFAULT_MODEL
from plugin_server.api.requests import IMMUNOSTAIN_FIELDS, Scope
from plugin_server.api.scans import ScanRequest
from plugin_server.core.markers import marker_named
from plugin_server.errors import SlideQueryError
from plugin_server.models.immunostain import Immunostain, immunostain_of
from plugin_server.models.registry import open_nuclei_model
from plugin_server.runs.records import Manifest, Setting, SlideEntry
from plugin_server.scans.inputs.slide_lists import NO_VALUE
from plugin_server.scans.inputs.tables import plain_name

_HE = "he", "hande", "haematoxylinandeosin", "hematoxylinandeosin"
_RECORDED = "immunostain_model", "dab_thresholds", "marker_location"


def with_markers(slides: Sequence[SlideEntry], request: ScanRequest) -> list[SlideEntry]:
    """Each slide with the marker in its column `marker`, or else with the request's."""
    marked = []
    for entry in slides:
        cells = (text for name, text in entry.columns.items() if plain_name(name) == "marker")
        text = next((it for it in cells if it.strip().lower() not in NO_VALUE), request.marker)
        try:
            stain = None if plain_name(text) in _HE else _stain_of(for_marker(request, text))
        except SlideQueryError as error:
            raise error.placed(entry.name) from None
        own = {"marker": stain.marker} if stain else {"marker": "", "stain_vectors": ()}
        marked.append(entry.model_copy(update=own))
    if not any(entry.marker for entry in marked):
        _stain_of(request)  # raises for settings that would have no effect
    return marked


def for_marker(request: ScanRequest, marker: str) -> ScanRequest:
    """The request as it holds for the slides that have that marker, or with "" for H&E."""
    if not marker:
        return request.model_copy(
            update={"marker": "", "marker_location": "", "dab_thresholds": ()}
        )
    update: dict[str, object] = {"marker": marker, "assume_he": False}
    if (known := marker_named(marker)) != marker_named(request.marker) and known.location:
        update["marker_location"] = ""
    return request.model_copy(update=update)


def settings_of(
    request: ScanRequest, slides: Sequence[SlideEntry], begun: Manifest
) -> dict[str, Setting]:
    """For the manifest. A command that has no immunostain leaves the run's as they are."""
    marker = next((entry.marker for entry in slides if entry.marker), "")
    if not (stain := _stain_of(for_marker(request, marker))):
        return {name: it for name in _RECORDED if (it := begun.setting(name))}
    thresholds = ",".join(f"{each:g}" for each in stain.thresholds)
    values = (
        open_nuclei_model(DEFAULT_MODEL).card.version,
        thresholds,
        request.marker_location or None,
    )
    return dict(zip(_RECORDED, values, strict=True))


def _stain_of(request: ScanRequest) -> Immunostain | None:
    return immunostain_of(Scope(**request.model_dump(include={*IMMUNOSTAIN_FIELDS})))
