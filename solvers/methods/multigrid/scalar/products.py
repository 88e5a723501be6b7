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
    marks = np.zeros(width, np.int64)
    sums = np.zeros(width)
    # Pages that are never written cost nothing, so the first guess is generous.
    room = 3 * len(left[1]) + width + 1
    indices = np.empty(room, index_type(width))
    data = np.empty(room)
    done = 0
    while (
        done := _multiply(*left, right.indptr, right.indices, right.data, done, marks, sums, starts, indices, data)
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
    marks: np.ndarray,
    sums: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
) -> int:
    """Gustavson's method, for as many rows as there is sure to be room for. Gives the row that is next.

    `marks` has one more than the latest row with each column. A column is always written down, and kept if it is new,
    since a branch on that would often be mispredicted.
    """
    end = starts[first_row]
    for row in range(first_row, len(starts) - 1):
        if end + len(marks) >= len(data):
            return row
        first = end
        for entry in range(left_starts[row], left_starts[row + 1]):
            factor = left_values[entry]
            middle = left_columns[entry]
            for other in range(right_starts[middle], right_starts[middle + 1]):
                column = right_columns[other]
                sums[column] += factor * right_values[other]
                indices[end] = column
                end += int(marks[column] <= row)
                marks[column] = row + 1
        for place in range(first, end):
            data[place] = sums[indices[place]]
            sums[indices[place]] = 0.0
        starts[row + 1] = end
    return len(starts) - 1
