"""Why the things that pathologists often ask for have no measured answer. Model-written."""

import re
from collections.abc import Sequence

from pathrag.selecting import NOT_MEASURED
from pathrag.slots import plain

_REASONS = {
    r"mito[st]\w+|dividing": "Mitotic figures are not detected.",
    r"grade[sd]?|grading|nottingham|gleason|fuhrman|differentiat\w+": (
        "A grade is not measured: it rests on architecture, atypia and mitoses, which neither the "
        "detector nor the tissue map judges."
    ),
    r"(?:hot|cold)(?! ?spot)|immunophenotype|immunoscore|desert": (
        "Hot and cold have no agreed threshold on H&E, so no such verdict is given. Ask for the "
        "sTIL score, or the density of lymphocytes in the tumour and at the invasive margin."
    ),
    r"margins? (?:is |are )?(?:clear|free|involved|positive|negative|status)|"
    r"(?:resection|surgical|inked|clear|positive|negative) margins?|(?:to|from) the margin": (
        "Resection margins are not measured: which edge the surgeon cut is not known."
    ),
    r"bud(?:s|ding)?": "Tumour buds are not detected: they are finer than the tissue map.",
    r"neutrophils?|eosinophils?|plasma|macrophages?|histiocytes?|[tb] cells?|mast": (
        "The detector knows epithelial, lymphocyte and stromal nuclei, and no other kind of cell."
    ),
    r"adeno\w*|squamous|subtype|lobular|ductal|in situ|dcis": (
        "The type of a tumour is not measured: all kinds of epithelium look alike to the models."
    ),
    r"n (?:to )?c ratio|cytoplasm\w*": "Only nuclei are outlined, not the cytoplasm around them.",
    r"depth|deep|thick(?:ness)?|breslow": (
        "A depth or thickness needs the surface and the layers of the organ, which are not mapped. "
        "Measure it with QuPath's line tool."
    ),
    r"ki ?67|pd ?l1|her2|cd ?\d+|[ct]ps": "That takes an immunostain, and only H&E is measured.",
    r"(?:how (?:large|big) is the|size of the|diameter of the) tumou?r$|"
    r"tumou?rs? (?:size|diameter)": (
        'A tumour\'s diameter is not measured. Ask "What is the tumour area?" for its area.'
    ),
    r"enough|sufficient|adequate": "Name the amount that is needed, as in at least so many cells.",
    r"near|around|close to|next to|adjacent|peritumou?ral|far from": (
        "Say how near or far, as within or more than so many µm from a tissue."
    ),
}
_MEASURED = (
    "Measured are the count, density, share, ratio and size of each class of nuclei, and on a "
    "tissue map the area of each class, alone, within a distance of another, or at the tumour's "
    "margin."
)


def reason_for(question: str) -> str:
    """Why what `question` names is not measured. Empty if no reason is known."""
    text = plain(question)
    return next((why for what, why in _REASONS.items() if re.search(rf"\b(?:{what})\b", text)), "")


def refusal(question: str, tissue_classes: Sequence[str]) -> str:
    """The answer to a question of number that has no measurement."""
    classes = f" The map's classes are {', '.join(tissue_classes)}." if tissue_classes else ""
    return f"{NOT_MEASURED} {reason_for(question) or _MEASURED + classes}"
