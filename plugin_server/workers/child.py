"""The worker process: `python -m plugin_server.workers.child DEVICE`.

It takes pickled tasks on standard input, where None cancels the running one, and answers with
(kind, value) pairs on standard output.
"""

import os
import queue
import signal
import sys
import threading
import traceback
from importlib import import_module
from typing import Any, BinaryIO

from plugin_server.errors import SlideQueryError, WorkerError, library_errors
from plugin_server.workers import wire
from plugin_server.workers.process import NO_DEVICE
from plugin_server.workers.task import Task, Worker


def choose_device(device: str) -> tuple[str, list[str]]:
    """Return the device for this process, and those that deserve a process of their own."""
    if device != "auto":
        return device, []
    import torch

    if torch.cuda.is_available():
        return "cuda:0", [f"cuda:{number}" for number in range(1, torch.cuda.device_count())]
    return ("mps" if torch.backends.mps.is_available() else "cpu"), []


def _listen(source: BinaryIO, tasks: "queue.SimpleQueue[Task[Any]]", worker: Worker) -> None:
    try:
        while True:
            task = wire.read(source)
            if task is None:
                worker.cancelled.set()
            else:
                worker.cancelled.clear()
                tasks.put(task)
    except EOFError:
        pass
    except Exception:
        traceback.print_exc()
    os._exit(0)  # the parent has gone, however it went


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what libraries print must not mix in
    lock = threading.Lock()

    def send(kind: str, value: object) -> None:
        message = wire.pack((kind, value))
        with lock:
            try:
                wire.write(replies, message)
            except OSError:
                os._exit(0)

    device, others = choose_device(sys.argv[1])
    worker = Worker(device, lambda item: send("item", item))
    if device != NO_DEVICE:
        import torch

        torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: worker.check())
    else:
        import_module("plugin_server.slides.formats")  # a spare reader should be ready to read
    tasks: queue.SimpleQueue[Task[Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, tasks, worker), daemon=True).start()
    send("ready", (device, others))
    while True:
        task = tasks.get()
        try:
            with library_errors():
                send("done", task.run(worker))
        except SlideQueryError as error:
            send("failed", error)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            advice = "Try SLIDEQUERY_DEVICE=cpu" if device != "cpu" else "Please report this"
            failure = WorkerError(f"A model failed on {device} ({cause}). {advice}.")
            failure.add_note(traceback.format_exc())
            send("failed", failure)
        del task


if __name__ == "__main__":
    main()
