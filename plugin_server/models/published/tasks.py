"""The worker's task of giving patches their probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from plugin_server.core.geometry import Rgb
from plugin_server.errors import SlideQueryError
from plugin_server.models.published.model import Network, PatchModel, unusable
from plugin_server.models.published.runners import Output, load_runner
from plugin_server.workers.task import Worker

_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class ClassifyPatches:
    """Gives (patches, cells, cells, classes) probabilities for each group, with NaN for None."""

    model: PatchModel
    groups: Sequence[Sequence[Rgb | None]]

    def run(self, worker: Worker) -> list[Output]:
        network = self.model.network
        patches = [patch for group in self.groups for patch in group if patch is not None]
        try:
            runner = worker.model("patches", network, partial(load_runner, network, worker.device))
            found = iter(runner.run(patches, partial(_probabilities, network), worker))
        except (SlideQueryError, MemoryError):
            raise
        except Exception as error:  # each runtime has errors of its own for a file that is wrong
            reason = (str(error).strip().splitlines() or [type(error).__name__])[-1][:300]
            remedy = "Check the file, and what its card or config.json says of it."
            raise unusable(self.model.card.name, reason, remedy) from error
        blank = np.full((network.cells, network.cells, network.classes), np.nan, np.float32)
        return [
            np.stack([blank if it is None else next(found) for it in own]) for own in self.groups
        ]


def _probabilities(network: Network, output: Output) -> Output:
    """(cells, cells, classes), from all that the network gave for one patch."""
    planes = _planes(network, output)
    if not np.isfinite(planes).all():
        raise ValueError("its output is not finite")
    totals = planes.sum(axis=0) if network.outputs > 1 else np.ones(1)
    in_range = planes.min() >= 0 and planes.max() <= 1 + _SUM_TOLERANCE
    if network.output == "logits":
        # WSInfer takes the softmax of whatever it is given, so its models are taken as they are.
        is_softmax = network.outputs > 1 and in_range and np.abs(totals - 1).max() < 1e-6
        if is_softmax and network.weights.format == "onnx":
            raise ValueError('it gives probabilities, but its card has output = "logits"')
        planes = np.concatenate([planes, np.zeros_like(planes)]) if network.outputs == 1 else planes
        planes = np.exp(planes - planes.max(axis=0))
        planes /= planes.sum(axis=0)
    elif not in_range or np.abs(totals - 1).max() > _SUM_TOLERANCE:
        raise ValueError("its outputs are not probabilities that add up to 1, as its card says")
    elif network.outputs == 1:
        planes = np.concatenate([planes, 1 - planes])
    return _in_cells(network, planes) if network.segments else planes.transpose(1, 2, 0)


def _planes(network: Network, output: Output) -> Output:
    """As (outputs, side, side). A classifier's side is 1."""
    count, shape = network.outputs, output.shape
    if not network.segments and output.size == count:
        return output.reshape(count, 1, 1)
    if network.segments and output.ndim > 1:
        output = output[None] if output.ndim == 2 else output
        for planes in output, np.moveaxis(output, -1, 0):
            if planes.shape == (count, planes.shape[-1], planes.shape[-1]):
                return planes
    wanted = "square planes" if network.segments else "scores"
    raise ValueError(f"it gives {shape} for a patch, and not {count} {wanted}, one for each class")


def _in_cells(network: Network, planes: Output) -> Output:
    """The mean of each cell of the patch's centre."""
    side, covers = planes.shape[-1], network.output_covers
    centre_px = round(network.input_px * network.step_um / network.patch_um)
    if network.margin_um and not covers and side != network.input_px:
        raise ValueError(
            f"its output of {side} px may show the whole patch or its centre of {centre_px} px, "
            'so its card needs output_covers = "patch" or "centre"'
        )
    rim = 0 if covers == "centre" else side * network.margin_um / network.patch_um
    size, centre = (network.cells, network.cells), (rim, rim, side - rim, side - rim)
    method = Image.Resampling.BOX if side - 2 * rim >= network.cells else Image.Resampling.BILINEAR
    reduced = [Image.fromarray(plane).resize(size, method, centre) for plane in planes]
    return np.stack([np.asarray(plane) for plane in reduced], axis=2)
