"""WSInfer's format: `config.json`, with the weights as safetensors or as TorchScript."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open

from plugin_server.core.validation import explain_invalid
from plugin_server.models.published import resnet
from plugin_server.models.published.card_file import ClassNames, Meaning, Positive, Side, read_card
from plugin_server.models.published.model import (
    Levels,
    Network,
    PatchModel,
    Weights,
    scaled,
    unusable,
)

CONFIG, SAFETENSORS, TORCHSCRIPT = "config.json", "model.safetensors", "torchscript_model.pt"
CARD = "card.toml"
Files = Callable[[str], Path | None]
"""Gives a model's file of that name, or None if it has none."""


class _Arguments(BaseModel):
    """Any argument that is not listed would change the pixels, so it is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Size(_Arguments):
    size: Side | tuple[Side] | tuple[Side, Side]


class _Spread(_Arguments):
    mean: Levels
    std: tuple[Positive, Positive, Positive]


class _Resize(BaseModel):
    name: Literal["Resize"]
    arguments: _Size


class _ToTensor(BaseModel):
    name: Literal["ToTensor"]


class _Normalize(BaseModel):
    name: Literal["Normalize"]
    arguments: _Spread


class _Config(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    spec_version: Literal["1.0"]
    architecture: str
    num_classes: int
    class_names: ClassNames
    patch_size_pixels: Side
    spacing_um_px: Positive
    transform: list[Annotated[_Resize | _ToTensor | _Normalize, Field(discriminator="name")]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.num_classes != len(self.class_names):
            raise ValueError("num_classes is not the number of class_names")
        steps = [step.name for step in self.transform]
        if sorted(set(steps)) != sorted(steps) or [it for it in steps if it != "Resize"] not in (
            ["ToTensor"],
            ["ToTensor", "Normalize"],
        ):
            raise ValueError("transform must have ToTensor, then any Normalize, and no step twice")
        if len(self._sides()) > 1:
            raise ValueError("Resize must give a square")
        return self

    def network(self, weights: Weights) -> Network:
        stated = (step.arguments for step in self.transform if isinstance(step, _Normalize))
        spread = next(stated, _Spread(mean=(0, 0, 0), std=(1, 1, 1)))
        return Network(
            weights,
            self.num_classes,
            self.patch_size_pixels * self.spacing_um_px,
            min(self._sides(), default=self.patch_size_pixels),
            scaled(spread.mean, 255),
            scaled(spread.std, 255),
            reads_full_resolution=True,
        )

    def _sides(self) -> set[int]:
        sizes = [step.arguments.size for step in self.transform if isinstance(step, _Resize)]
        return {side for size in sizes for side in ([size] if isinstance(size, int) else size)}


def open_wsinfer(
    files: Files, name: str, known: Mapping[str, Any], allow_torchscript: bool
) -> PatchModel:
    """The model that `files` gives. `known` is its shipped card, if it has one."""
    if not (path := files(CONFIG)):
        raise unusable(name, f"it has no {CONFIG}", "Give a model in WSInfer's format.")
    try:
        config = _Config.model_validate_json(path.read_bytes())
    except ValidationError as error:
        cause = f"its {CONFIG} is not in WSInfer's format ({explain_invalid(error)})"
        raise unusable(name, cause, "Correct it, or export the model to ONNX.") from None
    meaning = read_card(Meaning, path.with_name(CARD), name, known)
    network = config.network(_weights(files, name, config.architecture, allow_torchscript))
    try:
        return meaning.model_of(name, config.class_names, network)
    except ValueError as error:
        raise unusable(name, error, f"Correct {CONFIG}, or {CARD} beside it.") from None


def _weights(files: Files, name: str, architecture: str, allow_torchscript: bool) -> Weights:
    """Tensors where the network can be built from them, since TorchScript is a program."""
    wanted = resnet.tensor_names(architecture)
    if not wanted:
        why = f'slidequery cannot build its architecture, "{architecture:.60}"'
    elif not (path := files(SAFETENSORS)):
        why = f"it has no {SAFETENSORS}"
    elif strays := wanted ^ _names_in(path, name):
        why = f"its {SAFETENSORS} does not fit {architecture} (see the tensor {min(strays):.60})"
    else:
        return Weights.of(path, "resnet", architecture)
    if not allow_torchscript:
        raise unusable(
            name,
            f"{why}, and its {TORCHSCRIPT} would be run as a program",
            "If you trust its source, set SLIDEQUERY_ALLOW_TORCHSCRIPT=1.",
            setting="allow_torchscript",
        )
    if not (path := files(TORCHSCRIPT)):
        raise unusable(name, f"{why}, and it has no {TORCHSCRIPT}", "Export it to ONNX.")
    return Weights.of(path, "torchscript")


def _names_in(path: Path, name: str) -> set[str]:
    try:
        with safe_open(path, "numpy") as file:
            return {key for key in file.keys() if not key.endswith("num_batches_tracked")}  # noqa: SIM118
    except SafetensorError:
        remedy = "Download it again; a clone of its repository needs Git LFS."
        raise unusable(name, f"its {SAFETENSORS} is damaged", remedy) from None
