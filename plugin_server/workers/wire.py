"""Messages between our own processes. Arrays go down the pipe as they lie, without a copy."""

import pickle
from typing import IO, Any

import numpy as np

Packed = list[bytes | memoryview]


def pack(message: object) -> Packed:
    """The message's arrays must not change until it has been written."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, 5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    return [pickle.dumps((body, [len(view) for view in views]), 5), *views]


def write(pipe: IO[bytes], packed: Packed) -> None:
    pipe.writelines(packed)
    pipe.flush()


def read(pipe: Any) -> Any:
    """Raises `EOFError` when the other end has gone, between messages or within one's arrays."""
    body, sizes = pickle.load(pipe)
    buffers = [np.empty(size, np.uint8) for size in sizes]
    if any(pipe.readinto(buffer) != len(buffer) for buffer in buffers):
        raise EOFError
    return pickle.loads(body, buffers=buffers)
