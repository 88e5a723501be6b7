"""From the entries that a text file lists to the matrix that they mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from ._arrays import require_finite_matrix
from ._checks import at_line

_PIECE_ENTRIES = 1 << 16
_MAX_INDEX = 2**53
_MIRRORS: dict[str, np.ufunc] = {"symmetric": np.positive, "hermitian": np.conjugate, "skew-symmetric": np.negative}

LineOf = Callable[[int], int]


@dataclass(frozen=True)
class Triplets:
    """Entries with indices from 0, in arrays that `assemble` consumes.

    For messages, `line_of` gives an entry's line in the file, and `first_index` is where the file starts to count.
    """

    name: str
    shape: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    line_of: LineOf
    first_index: int = 1

    def assemble(self, symmetry: str) -> sparse.csr_array:
        """Sum repeated positions. Unless `symmetry` is "general", each entry also stands for its mirror image."""
        if symmetry == "skew-symmetric":
            self._require_zero_diagonal()
        if symmetry != "general":
            self._require_one_of_each_pair()
            self._append_mirror_images(_MIRRORS[symmetry])
        matrix = sparse.coo_array((self.values, (self.rows, self.columns)), shape=self.shape).tocsr()
        return require_finite_matrix(matrix, self.name, self.first_index)

    def _append_mirror_images(self, mirror: np.ufunc) -> None:
        # Growing in place and filling in pieces touches half the fresh memory, which is where the time would go.
        stored = end = self.values.size
        total = stored + np.count_nonzero(self.rows != self.columns)
        for array in (self.rows, self.columns, self.values):
            array.resize(total, refcheck=False)
        for first in range(0, stored, _PIECE_ENTRIES):
            piece = slice(first, min(first + _PIECE_ENTRIES, stored))
            originals = first + np.flatnonzero(self.rows[piece] != self.columns[piece])
            start, end = end, end + originals.size
            self.rows[start:end] = self.columns[originals]
            self.columns[start:end] = self.rows[originals]
            self.values[start:end] = mirror(self.values[originals])

    def _require_one_of_each_pair(self) -> None:
        above = np.flatnonzero(self.rows < self.columns)
        if above.size == 0:
            return
        below = np.flatnonzero(self.rows > self.columns)
        if below.size == 0:
            return
        positions = np.ravel_multi_index((self.rows[below], self.columns[below]), self.shape)
        reflections = np.ravel_multi_index((self.columns[above], self.rows[above]), self.shape)
        _, in_below, in_above = np.intersect1d(positions, reflections, return_indices=True)
        if in_below.size:
            first, second = sorted((int(below[in_below[0]]), int(above[in_above[0]])))
            row, column = self.rows[second] + self.first_index, self.columns[second] + self.first_index
            raise InputError(
                f"{at_line(self.name, self.line_of(second))}: entry ({row}, {column}) mirrors ({column}, {row}) on "
                f"line {self.line_of(first)}. Symmetric storage is declared, but the file holds both "
                "triangles. Declare it general (unsymmetric), or keep one triangle."
            )

    def _require_zero_diagonal(self) -> None:
        wrong = (self.rows == self.columns) & (self.values != 0)
        if wrong.any():
            raise InputError(
                f"{at_line(self.name, self.line_of(int(wrong.argmax())))}: a skew-symmetric matrix has a zero "
                "diagonal, but this diagonal entry is not zero. Remove it, or store the matrix as general."
            )


def require_indices(indices: np.ndarray, size: int, axis: str, name: str, line_of: LineOf) -> None:
    """Refuse indices outside 1 to `size`."""
    if indices.size == 0 or (indices.min() >= 1 and indices.max() <= size):
        return
    entry = int(((indices < 1) | (indices > size)).argmax())
    advice = "Indices start at 1: add 1 to zero-based indices." if indices[entry] < 1 else "Check the declared size."
    raise InputError(f"{at_line(name, line_of(entry))}: {axis} index {indices[entry]} is outside 1 to {size}. {advice}")


def are_indices(numbers: np.ndarray) -> np.ndarray:
    """Which of these floating-point numbers are whole and not negative."""
    real = numbers.real
    return (real >= 0) & (real < _MAX_INDEX) & (numbers == np.floor(real))


def whole_indices(numbers: np.ndarray, lowest: int, axis: str, name: str, line_of: LineOf) -> np.ndarray:
    """Indices that were read as floating-point numbers, as integers."""
    valid = are_indices(numbers) & (numbers.real >= lowest)
    if not valid.all():
        entry = int(valid.argmin())
        raise InputError(
            f"{at_line(name, line_of(entry))}: the {axis} index is {numbers[entry]:.15g}, but it must be a whole "
            f"number from {lowest} to 2^53."
        )
    return numbers.real.astype(np.int64)


def line_finder(line_numbers: list[Sequence[int]]) -> LineOf:
    """The function from an entry to its line, given the lines of the entries of each block."""

    def line_of(entry: int) -> int:
        for lines in line_numbers:
            if entry < len(lines):
                break
            entry -= len(lines)
        return lines[entry]

    return line_of
