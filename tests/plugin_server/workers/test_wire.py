import io

import numpy as np
import pytest

from plugin_server.workers import wire

BLOCK = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def written(*messages):
    pipe = io.BytesIO()
    for message in messages:
        wire.write(pipe, wire.pack(message))
    return pipe.getvalue()


@pytest.mark.parametrize("array", [BLOCK, BLOCK.T, BLOCK[:, ::2], BLOCK[:0], BLOCK > 5])
def test_arrays_of_any_layout_arrive_whole_and_in_order(array):
    pipe = io.BytesIO(written(("done", [array, BLOCK]), None))

    kind, (first, second) = wire.read(pipe)

    assert (kind, first.dtype) == ("done", array.dtype)
    assert np.array_equal(first, array) and np.array_equal(second, BLOCK)
    assert wire.read(pipe) is None


def test_half_an_array_is_never_taken_for_a_whole_one():
    with pytest.raises(EOFError):
        wire.read(io.BytesIO(written(BLOCK)[:-1]))
