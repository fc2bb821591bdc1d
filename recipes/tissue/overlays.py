"""A model's map of a view as a picture, and the views of a slide that most need labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from pathrag.tissue import CURRENT_FEATURES, TISSUE_MPP, UNKNOWN, load_tissue_model
from pathrag.tissue.extractor import TissueExtractor
from plugin_server.annotations.features import colour_of
from recipes.tissue.sources import Sources

_SIDE_UM = 400
_RARE = "Necrosis", "Mucus", "Keratin", "Neural", "Bone", "Artefact"


class Mapper:
    """The default model of a folder of weights."""

    def __init__(self, sources: Sources, weights: Path) -> None:
        self._sources, self._model = sources, load_tissue_model(weights / "default.safetensors")
        self._extractor = TissueExtractor(features=replace(CURRENT_FEATURES, folder=weights))
        self._names = "Glass", UNKNOWN, *self._model.classes

    def labels(self, view: str) -> NDArray[np.uint8]:
        """The label of each cell of a view."""
        pixels = np.asarray(self._sources.picture(view, TISSUE_MPP))
        return self._model.classify(self._extractor.features_batch([pixels])[0])[0]

    def overlay(self, view: str, picture: Image.Image) -> Image.Image:
        """The view's `picture` in grey, tinted by class, with a legend."""
        labels = self.labels(view)
        colours = [(255, 255, 255), *map(colour_of, self._names[1:])]
        tint = Image.fromarray(np.array(colours, np.uint8)[labels]).resize(picture.size, 0)
        tinted = Image.blend(picture.convert("L").convert("RGB"), tint, 0.55)
        shares = np.bincount(labels.ravel()) / labels.size
        for row, label in enumerate(np.flatnonzero(shares > 0.003)):
            text = f"{self._names[label]} {shares[label]:.0%}"
            draw, top = ImageDraw.Draw(tinted), 18 * row + 18
            draw.rectangle((0, top, 16, top + 16), colours[label], "black")
            draw.text((20, top), text, "white", font_size=14, stroke_width=2, stroke_fill="black")
        return tinted

    def doubtful(self, slide: str, tries: int) -> list[str]:
        """Random views of a slide's tissue, those with most `Unknown` and rare classes first."""
        wanted = [self._names.index(name) for name in (UNKNOWN, *_RARE)]
        views = self._sources.random_views(slide, tries, _SIDE_UM)
        return sorted(views, key=lambda view: -np.isin(self.labels(view), wanted).mean())
