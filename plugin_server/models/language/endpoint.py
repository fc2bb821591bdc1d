"""A model behind an OpenAI-compatible endpoint, as a `ChatModel`."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence

from pathrag.chat import OnText, Prompt, Reply
from plugin_server.core.jobs import Job
from plugin_server.core.settings import ModelSettings
from plugin_server.models.language.address import Address
from plugin_server.models.language.presets import display_name, is_medical

_POLL_S = 0.05


class EndpointChat:
    """Requests run on an event loop of their own, where cancelling closes their connections."""

    def __init__(
        self, address: Address, key: str | None, settings: ModelSettings, job: Job
    ) -> None:
        self._address = address
        self._key = key
        self._settings = settings
        self._job = job
        self._model = address.model

    @property
    def name(self) -> str:
        return display_name(self._model) or f"the model at {self._address.host}"

    @property
    def medical(self) -> bool:
        return is_medical(self._model)

    def identify(self) -> str:
        """The name, having asked the endpoint for it if the URL gives none."""
        if not self._model:
            list(self.replies([], lambda _: None))
        return self.name

    def replies(self, prompts: Sequence[Prompt], on_text: OnText) -> Iterator[Reply]:
        from plugin_server.models.language.completions import Completions

        outputs: list[queue.SimpleQueue[str | Reply]] = [queue.SimpleQueue() for _ in prompts]
        ended: queue.SimpleQueue[str | Reply] = queue.SimpleQueue()

        async def ask_all() -> None:
            completions = Completions(self._address, self._key, self._settings)
            try:
                async with completions:
                    self._model = self._model or await completions.only_model()
                    async with asyncio.TaskGroup() as group:
                        for prompt, output in zip(prompts, outputs, strict=True):
                            group.create_task(completions.ask(self._model, prompt, output.put))
            except Exception as error:
                for output in outputs:
                    output.put(Reply(failure=completions.explain(error)))
            finally:
                ended.put("")

        loop = asyncio.new_event_loop()
        task = loop.create_task(ask_all())
        threading.Thread(target=_run, args=(loop, task), daemon=True).start()
        try:
            for output in outputs:
                while not isinstance(item := self._next(output), Reply):
                    on_text(item)
                yield item
            self._next(ended)
        finally:
            with contextlib.suppress(RuntimeError):  # the loop has finished and closed
                loop.call_soon_threadsafe(task.cancel)

    def _next(self, output: "queue.SimpleQueue[str | Reply]") -> str | Reply:
        while True:
            self._job.check()
            with contextlib.suppress(queue.Empty):
                return output.get(timeout=_POLL_S)


def _run(loop: asyncio.AbstractEventLoop, task: "asyncio.Task[None]") -> None:
    with contextlib.closing(loop):
        with contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)
        loop.run_until_complete(loop.shutdown_asyncgens())
