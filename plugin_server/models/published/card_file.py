"""The card that a user writes for a published model, in TOML.

An ONNX file needs an `OnnxCard`. Its network takes a batch of square RGB images, as floats or
bytes, with the channels first or last. Its first output has a score for each class, for the patch
or for each pixel, and its weights are in the file itself.

A WSInfer folder may have a `card.toml` with the fields of `Meaning`.
"""

import hashlib
import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from plugin_server.core.classes import UNKNOWN, Colour, Role
from plugin_server.core.text import read_text
from plugin_server.core.validation import explain_invalid
from plugin_server.models.cards import card_of
from plugin_server.models.published.model import Network, PatchModel, Weights, scaled, unusable

REST = "Other"
"""The class that a network with a single output leaves unnamed."""
MOST_CLASSES = 200
Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=1, le=4096)]
ClassNames = Annotated[
    list[Annotated[str, Field(pattern=r"\S")]], Field(min_length=1, max_length=MOST_CLASSES)
]
_PATCH_UM = 8, 8192
_DOCS = "docs/own-models.md"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class _Class(_Strict):
    role: Role | Literal[""] | None = None
    """Empty takes away the role that its name would give."""
    colour: Colour | None = None
    synonyms: tuple[str, ...] = ()


class Meaning(_Strict):
    """What any published model's card may say."""

    format_version: Literal[1] = 1
    organ: str = ""
    licence: str = ""
    citation: str = ""
    """A run's methods give it."""
    limits: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """Sentences that each result repeats."""
    classes: dict[str, _Class] = {}
    """By name, as in `classes.Lesion.role = "tumour"`."""
    least_probability: float = Field(default=0.7, gt=0.5, le=1)
    """Below this, the model is unsure."""
    outlined: bool | None = None
    """With false, a tumour classifier draws its own squares, and not the default map's outlines."""
    known_output: tuple[str, float] | None = None
    """For `doctor`: a class and its probability on a plain (160, 32, 240) image."""

    def model_of(self, name: str, class_names: Sequence[str], network: Network) -> PatchModel:
        """The model whose outputs have these names. Raises a `ValueError` if they do not fit."""
        names = [*class_names, REST] if network.outputs == 1 else list(class_names)
        if len(set(names)) < len(names) or UNKNOWN in names:
            raise ValueError(f"each class needs a name of its own, and not {UNKNOWN}")
        if not _PATCH_UM[0] <= network.step_um <= network.patch_um <= _PATCH_UM[1]:
            raise ValueError(
                f"a patch without its margins is {network.step_um:g} µm wide, and must be from "
                f"{_PATCH_UM[0]} to {_PATCH_UM[1]}"
            )
        if self.known_output and self.known_output[0] not in names:
            raise ValueError(f'the model has no class "{self.known_output[0]}"')
        shared = {"organ", "licence", "citation", "limits", "caveats", "least_probability"}
        facts = self.model_dump(include=shared) | {
            "pixel_size_um": network.patch_um / network.input_px,
            "context_um": network.patch_um,
            "classes": {
                each: {key: it or None for key, it in stated.model_dump().items() if it or it == ""}
                for each, stated in self.classes.items()
            },
        }
        card = card_of(name, "", names, facts)
        can_outline = bool(card.with_role(Role.TUMOUR)) and not network.segments
        if self.outlined and not can_outline:
            raise ValueError("only a classifier with a class of the role tumour can be outlined")
        outlined = can_outline and self.outlined is not False
        key = network.key, [asdict(it) for it in card.classes], self.least_probability, outlined
        card = replace(card, version=hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16])
        return PatchModel(card, network, self.least_probability, outlined, self.known_output)


class OnnxCard(Meaning):
    """An ONNX file says nothing of scale or colours, and a wrong guess would not show."""

    kind: Literal["classifier", "segmenter"]
    class_names: ClassNames
    """In the order of the outputs. With a single output, all else is the class Other."""
    pixel_size_um: Positive
    patch_px: Side
    """The side of the network's input, in pixels of `pixel_size_um`."""
    margin_px: int = Field(default=0, ge=0)
    """The rim of a patch that is only context."""
    input_max: Literal[1, 255]
    """The value of white."""
    mean: tuple[float, float, float] = 0, 0, 0
    std: tuple[Positive, Positive, Positive] = 1, 1, 1
    """Both are for red, green and blue, on the scale of `input_max`."""
    output: Literal["logits", "probabilities"]
    """Of logits the softmax is taken, or the sigmoid of a single one."""
    output_covers: Literal["patch", "centre"] | None = None
    """Needed if a segmenter has a margin, and its output is not the size of its input."""

    @model_validator(mode="after")
    def _on_one_scale(self) -> Self:
        if max(self.mean) > self.input_max:
            raise ValueError("mean and std must be on the scale of input_max")
        return self

    def network(self, weights: Weights) -> Network:
        mean, std = (scaled(each, 255 / self.input_max) for each in (self.mean, self.std))
        return Network(
            weights,
            len(self.class_names),
            self.patch_px * self.pixel_size_um,
            self.patch_px,
            mean,
            std,
            self.output,
            self.kind == "segmenter",
            self.margin_px * self.pixel_size_um,
            self.output_covers,
        )


M = TypeVar("M", bound=Meaning)


def read_card(kind: type[M], path: Path, name: str, known: Mapping[str, Any] | None = None) -> M:
    """The card in `path`, if there is one, on top of what is `known` of the model `name`."""
    try:
        stated = tomllib.loads(read_text(path)) if path.is_file() else {}
        return kind.model_validate(_merged(known or {}, stated))
    except (ValueError, RecursionError) as error:
        cause = explain_invalid(error) if isinstance(error, ValidationError) else error
        raise unusable(name, cause, f"Correct {path.name}; {_DOCS} shows a card.") from None


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, Mapping) and isinstance(over, Mapping)):
        return over
    return {**under, **{key: _merged(under.get(key), it) for key, it in over.items()}}


def open_onnx(path: Path, name: str) -> PatchModel:
    """The model in an ONNX file, whose card lies beside it with the ending .toml."""
    beside = path.with_suffix(".toml")
    if not beside.is_file():
        raise unusable(name, "it has no card", f"Write {beside.name} beside it, as {_DOCS} shows.")
    card = read_card(OnnxCard, beside, name)
    try:
        return card.model_of(name, card.class_names, card.network(Weights.of(path, "onnx")))
    except ValueError as error:
        raise unusable(name, error, f"Correct {beside.name}.") from None
