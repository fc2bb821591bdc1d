"""What the loaders of both formats share. This runs in a worker."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import EntryNotFoundError

from plugin_server.models.encoders.presets import PixelScaling, Resampling


class MismatchError(ValueError):
    """The weights in a checkpoint are not those of the network that it describes."""


@dataclass(frozen=True)
class Backbone:
    """A loaded network, and what its checkpoint or its preset says of its input."""

    model: Any
    encode: Callable[[torch.Tensor], torch.Tensor]
    """From normalised images, (patches, 3, side, side), to (patches, dimensions)."""
    side_px: int
    normalisation: PixelScaling
    resampling: Resampling


def checkpoint_file(source: str, *names: str, local_files_only: bool) -> Path:
    """The first of `names` that the folder or the Hugging Face repository `source` has."""
    for name in names:
        if Path(source).is_absolute():
            if (path := Path(source, name)).is_file():
                return path
            continue
        try:
            return Path(
                huggingface_hub.hf_hub_download(source, name, local_files_only=local_files_only)
            )
        except EntryNotFoundError:
            continue
    raise FileNotFoundError(f"it has no {' or '.join(names)}")


def check_weights(
    missing: Collection[str], unused: Collection[str], misshapen: Collection[str]
) -> None:
    """Refuse a near miss, which would run and give vectors that mean nothing."""
    faults = {
        "lacks {}": missing,
        "has {}, which the network would not use": unused,
        "has {} in another shape than the network's": misshapen,
    }
    for fault, names in faults.items():
        if names:
            more = f" and {len(names) - 1} more" * (len(names) > 1)
            raise MismatchError(f"its checkpoint {fault.format(min(names) + more)}")


def with_mean(tokens: torch.Tensor, first_patch: int) -> torch.Tensor:
    """The class token, and then the mean of the patch tokens. Registers lie between the two."""
    return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(dim=1)], dim=1)
