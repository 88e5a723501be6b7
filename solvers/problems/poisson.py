"""The generated test problem."""

import math
import operator
import re
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ipusim.backends.host_loops import compiled
from ipusim.errors import InputError
from ipusim.host_limits import available_memory

DIAGONAL = 6.0
NEIGHBOUR = -1.0
MAX_CELLS = 2**40
_BYTES_TO_BUILD_AN_ENTRY = 32  # the diagonals, and two compressed copies


@dataclass(frozen=True)
class Poisson:
    """The seven-point stencil on an nx by ny by nz grid: 6 on the diagonal and -1 beside it, x running fastest.

    It stands wherever a matrix does. Each tile's part is generated where it will live.

    >>> ipu.solvers.Poisson(3, 1, 1).tocsr().toarray().tolist()
    [[6.0, -1.0, 0.0], [-1.0, 6.0, -1.0], [0.0, -1.0, 6.0]]
    """

    nx: int
    ny: int
    nz: int

    def __post_init__(self) -> None:
        sizes = (self.nx, self.ny, self.nz)
        if not all(isinstance(n, int | np.integer) and n >= 1 for n in sizes):
            raise InputError(f"A Poisson grid has three whole sizes of at least 1, not {sizes}.")
        if math.prod(map(int, sizes)) > MAX_CELLS:
            raise InputError(f"A Poisson grid has at most {MAX_CELLS:,} cells; {self} has more.")

    @staticmethod
    def parse(text: str) -> "Poisson":
        """The matrix for a text such as "32,32,32"."""
        sizes = re.fullmatch(r"\s*([0-9]{1,18})\s*[,x]\s*([0-9]{1,18})\s*[,x]\s*([0-9]{1,18})\s*", text)
        if not sizes:
            raise InputError(f"The Poisson grid must be three sizes NX,NY,NZ, such as 32,32,32, not '{text}'.")
        return Poisson(*map(int, sizes.groups()))

    def __str__(self) -> str:
        return f"{self.nx},{self.ny},{self.nz}"

    @property
    def cells(self) -> tuple[int, int, int]:
        """The shape of a vector as a C-ordered array."""
        return operator.index(self.nz), operator.index(self.ny), operator.index(self.nx)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return math.prod(self.cells), math.prod(self.cells)

    @property
    def nnz(self) -> int:
        """The number of entries."""
        return 7 * self.shape[0] - 2 * sum(self.shape[0] // n for n in self.cells)

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        field = np.asarray(x, np.float64).reshape(self.cells)
        return _stencil(field).ravel()

    def rows(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, the columns and the row pointers of these rows."""
        room = 7 * len(chosen)
        index = np.int32 if max(room, self.shape[0]) < 2**31 else np.int64
        values = np.full(room, NEIGHBOUR)
        columns = np.empty(room, index)
        starts = np.zeros(len(chosen) + 1, index)
        _stencil_rows(np.ascontiguousarray(chosen, np.int64), *self.cells, values, columns, starts)
        return values[: starts[-1]], columns[: starts[-1]], starts

    def tocsr(self) -> sparse.csr_array:
        """The whole matrix, built on the host."""
        rows = self.shape[0]
        if _BYTES_TO_BUILD_AN_ENTRY * self.nnz > available_memory():
            raise InputError(
                f"The Poisson matrix {self} must be built on the host for this, which needs about "
                f"{_BYTES_TO_BUILD_AN_ENTRY * self.nnz / 2**30:,.0f} GiB, and {available_memory() / 2**30:,.0f} GiB "
                "are available. Use a smaller grid, or a preset such as mpir with no partition, which builds none."
            )
        diagonals = {0: np.full(rows, DIAGONAL)}
        for size, stride in ((self.nx, 1), (self.ny, self.nx), (self.nz, self.nx * self.ny)):
            if size > 1:
                inside = np.arange(rows - stride) // stride % size < size - 1
                diagonals[stride] = diagonals[-stride] = NEIGHBOUR * inside
        return sparse.diags_array(list(diagonals.values()), offsets=list(diagonals), format="csr").sorted_indices()


def _stencil(field: np.ndarray) -> np.ndarray:
    """Each cell times the diagonal, less each of its neighbours in turn."""
    result = DIAGONAL * field
    for axis in range(3):
        source = np.moveaxis(field, axis, 0)
        target = np.moveaxis(result, axis, 0)
        target[1:] -= source[:-1]
        target[:-1] -= source[1:]
    return result


@compiled
def _stencil_rows(
    rows: np.ndarray, nz: int, ny: int, nx: int, values: np.ndarray, columns: np.ndarray, starts: np.ndarray
) -> None:
    """`values` come filled with the neighbours' value."""
    end = 0
    plane = nx * ny
    for k in range(len(rows)):
        row = rows[k]
        z = row // plane
        y = (row - z * plane) // nx
        x = row - z * plane - y * nx
        if z > 0:
            columns[end] = row - plane
            end += 1
        if y > 0:
            columns[end] = row - nx
            end += 1
        if x > 0:
            columns[end] = row - 1
            end += 1
        columns[end] = row
        values[end] = DIAGONAL
        end += 1
        if x < nx - 1:
            columns[end] = row + 1
            end += 1
        if y < ny - 1:
            columns[end] = row + nx
            end += 1
        if z < nz - 1:
            columns[end] = row + plane
            end += 1
        starts[k + 1] = end
