"""Host and remote tensors, which are kept as pieces."""

from unittest import mock

import numpy as np
from harness import examples
from hypothesis import given
from hypothesis import strategies as st

import ipusim as ipu
from ipusim.runtime import store
from ipusim.runtime.store import LocalStore, OffTileVariable, fill, shifted, split

SIZE = 40
ranges = st.lists(st.integers(0, SIZE), min_size=2, max_size=2).map(sorted)


@examples(100)
@given(st.lists(st.tuples(ranges, st.booleans(), ranges), max_size=12), st.integers(1, SIZE))
def test_any_writes_and_reads_are_those_of_an_array(operations, piece_elements):
    shelf, variable, expected = LocalStore(), OffTileVariable(), np.zeros(SIZE, np.int64)
    for number, ((start, stop), zeros, (first, end)) in enumerate(operations):
        # A stretch that was never written has no pieces, and may be copied too.
        expected[start:stop] = 0 if zeros else np.arange(start, stop) + 100 * (number + 1)
        with mock.patch.object(store, "PIECE_BYTES", 8 * piece_elements):
            pieces = [] if zeros else split(shelf, expected[start:stop].copy())
        variable.write(start, stop, shifted(pieces, start))
        read = fill(shelf, variable.read(first, end), np.full(end - first, -1), first)
        np.testing.assert_array_equal(read, expected[first:end])
    np.testing.assert_array_equal(fill(shelf, variable.read(0, SIZE), np.full(SIZE, -1)), expected)


def test_the_work_of_writing_chunks_grows_as_their_number():
    def pieces_touched(chunks):
        with ipu.Program(1) as program:
            far = ipu.remote_tensor(shape=3 * chunks + 1)
            x = ipu.tensor(np.zeros(4, np.float32))
            with ipu.repeat(chunks) as turn:
                x += 1
                ipu.copy(x, far, 3 * turn)
            ipu.output("far", far)
        with mock.patch.object(store, "clipped", side_effect=store.clipped) as clipped:
            values = ipu.run(program)["far"]
        np.testing.assert_array_equal(values, [*np.repeat(np.arange(1, chunks + 1), 3), chunks])
        return sum(len(call.args[0]) for call in clipped.call_args_list)

    assert pieces_touched(100) < 2.2 * pieces_touched(50)
