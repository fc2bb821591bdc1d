"""How a network is trained."""

import math
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's: AdamW at 1e-5 for 90 epochs. It gives no batch size."""

    epochs: int = 90
    batch_size: int = 8
    """For each device."""
    learning_rate: float = 1e-5
    """For the parts that start from DETR and BERT."""
    head_learning_rate: float = 1e-5
    """For the rest."""
    weight_decay: float = 1e-4
    cosine: bool = False
    """Warm up, then lower the rates along a cosine. Otherwise they are constant."""
    precision: str = "auto"
    """"fp32", "bf16" or "fp16"; "auto" is mixed precision on CUDA and float32 elsewhere."""
    seed: int = 0

    def rate_factor(self, step: int, steps: int) -> float:
        """What the learning rates are multiplied by at a step, counted from 0."""
        if not self.cosine:
            return 1.0
        return min((step + 1) / (0.04 * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2


COMPACT_RECIPE = Recipe(
    epochs=30, batch_size=16, learning_rate=1e-3, head_learning_rate=1e-3, cosine=True
)


def state_path(output: Path) -> Path:
    """Where the run that is to write `output` keeps its state."""
    return output.with_name(output.name + ".resume")
