"""What each column of `measure` is: its name in words, its unit, its definition and its sources."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from plugin_server.api.measure import ENDS, MeasureSummary
from plugin_server.evaluate.amounts import CONFIDENCE
from plugin_server.evaluate.bulk import SMALLEST_BULK_MM2, WIDEST_GAP_UM
from plugin_server.evaluate.stroma_field import ARC_DEGREES, LEAST_AT_BORDER_MM2, RIM
from plugin_server.evaluate.traits import TRAITS_IN_WORDS
from plugin_server.query import nodes as q
from plugin_server.query.definitions import (
    AREAS_UM2,
    GROUP_SIZES,
    HOTSPOT_CELLS,
    MARGIN,
    SMALLEST_UM2,
    STROMA_FIELD,
)

CITATIONS = {
    "van Pelt 2018": "van Pelt GW, Kjær-Frifeldt S, van Krieken JHJM, et al. Scoring the "
    "tumor-stroma ratio in colon cancer: procedure and recommendations. Virchows Arch "
    "2018;473:405-412. doi:10.1007/s00428-018-2408-z",
    "Hagenaars 2022": "Hagenaars SC, Vangangelt KMH, Van Pelt GW, et al. Standardization of the "
    "tumor-stroma ratio scoring method for breast cancer research. Breast Cancer Res Treat "
    "2022;193:545-553. doi:10.1007/s10549-022-06587-3",
    "Salgado 2015": "Salgado R, Denkert C, Demaria S, et al. The evaluation of tumor-infiltrating "
    "lymphocytes (TILs) in breast cancer: recommendations by an International TILs Working Group "
    "2014. Ann Oncol 2015;26:259-271. doi:10.1093/annonc/mdu450",
    "Fitzgibbons 2014": "Fitzgibbons PL, Dillon DA, Alsabeh R, et al. Template for reporting "
    "results of biomarker testing of specimens from patients with carcinoma of the breast. Arch "
    "Pathol Lab Med 2014.",
}
DEFINITIONS = {
    "bulk": "The bulk is the nests, the necrosis that touches them, the gaps of up to "
    f"{WIDEST_GAP_UM:g} µm between them, and all that these enclose. A group with less than "
    f"{SMALLEST_BULK_MM2:g} mm² of nests is no bulk. Any muscle, mucus, blood or Unknown tissue "
    "in the bulk is part of it, and an artefact is not.",
    "stroma": "The bulk's stroma is its stroma and immune infiltrate. Muscle, mucus, necrosis, "
    "blood, fat, nerve, bone and empty lumina are neither stroma nor tumour. The shipped "
    "map does not tell lymphoid follicles, hyalinised scars or biopsy sites from other stroma.",
    "field": f"The stroma-rich field is the round field of {STROMA_FIELD.mm2:g} mm² with the "
    "largest share of stroma, of those that have tumour at all four borders and are at least half "
    f"tumour or stroma. A border is an arc of {ARC_DEGREES}° in the outer {1 - RIM:.0%} of the "
    f"radius, and needs {LEAST_AT_BORDER_MM2:g} mm² of tumour. Every position is tried.",
    "margin": f"The invasive margin is the tissue within {MARGIN.inside_um:g} µm of where the bulk "
    "meets other tissue, on either side. An edge that faces glass or an artefact has no margin.",
    **TRAITS_IN_WORDS,
    "structure": "An island or a nest is a connected part of the map, of at least "
    f"{SMALLEST_UM2:,g} µm² unless a size is stated. A small one has at most "
    f"{AREAS_UM2[q.Trait.SMALL].most:,g} µm², and a large one at least "
    f"{AREAS_UM2[q.Trait.LARGE].least:,g}. A small group of nuclei has at most "
    f"{GROUP_SIZES[q.Trait.SMALL].most:g}, and a large one at least "
    f"{GROUP_SIZES[q.Trait.LARGE].least:g}.",
    "grade": "A cell is negative, 1+, 2+ or 3+ by the optical density of DAB where its marker "
    "lies, and positive from 1+ on. A cell without a grade is in no score.",
    "interval": "An interval runs from counting none of the Unknown nuclei and tissue towards the "
    f"figure to counting all of them, widened by the exact {CONFIDENCE:.0%} limits of the count "
    "(Poisson, or binomial for a share of nuclei). It does not cover the models' confident errors, "
    "the place of the bulk's border, the clustering of cells, or other sections of the tumour.",
    "pooling": "Rows are pooled by summing their counts and areas, and dividing the sums. A "
    "hotspot, a field or an extent is the greatest of any row.",
}
"""The terms that the columns' definitions, and the readings of queries, rest on."""
SHARE, PER_MM2 = "share, 0 to 1", "per mm²"


@dataclass(frozen=True)
class ColumnEntry:
    """One column, for a reader who has only the table."""

    label: str
    unit: str
    definition: str
    terms: tuple[str, ...] = ()
    """Keys of `DEFINITIONS`."""
    citations: tuple[str, ...] = ()
    """Keys of `CITATIONS`."""
    main: bool = False
    """Whether it is one of the few figures to lead with. Those have an interval."""


_E, _BULK, _STROMA, _MARGIN = ColumnEntry, ("bulk",), ("bulk", "stroma"), ("bulk", "margin")
_TSR, _TILS = ("van Pelt 2018", "Hagenaars 2022"), ("Salgado 2015",)
_GRADE, _CAP = ("grade",), ("Fitzgibbons 2014",)
_PARTS = {
    "T": "(?P<nests>tumor|epithelium)",
    "INTRA": "(?P<intra>intratumoral|intraepithelial)",
    "CELL": "(?P<cell>epithelial|lymphocyte|stromal)",
    "SCORED": "(?P<scored>tumor_|)",
    "GRADE": "(?P<grade>positive|negative|weak|moderate|strong)",
    "CLASS": "(?P<name>.+)",
    "BAND": r"(?P<side>inside|outside)_(?P<near>\d+)_(?P<far>\d+)um",
}
_BAND = "{near} to {far} µm {side} the border of the {nests} bulk"
_DISC = "each taken as a disc 10 µm across"
# fmt: off
_ENTRIES = {
    "region_mm2": _E("Area of the region", "mm²", "The region on the slide, glass included."),
    "tissue_mm2": _E(
        "Tissue area", "mm²", "All classes but artefact, with Unknown, and without glass or pen."),
    "nuclei": _E("Nuclei", "count", "All nuclei, with those of Unknown type."),
    "debris_nuclei": _E("Debris", "count", "Detections in necrosis or artefact, not counted."),
    "unknown_nuclei": _E("Nuclei of Unknown type", "count", "Nuclei that were given no type."),
    "CELL_nuclei": _E("{cells}", "count", "The number of {cells}."),
    "SCOREDGRADE_nuclei": _E(
        "{grade} nuclei, of {scored}", "count", "The number of {scored} with that grade.", _GRADE),
    "SCOREDpositive_share": _E(
        "Positive share of {scored}", SHARE, "The share of {scored} that are positive.", _GRADE,
        main=True),
    "SCOREDh_score": _E(
        "H-score of {scored}", "0 to 300",
        "The percentage of {scored} that are 1+, twice that of 2+, and three times that of 3+.",
        _GRADE, _CAP),
    "SCOREDallred_score": _E(
        "Allred score of {scored}", "0 to 8",
        "The proportion score of {scored} (1 under 1%, and 2, 3 and 4 up to 10%, a third and two "
        "thirds, then 5), and the rounded mean grade of the positive ones.", _GRADE, _CAP),
    "SCOREDhotspot_positive_share": _E(
        "Positive share of {scored} in the hotspot", SHARE,
        f"The highest in a round field that holds {HOTSPOT_CELLS} cells.", _GRADE),
    "positive_per_mm2": _E(
        "Density of positive cells", PER_MM2, "Positive cells over the tissue's area.", _GRADE,
        main=True),
    "positive_in_CLASS_per_mm2": _E(
        "Positive cells in {name}", PER_MM2, "Positive cells in {name}, over its area.", _GRADE),
    "stained_mm2": _E("Stained area", "mm²", "The tissue whose DAB reaches the threshold of 1+."),
    "stained_share": _E("Stained share of the tissue", SHARE, "That over the tissue's area."),
    "tumor_stained_share": _E("Stained share of the tumour", SHARE, "The same in the tumour."),
    "own_CLASS_nuclei": _E("{name} nuclei", "count", "The nuclei of your class {name}."),
    "nuclei_per_mm2": _E("Nuclear density", PER_MM2, "All nuclei over the tissue's area."),
    "lymphocyte_per_mm2": _E(
        "Lymphocyte density", PER_MM2, "Lymphocytes over the tissue's area.", main=True),
    "CELL_per_mm2": _E("Density of {cells}", PER_MM2, "{cells} over the tissue's area."),
    "lymphocyte_in_stroma_per_mm2": _E(
        "Lymphocytes in stroma", PER_MM2, "Lymphocytes in the class stroma, over its area.",
        main=True),
    "CELL_in_CLASS_per_mm2": _E(
        "{cells} in {name}", PER_MM2, "{cells} in the class {name}, over its area."),
    "T_cellularity": _E(
        "{nests} cellularity", SHARE, "The share of all nuclei that are {nests} cells.", main=True),
    "T_bulk_mm2": _E("Area of the {nests} bulk", "mm²", "The tissue in the bulk.", _BULK),
    "T_bulk_stroma_mm2": _E(
        "Stroma in the {nests} bulk", "mm²", "The area of the bulk's stroma.", _STROMA),
    "T_stroma_ratio": _E(
        "{nests} area over stroma area", "ratio",
        "The nests' area over the stroma's, in the bulk. It runs the other way from the "
        "published tumour-stroma ratio.", _STROMA),
    "T_stroma_share": _E(
        "{ratio}, whole bulk", SHARE,
        "The stroma's share of the stroma and the nests together, in the whole bulk.",
        _STROMA, _TSR, main=True),
    "T_field_stroma_share": _E(
        "{ratio}, stroma-rich field", SHARE,
        "The stroma's share of the stroma and the nests together, in the stroma-rich field. "
        "Above 0.5 is stroma-high.", (*_STROMA, "field"), _TSR, main=True),
    "T_necrotic_share": _E(
        "Necrosis in the {nests} bulk", SHARE,
        "The share of the bulk that is necrosis. It needs a map that was taught necrosis.", _BULK,
        main=True),
    "T_stromal_til_nuclei": _E(
        "Number of {stromal}", "count", "Lymphocytes in the bulk's stroma.", _STROMA, _TILS),
    "T_stromal_til_per_mm2": _E(
        "Density of {stromal}", PER_MM2, "Lymphocytes in the bulk's stroma, over its area.",
        _STROMA, _TILS, main=True),
    "T_stromal_til_share": _E(
        "Score of {stromal}", SHARE,
        f"The share of the bulk's stroma that lymphocytes cover, {_DISC}. Plasma cells are not "
        "told apart. It is an average over the bulk, and not a hotspot.",
        _STROMA, _TILS, main=True),
    "INTRA_til_nuclei": _E("{intra} lymphocytes", "count", "Lymphocytes in the nests."),
    "INTRA_til_per_mm2": _E(
        "Density of {intra} lymphocytes", PER_MM2, "Lymphocytes in the nests, over their area.",
        main=True),
    "INTRA_til_share": _E(
        "Cover of {intra} lymphocytes", SHARE,
        f"The share of the nests that lymphocytes cover, {_DISC}."),
    "T_margin_mm2": _E("Area of the {nests} margin", "mm²", "The margin's tissue.", _MARGIN),
    "T_margin_lymphocytes": _E(
        "Lymphocytes in the {nests} margin", "count", "Their number in the margin.", _MARGIN),
    "T_margin_lymphocytes_per_mm2": _E(
        "Lymphocyte density in the {nests} margin", PER_MM2,
        "Lymphocytes in the margin, over its area.", _MARGIN, main=True),
    "T_BAND_mm2": _E(f"Area {_BAND}", "mm²", "The tissue in that band of the margin.", _MARGIN),
    "T_BAND_lymphocytes": _E(
        f"Lymphocytes {_BAND}", "count", "Their number in that band of the margin.", _MARGIN),
    "T_BAND_lymphocytes_per_mm2": _E(
        f"Lymphocyte density {_BAND}", PER_MM2, "Their number over that band's area.", _MARGIN),
    "hotspot_mm2": _E("Area of the hotspot", "mm²", "The round field that was sought."),
    "hotspot_lymphocytes": _E(
        "Lymphocytes in the hotspot", "count",
        "The most that any round field of that area holds. Less tissue than that has none."),
    "hotspot_lymphocytes_per_mm2": _E(
        "Lymphocyte density in the hotspot", PER_MM2, "That count over the whole field's area."),
    "hotspot_(?P<name>[xy])_px": _E("Hotspot's {name}", "px", "Its centre, in QuPath's pixels."),
    "blurred_share": _E("Blurred tissue", SHARE, "The share of the tissue that is out of focus."),
    "faded_share": _E("Faded tissue", SHARE, "The share of the tissue that is weakly stained."),
    "unreliable_share": _E(
        "Unreliable tissue", SHARE,
        "The share that is blurred or faded, or 1 if the pixel size looks wrong."),
    "inked_share": _E("Ink", SHARE, "The share that ink takes of all that is not bare glass."),
    "unknown_mm2": _E("Unknown tissue", "mm²", "Tissue to which the model gives no class."),
    "unknown_share": _E("Share of Unknown tissue", SHARE, "That over the tissue's area."),
    "CLASS_mm2": _E("Area of {name}", "mm²", "The area that the map gives the class {name}."),
    "CLASS_share": _E("Share of {name}", SHARE, "The area of {name} over the tissue's."),
}
"""By the pattern of a column's name. The first that fits counts."""
# fmt: on
_WORDS = {
    "tumor": {
        "nests": "tumour",
        "ratio": "tumour-stroma ratio (share of stroma)",
        "stromal": "stromal TILs",
    },
    "epithelium": {
        "nests": "epithelial",
        "ratio": "stroma's share beside epithelium",
        "stromal": "lymphocytes in the epithelial bulk's stroma",
    },
}
_PATTERNS = [
    (re.compile(re.sub("|".join(_PARTS), lambda it: _PARTS[it[0]], name)), entry)
    for name, entry in _ENTRIES.items()
]


def entry_of(column: str, summary: MeasureSummary | None = None) -> ColumnEntry:
    """What a column is. One that a user added is known only from its `summary`."""
    if summary and column in summary.understood:
        words = summary.understood[column]
        return ColumnEntry(column, summary.units.get(column, ""), f"{_capital(words)}.", main=True)
    if usual := _usual_entry(column):
        return usual
    for end, word in zip(ENDS, ("lower", "upper"), strict=True):
        if column.endswith(end):
            whole = entry_of(name := column.removesuffix(end), summary)
            text = f"The {word} end of the interval of {name}."
            return ColumnEntry(f"{whole.label}, {word} end", whole.unit, text, ("interval",))
    return ColumnEntry(column, "", "")


def column_patterns() -> dict[str, ColumnEntry]:
    """Every usual column, by the pattern of its name. The texts still have their placeholders."""
    return dict(_ENTRIES)


def unit_of(quantity: q.Quantity) -> str:
    """That of its figure in a table."""
    match quantity:
        case q.Area(unit=unit):
            return unit
        case q.Density(per_mm2=mm2):
            return PER_MM2 if mm2 == 1 else f"per {mm2:g} mm²"
        case q.Score(_, name):
            return {"H-score": "0 to 300", "Allred score": "0 to 8"}.get(name, SHARE)
        case q.Statistic(column=column):
            return {"area_um2": "µm²", "diameter_um": "µm"}.get(column, "")
    units = {"count": "count", "share": SHARE, "cover": SHARE, "distance": "µm", "extent": "mm"}
    units["gap"] = "mm"
    return units.get(quantity.kind, "ratio" if isinstance(quantity, q.Ratio) else "")


@lru_cache(1024)
def _usual_entry(column: str) -> ColumnEntry | None:
    for pattern, entry in _PATTERNS:
        if found := pattern.fullmatch(column):
            words = {key: text.replace("_", " ") for key, text in found.groupdict().items()}
            words |= _WORDS.get(words.get("nests", ""), {})
            words["scored"] = "tumour cells" if words.get("scored") else "all cells"
            cell = words.get("cell")
            words["cells"] = "lymphocytes" if cell == "lymphocyte" else f"{cell} cells"
            label, text = (it.format(**words) for it in (entry.label, entry.definition))
            return replace(entry, label=_capital(label), definition=_capital(text))
    return None


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
