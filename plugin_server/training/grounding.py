"""Training and scoring PKNet on a user's files. These run the network in the calling process."""

import os
import signal
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pknet.card import Card, read_card
from pknet.config import Config, KnowledgeUse
from pknet.data.absent import with_absent
from pknet.data.samples import Sample, usual_sides
from pknet.training.recipe import COMPACT_RECIPE, Recipe, state_path
from plugin_server.core.jobs import OnEvent, Progress
from plugin_server.core.settings import Settings
from plugin_server.errors import CancelledError, RequestError, writing
from plugin_server.training.datasets import Source, open_samples

if TYPE_CHECKING:
    from pknet.evaluation import Report
    from pknet.networks.paper import PKNet

Say = Callable[[str], None]


@dataclass(frozen=True)
class Plan:
    output: Path
    start: Card | None
    """Weights to go on from. None builds the `paper` size from the pretrained encoders."""
    recipe: dict[str, Any]
    """Changes to the size's own `Recipe`."""
    knowledge: KnowledgeUse | None = None
    text_encoder: str | None = None
    absent: float = 0.25
    resume: bool = False
    overwrite: bool = False


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def run_training(source: Source, plan: Plan, settings: Settings, say: Say, show: OnEvent) -> None:
    _check(plan)
    config = plan.start.config if plan.start else Config()
    recipe = replace(COMPACT_RECIPE if config.small_backbone else Recipe(), **plan.recipe)
    with open_samples(source, config, settings, recipe.seed, say) as given:
        samples = with_absent(given, plan.absent, recipe.seed)
        say(_census(given, samples))
        from pknet.training.examples import SampleExamples
        from pknet.training.loop import Step, train

        network = _network(plan, config, given, recipe.seed)
        recent: list[float] = []

        def on_step(step: Step) -> None:
            recent.append(sum(step.losses.values()))
            show(Progress("Training", step.done, step.total))
            if step.done * recipe.epochs % step.total == 0:
                say(f"Epoch {step.epoch} of {recipe.epochs}: loss {fmean(recent):.3f}")
                recent.clear()

        with _stop_signal() as stop, writing(plan.output):
            finished = train(
                network,
                SampleExamples(samples, network),
                recipe,
                plan.output,
                resume=plan.resume,
                cpu=settings.device == "cpu",
                on_step=on_step,
                should_stop=stop.is_set,
            )
    if not finished:
        raise CancelledError("Training was stopped and saved. Repeat the command with --resume.")
    say(f"Wrote {plan.output}. Use it with `slidequery find --weights`.")


def run_scoring(
    source: Source, card: Card, knowledge: bool, settings: Settings, say: Say, show: OnEvent
) -> "Report":
    config = replace(card.config, mpp=settings.tile_mpp(card.config))
    with open_samples(source, config, settings, 0, say) as samples:
        from pknet.evaluation import evaluate
        from pknet.model import load_model
        from plugin_server.workers.child import choose_device

        model = load_model(card, choose_device(settings.device.split(",")[0])[0])
        if not knowledge:
            samples = [replace(sample, knowledge=()) for sample in samples]
        total = len(samples)
        return evaluate(model, samples, on_sample=lambda n: show(Progress("Scoring", n, total)))


def starting_weights(compact: bool | None, init: Path | None) -> Card | None:
    card = read_card(init) if init or compact else None
    if card and compact is not None and compact != bool(card.config.small_backbone):
        raise RequestError(f"{init} is of the other size. Leave out --size.")
    return card


def _check(plan: Plan) -> None:
    """Find out now, not after hours of training, that the result cannot be written."""
    output, state = plan.output, state_path(plan.output)
    if output.suffix != ".safetensors" or output.is_dir():
        raise RequestError(f"Cannot write weights to {output}. Name a file such as my.safetensors.")
    if plan.start and plan.text_encoder:
        raise RequestError("Trained weights keep their text encoder. Leave out --text-encoder.")
    if plan.resume and not state.exists():
        done = "That run has finished; go on from it with --init" if output.exists() else ""
        raise RequestError(f"There is no {state} to resume. {done or 'Leave out --resume'}.")
    if not plan.resume and not plan.overwrite:
        if state.exists():
            raise RequestError(f"{state} holds a stopped run. Add --resume, or --overwrite.")
        if output.exists():
            raise RequestError(f"{output} exists. Choose another name, or add --overwrite.")
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()


def _network(plan: Plan, config: Config, samples: list[Sample], seed: int) -> "PKNet":
    from pknet.training.start import continued_network, new_network

    changes: dict[str, Any] = {"knowledge": plan.knowledge or config.knowledge}
    if not config.small_backbone:  # it learns the scale of its images, so slides must match them
        changes["fields_px"] = usual_sides(samples, config.mpp)
    if plan.start:
        return continued_network(plan.start, seed, **changes)
    if name := plan.text_encoder:
        changes["text_encoder"] = str(Path(name).resolve()) if Path(name).is_dir() else name
    return new_network(replace(config, **changes), seed)


def _census(given: list[Sample], samples: list[Sample]) -> str:
    counts = Counter(sample.expression for sample in given if sample.box)
    usual = ", ".join(f'"{text:.60}" ({count})' for text, count in counts.most_common(3))
    return (
        f"{counts.total()} samples with a box, {len(given) - counts.total()} with none, and "
        f"{len(samples) - len(given)} made to teach absence. Most often: {usual}."
    )


@contextmanager
def _stop_signal() -> Iterator[threading.Event]:
    """A first Ctrl-C or SIGTERM sets the event. A second Ctrl-C interrupts as usual."""
    stop = threading.Event()

    def handle(number: int, _frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    former = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
