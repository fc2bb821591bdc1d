"""A transformers model in the workers, as a `ChatModel`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pathrag.chat import OnText, Prompt, Reply
from plugin_server.core.jobs import Job, Progress
from plugin_server.errors import WorkerError
from plugin_server.models.language.presets import display_name, is_medical, local_preset
from plugin_server.workers.pool import WorkerPool
from plugin_server.workers.task import Worker


@dataclass(frozen=True)
class ChooseModel:
    """Gives the source of a medical model that the worker's device can run, if there is one."""

    def run(self, worker: Worker) -> str | None:
        from plugin_server.models.language.loading import default_source

        return worker.model("default model", worker.device, lambda: default_source(worker.device))


@dataclass(frozen=True)
class Generate:
    """Emits `Progress` while the model loads, then the text of the first reply."""

    source: str
    role: str
    prompts: Sequence[Prompt]

    def run(self, worker: Worker) -> list[Reply]:
        from plugin_server.models.language.loading import load

        preset = local_preset(self.source)
        model = worker.model(
            self.role, self.source, lambda: load(preset, worker.device, worker.emit)
        )
        sent = 0

        def generate(batch: Sequence[Prompt]) -> list[Reply]:
            written = ""

            def on_text(piece: str) -> None:
                nonlocal written, sent
                written += piece
                # A batch that ran out of memory starts again, and must not repeat itself.
                if batch[0] is self.prompts[0] and len(written) > sent:
                    worker.emit(written[sent:])
                    sent = len(written)

            return model.generate(batch, on_text)

        return worker.in_batches(self.role, generate, self.prompts)


class LocalChat:
    """`role` names its place in a worker, where it stays loaded until another model takes it."""

    def __init__(self, source: str, role: str, pool: WorkerPool, job: Job) -> None:
        self._source = source
        self._role = role
        self._pool = pool
        self._job = job

    @property
    def name(self) -> str:
        return display_name(self._source)

    @property
    def medical(self) -> bool:
        return is_medical(self.name)

    def identify(self) -> str:
        """The name. An endpoint may have to be asked for its own, but this one is known."""
        return self.name

    def replies(self, prompts: Sequence[Prompt], on_text: OnText) -> Iterator[Reply]:
        heard: list[str] = []

        def on_item(item: Progress | str) -> None:
            if isinstance(item, Progress):
                self._job.emit(item)
            else:
                heard.append(item)
                on_text(item)

        done = 0
        try:
            while done < len(prompts):
                batch = prompts[done : done + self._pool.batch_size]
                task = Generate(self._source, self._role, batch)
                replies = self._pool.run(task, self._job, on_item)
                done += len(batch)
                heard.clear()
                yield from replies
        except WorkerError as error:
            for index in range(done, len(prompts)):
                yield Reply("".join(heard) if index == done else "", str(error))
