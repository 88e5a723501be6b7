"""The product of two sparse matrices. Unlike SciPy's, it keeps zeros, so that new values find the same pattern."""

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled

from ....problems.blocks import index_type, unchecked_csr


def multiplied(left: tuple[np.ndarray, np.ndarray, np.ndarray], right: sparse.csr_array) -> sparse.csr_array:
    """`left` is row pointers, columns and values. The columns of the result are in no order."""
    rows = len(left[0]) - 1
    width = right.shape[1]
    starts = np.zeros(rows + 1, np.int64)
    places = np.zeros(width, np.int64)
    # Pages that are never written cost nothing, so the first guess is generous.
    room = 3 * len(left[1]) + width
    indices = np.empty(room, index_type(width))
    data = np.empty(room)
    done = 0
    while (
        done := _multiply(*left, right.indptr, right.indices, right.data, done, places, starts, indices, data)
    ) < rows:
        indices = np.concatenate([indices, np.empty_like(indices)])
        data = np.concatenate([data, np.empty_like(data)])
    entries = starts[-1]
    indices = indices[:entries].astype(index_type(max(entries, width)), copy=False)
    return unchecked_csr(data[:entries], indices, starts, (rows, width))


@compiled
def _multiply(
    left_starts: np.ndarray,
    left_columns: np.ndarray,
    left_values: np.ndarray,
    right_starts: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    first_row: int,
    places: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> int:
    """Gustavson's method, for as many rows as there is sure to be room for. Gives the row that is next.

    `places` has one more than each column's latest place in the result. So it tells whether the row has it yet.
    """
    end = starts[first_row]
    for row in range(first_row, len(starts) - 1):
        if end + len(places) > len(data):
            return row
        first = end
        for entry in range(left_starts[row], left_starts[row + 1]):
            factor = left_values[entry]
            middle = left_columns[entry]
            for other in range(right_starts[middle], right_starts[middle + 1]):
                column = right_columns[other]
                place = places[column]
                if place > first:
                    data[place - 1] += factor * right_values[other]
                else:
                    indices[end] = column
                    data[end] = factor * right_values[other]
                    end += 1
                    places[column] = end
        starts[row + 1] = end
    return len(starts) - 1
