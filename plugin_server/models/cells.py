"""Taught cell models: from a name or a path to a model with its card."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from pathrag.nuclei.teaching.classifier import CellClassifier
from pathrag.nuclei.teaching.model import CellModel, CellModelError, load_cell_model
from pathrag.tissue import FeatureSet, feature_set
from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import Scope
from plugin_server.api.teach import MODEL_ENDING
from plugin_server.core.settings import Settings
from plugin_server.errors import AccessError, RequestError
from plugin_server.models.cards import Card, ClassCard, card_of
from plugin_server.models.immunostain import check_stain_of, graded_card, immunostain_of
from plugin_server.models.nuclei import NucleiModel
from plugin_server.models.nuclei_choice import (
    choose_nuclei_model,
    nuclei_model_names,
    nuclei_model_of,
)
from plugin_server.models.registry import NUCLEI_WEIGHTS
from plugin_server.models.shelf import ModelShelf, is_draft

_LIMITS = ("Its classes hold for cells like those that it was shown.",)


@dataclass(frozen=True, eq=False)
class TaughtCells:
    """A cell model, with the networks whose output it reads."""

    card: Card
    classifier: CellClassifier
    nuclei: NucleiModel
    features: FeatureSet

    @property
    def shown(self) -> list[int]:
        """The classes that had examples."""
        return sorted(set(self.classifier.labels.tolist()) - {-1})


def cell_shelf(settings: Settings) -> ModelShelf:
    """Where cell models are kept. Their names are apart from those of tissue models."""
    return ModelShelf(settings, "cell")


def cell_model_of(
    scope: Scope, own: OwnNuclei | None, settings: Settings, trusted: bool
) -> TaughtCells | None:
    """The cell model that a request names, if it names one."""
    if not (name := scope.cell_model):
        return None
    if own:
        raise RequestError(
            "A cell model types the nuclei that slidequery finds, and not those that you give.",
            remedy="Leave out {nuclei} or {cell_model}.",
        )
    path = cell_model_path(name, settings, trusted)
    model, stated = open_cell_file(path, name.split(" ", 1)[-1] if is_draft(name) else path.stem)
    needed = model.card.nuclei_model
    offered = needed if needed in (*nuclei_model_names(settings), *NUCLEI_WEIGHTS) else ""
    nuclei = choose_nuclei_model(scope.nuclei_model or offered, settings, trusted)
    if nuclei.card.version != model.card.nuclei_version:
        raise RequestError(
            f'The cell model "{stated.name}" was taught on the nuclei of {needed} '
            f"({model.card.nuclei_version}), and cannot read those of {nuclei.card.name} "
            f"({nuclei.card.version}).",
            remedy="Give that as {nuclei_model}, or teach the model again from its examples.",
            code="other_nuclei",
        )
    if not (features := feature_set(model.card.features)):
        raise RequestError(
            f'The cell model "{stated.name}" was taught on the tissue features of another release '
            "of slidequery. Teach it again from its examples."
        )
    classes = _with_untaught_faults(stated.classes, nuclei.card, model.classifier)
    card = replace(nuclei.card, name=stated.name, version=stated.version, classes=classes)
    card = replace(card, limits=_LIMITS, replaces=())
    return TaughtCells(card, model.classifier, nuclei, features)


def cell_card(
    scope: Scope,
    own: OwnNuclei | None,
    taught: TaughtCells | None,
    settings: Settings,
    trusted: bool,
) -> Card:
    """The card of the user's own nuclei, or else of the `taught` model or the request's.

    On an immunostain, nuclei have no type that the user has not shown.
    """
    stain = immunostain_of(scope)
    if own:
        facts = {"taught": True, "marker": stain.marker if stain else ""}
        return card_of("given nuclei", "", own.classes, facts)
    card = taught.card if taught else nuclei_model_of(scope, settings, trusted).card
    check_stain_of(card, scope, "cell_model")
    if not stain:
        return card
    return graded_card(card, stain, [card.classes[at] for at in taught.shown] if taught else ())


def _with_untaught_faults(
    classes: tuple[ClassCard, ...], shipped: Card, classifier: CellClassifier
) -> tuple[ClassCard, ...]:
    """A shipped class that had no examples, or did not learn them, is miscounted as it was before.

    Its examples are often just the shipped model's mistakes, so failing them says no more.
    """
    own = list(classes)
    for n, before in enumerate(shipped.classes):
        if own[n].unlearned or n not in classifier.labels:
            own[n] = replace(own[n], miscounted_in=before.miscounted_in, unlearned=False)
    return tuple(own)


def cell_model_path(name: str, settings: Settings, trusted: bool) -> Path:
    """The file of a cell model that is kept under `name`, or that a `trusted` caller names."""
    shelf = cell_shelf(settings)
    if path := shelf.path_of(name):
        return path
    if is_draft(name):
        raise RequestError(f"The draft {name} is no longer kept. Teach it again.")
    known = ", ".join(shelf.names()) or "none"
    if not trusted and (name.lower().endswith(MODEL_ENDING) or "/" in name or "\\" in name):
        raise AccessError(
            f"A server takes a cell model by its name, and never a path. It has: {known}.",
            remedy="Teach with {name} to keep a model on the server.",
        )
    if trusted and os.path.isfile(os.path.expanduser(name)):  # noqa: PTH111, PTH113 (Path's raise)
        return Path(name).expanduser()
    raise RequestError(
        f'There is no cell model "{name}". These are kept: {known}.',
        remedy=f"Give the name{' or the file' * trusted} of a taught one as {{cell_model}}.",
    )


def open_cell_file(path: Path, name: str) -> tuple[CellModel, Card]:
    """The cell model in a file, which errors call `name`, and a card with only its classes."""
    try:
        model = load_cell_model(path)
        classes = {
            each.name: {"role": each.role, "unlearned": each.unlearned}
            | ({"colour": each.colour} if each.colour else {})
            for each in model.card.classes
        }
        stated = card_of(name, f"cells-{model.version}", classes, {"classes": classes})
    except (CellModelError, ValueError) as error:
        reason = error.reason if isinstance(error, CellModelError) else str(error).rstrip(".")
        raise RequestError(
            f'Cannot use "{name}" as a cell model: {reason}. '
            "Give a file that `slidequery teach --cells` wrote."
        ) from error
    return model, stated
