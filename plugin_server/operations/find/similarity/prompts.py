"""Scoring patches against a text, by contrast with what else tissue may be."""

import numpy as np
from numpy.typing import NDArray

from pathrag.tissue.teaching.cells import Floats, unit_length

_TEMPLATES = "an H&E image of {}.", "a histopathology slide showing {}."
_CONTRASTS = (
    *("normal epithelium", "carcinoma", "fibrous stroma", "smooth muscle", "adipose tissue"),
    *("lymphocytes", "necrotic debris", "red blood cells", "mucus", "empty background"),
)
_SYNONYM_COSINE = 0.95


def prompts_for(text: str) -> list[str]:
    """The prompts to encode for a search: those of `text` first, and then the contrasts'."""
    return [template.format(phrase) for phrase in (text, *_CONTRASTS) for template in _TEMPLATES]


def text_scores(patches: NDArray[np.floating], prompts: Floats, scale: float) -> Floats:
    """From 0 to 1 for each patch: above a half where the text fits better than every contrast.

    `prompts` are the vectors of `prompts_for`, and `scale` turns cosines into logits.
    """
    phrases = unit_length(unit_length(prompts).reshape(-1, len(_TEMPLATES), len(prompts.T)).mean(1))
    text, contrasts = phrases[0], phrases[1:]
    # The nearest contrast may be the text in other words, and must not then compete with it.
    nearness = contrasts @ text
    if nearness.max() >= _SYNONYM_COSINE:
        contrasts = np.delete(contrasts, nearness.argmax(), axis=0)
    patches = unit_length(patches)
    lead = patches @ text - (patches @ contrasts.T).max(axis=-1)
    return np.asarray(0.5 + np.tanh(lead * scale / 2) / 2, np.float32)
