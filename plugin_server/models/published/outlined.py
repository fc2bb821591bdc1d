"""The classes of the map that a tumour classifier and the default map make together."""

from dataclasses import replace

from plugin_server.core.classes import ClassCard, Role, class_named
from plugin_server.models.cards import Card

TUMOUR = class_named("Tumor")
COARSE = ClassCard("Tumor: Coarse", Role.TUMOUR, (255, 120, 140), coarse=True)
"""Tissue in a patch of tumour where the default map has no epithelium to give an outline."""
BENIGN = class_named("Benign")
IN_SITU = ClassCard("In situ", Role.IN_SITU, (200, 0, 160))
GROWTHS = TUMOUR, BENIGN, IN_SITU


def subtypes(own: Card) -> dict[str, ClassCard]:
    """The map's class for each of a model's tumour classes, if it has several."""
    tumours = [each for each in own.classes if each.role is Role.TUMOUR]
    prefix = f"{TUMOUR.name}: "
    return {
        each.name: replace(each, name=prefix + each.name.removeprefix(prefix))
        for each in tumours
        if tumours[1:] and each.name not in (TUMOUR.name, COARSE.name)
    }


def outlined_card(own: Card, outlines: Card) -> Card:
    """The card of that map. Epithelium remains only for what is neither tumour nor benign."""
    roles = {each.role for each in own.classes}
    has_rest = bool(roles - {each.role for each in GROWTHS})
    classes = [
        TUMOUR,
        *subtypes(own).values(),
        COARSE,
        *(each for each in (BENIGN, IN_SITU) if each.role in roles),
        *(each for each in outlines.classes if has_rest or each.role is not Role.EPITHELIUM),
    ]
    context_um = 2 * own.context_um + outlines.context_um
    return replace(own, classes=tuple(classes), context_um=context_um)
