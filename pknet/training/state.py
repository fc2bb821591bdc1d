"""All that a stopped run needs to go on, in one safetensors file."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from pknet.checkpoint import own_state, write_tensors
from pknet.errors import TrainingError
from pknet.networks.paper import PKNet

FORMAT = "slidequery-pknet-run/1"


class RunState:
    """`settings` are whatever must not change between a stop and the resumption."""

    def __init__(
        self,
        path: Path,
        settings: dict[str, Any],
        network: PKNet,
        optimizer: torch.optim.Optimizer,
        scaler: torch.GradScaler | None,
    ) -> None:
        self.path, self._settings = path, json.loads(json.dumps(settings))
        self._network, self._optimizer, self._scaler = network, optimizer, scaler

    def save(self, step: int) -> None:
        tensors = {f"network/{name}": value for name, value in own_state(self._network).items()}
        for number, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{name}": value for name, value in moments.items()}
        scaler = self._scaler.state_dict() if self._scaler else None
        run = json.dumps({"step": step, "settings": self._settings, "scaler": scaler})
        write_tensors(self.path, tensors, {"format": FORMAT, "run": run})

    def restore(self) -> int:
        """Load the state, and return the number of steps that were done."""
        run = self._record()
        former = run["settings"]
        if changed := [name for name, now in self._settings.items() if former.get(name) != now]:
            raise TrainingError(
                f"The run in {self.path} differs from this one in: {', '.join(changed)}. "
                "Resume with the same data and options, or choose another output."
            )
        parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, value in load_file(self.path).items():
            part, name = key.split("/")
            parts[part][name] = value.clone()  # free of the file, which the next save replaces
        self._network.load_state_dict(parts.pop("network"), strict=False)
        moments = {int(number): values for number, values in parts.items()}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})
        if self._scaler and run["scaler"]:
            self._scaler.load_state_dict(run["scaler"])
        return int(run["step"])

    def _record(self) -> dict[str, Any]:
        try:
            with safe_open(self.path, "pt") as file:
                metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError(f"its format is not {FORMAT}")
            return dict(json.loads(metadata["run"]))
        except (OSError, SafetensorError, ValueError) as error:
            raise TrainingError(
                f"Cannot resume from {self.path} ({error}). Start the run afresh."
            ) from error
