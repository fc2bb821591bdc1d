"""The worker process: `python -m plugin_server.workers.child DEVICE`.

It takes pickled tasks on standard input, and answers with `messages` on standard output. It
leaves importing torch to the tasks that need it.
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
from plugin_server.workers.devices import choose_device, sticky_cuda_error
from plugin_server.workers.messages import (
    Cancel,
    DeviceLost,
    Emitted,
    Raised,
    Ready,
    Returned,
    WorkerMessage,
)
from plugin_server.workers.process import NO_DEVICE
from plugin_server.workers.task import Task, Worker


def _listen(source: BinaryIO, tasks: "queue.SimpleQueue[Task[Any]]", worker: Worker) -> None:
    try:
        while True:
            task = wire.read(source)
            if isinstance(task, Cancel):
                worker.cancelled.set()
            else:
                worker.cancelled.clear()
                tasks.put(task)
    except EOFError:
        pass
    except Exception:
        traceback.print_exc()
    os._exit(0)  # the parent has gone, however it went


def _outcome(task: Task[Any], worker: Worker) -> Returned | Raised:
    try:
        with library_errors():
            return Returned(task.run(worker))
    except SlideQueryError as error:
        return Raised(error)
    except Exception as error:
        return _unexpected(error, worker.device)


def _unexpected(error: Exception, device: str) -> Raised:
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    advice = "Try SLIDEQUERY_DEVICE=cpu" if device != "cpu" else "Please report this"
    failure = WorkerError(f"A model failed on {device} ({cause}). {advice}.")
    failure.add_note(traceback.format_exc())
    return Raised(failure)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what libraries print must not mix in
    # On Windows, some libraries hang as they load while a thread is waiting on descriptor 0.
    orders = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    lock = threading.Lock()

    def send(reply: WorkerMessage) -> None:
        message = wire.pack(reply)
        with lock:
            try:
                wire.write(replies, message)
            except OSError:
                os._exit(0)

    device, others = choose_device(sys.argv[1])
    worker = Worker(device, lambda item: send(Emitted(item)))
    if device == NO_DEVICE:
        import_module("plugin_server.slides.formats")  # a spare reader should be ready to read
    tasks: queue.SimpleQueue[Task[Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders, tasks, worker), daemon=True).start()
    send(Ready(device, others))
    while True:
        task = tasks.get()
        worker.watch_torch()
        reply = _outcome(task, worker)
        if cause := sticky_cuda_error():  # even a task that returned may have caught it
            send(DeviceLost(cause))
            os._exit(1)
        try:
            send(reply)
        except Exception as error:  # it cannot be pickled
            send(_unexpected(error, device))
        del task, reply


if __name__ == "__main__":
    main()
