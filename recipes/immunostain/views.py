"""Real views for the two checks of an immunostain. Densities here are natural logarithms."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from pathrag.immunostain.colours import Floats, Rgb, estimate_vectors
from recipes.immunostain.repainting import BLUES, BROWNS
from recipes.tissue.sources import Sources

IMMUNOSTAINS = "helicobacterpylori:IHC", "EAS16:HBsAg", "metaplasia:trypsin"
"""The training cases' slides of haematoxylin and DAB."""
_GLASS = 244


def views_of(
    sources: Sources, slide: str, count: int, side_um: int, mpp: float, work: Path
) -> list[Rgb]:
    """Random views of a slide's stained parts. They are cut once, and kept in `work`."""
    file = work / f"{slide.replace(':', '-')}-{count}-{side_um}-{mpp}.npy"
    if not file.exists():
        views = sources.random_views(slide, count, side_um)
        np.save(file, np.stack([np.asarray(sources.picture(view, mpp)) for view in views]))
    return list(np.load(file))


def density_of(rgb: Rgb) -> Floats:
    """Against the atlas's usual glass."""
    return np.asarray(np.log(_GLASS / np.maximum(rgb, 4), dtype=np.float32))


def own_vectors(views: list[Rgb]) -> Floats:
    """The haematoxylin and the DAB (2, 3) of an immunostain's views."""
    vectors = estimate_vectors(np.reshape(views, (-1, 3))[::23])
    return np.array([vectors.haematoxylin, vectors.dab], np.float32)


def some_vectors(rng: Generator) -> Floats:
    """The haematoxylin and the DAB (2, 3) of some laboratory."""
    colours = [rng.dirichlet([0.5] * 3) @ each for each in (BLUES, BROWNS)]
    return np.asarray(colours + rng.normal(0, 0.02, (2, 3)), np.float32)


def restained(density: Floats, own: Floats, new: Floats) -> Floats:
    """With the `new` stain vectors for its `own`. What neither explains is kept."""
    return np.asarray(density + density @ np.linalg.pinv(own) @ (new - own))


def counterstain_of(density: Floats) -> Floats:
    """The amount of haematoxylin in H&E."""
    return np.asarray(np.maximum(density[..., 0] - 0.2 * density[..., 1], 0))
