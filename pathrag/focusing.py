"""Where the patches of a measured answer go: to what was measured."""

import numpy as np

from pathrag.gauge import UnmeasuredError
from pathrag.parts import Asked, Lexicon, Place, Quantity, Site
from pathrag.retrieval import Focus
from pathrag.scene import Scene
from pathrag.selecting import Selector

_NOTABLE_SHARE = 0.02


def focus_on(asked: Asked, scene: Scene, lexicon: Lexicon | None) -> Focus | None:
    """None if `asked` singles out nothing that the scene has a class or a map for."""
    selector = Selector(scene, lexicon)
    try:
        if Quantity.COMPOSITION in asked.quantities:
            return _on_each_class(selector)
        if asked.tissues:
            tissues = asked.tissues[:1] if asked.within else asked.tissues
            label = " and ".join(map(selector.noun, tissues))
            return Focus(
                [], label, tissues_px=[selector.gauge.samples_px(each) for each in tissues]
            )
        groups = [selector.nuclei(cells) for cells in asked.subjects or [asked.among]]
    except UnmeasuredError:
        return None
    if not all(group.kind or group.places for group in groups):
        return None
    label = " or ".join(f"{group.kind} nuclei{group.where}".strip() for group in groups)
    return Focus([np.any([group.mask for group in groups], axis=0).astype(np.float32)], label)


def _on_each_class(selector: Selector) -> Focus | None:
    areas = selector.gauge.composition()
    ranked = sorted(areas, key=lambda name: -areas[name])
    names = [name for name in ranked if areas[name] > _NOTABLE_SHARE * sum(areas.values())]
    samples = [selector.gauge.samples_px((Place(Site.CLASSES, (name,)),)) for name in names]
    return Focus([], "each class in turn", tissues_px=samples, in_turn=True) if names else None
