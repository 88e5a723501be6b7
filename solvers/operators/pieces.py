"""The work on the pieces of long rows, which lie on the tiles of their columns."""

from ipusim.dsl import DType, In, InOut, Out, Tensor, codelet, copy_blocks, worker_range
from ipusim.ir.sources import Ragged

from ..tiling.patterns import LongRows
from .structure import Structure


class Pieces:
    """A piece is a boundary row of its tile. The pieces come last there, after those that `boundary_rows` names."""

    def __init__(self, A: Structure, long_rows: LongRows) -> None:
        self._A = A
        self._long = long_rows
        self._rows = A.indices(Ragged(long_rows.rows, long_rows.counts), "long rows")
        self._starts = A.indices(long_rows.local_starts(), "long row starts")

    def add_products(self, y: Tensor, halo: Tensor, values: Tensor, real: DType, subtract: bool = False) -> None:
        """Add each long row's products to its element of y. `values` are those of the boundary."""
        products, arrived = self._scratch(real)
        _multiply_pieces(products, halo, values, *self._A.boundary_index, real)
        copy_blocks(products, arrived, self._long.pieces, range(arrived.size), 1, halo=False)
        _add_arrivals(y, arrived, self._starts, self._rows, real, subtract)

    def spread(self, boundary: Tensor, v: Tensor) -> None:
        """Write v[i] into all entries of the pieces of row i."""
        of_pieces, leaving = self._scratch(v.dtype)
        spread_rows(leaving, v, self._starts, self._rows)
        copy_blocks(leaving, of_pieces, range(leaving.size), self._long.pieces, 1, halo=False)
        _spread_pieces(boundary, of_pieces, self._A.boundary_index.starts)

    def _scratch(self, dtype: DType) -> tuple[Tensor, Tensor]:
        """Room for a number for each piece: on its own tile, and on that of its row."""
        A = self._A
        here = A.scratch(self._long.piece_counts, dtype, f"{A.name} pieces")
        return here, A.scratch(self._long.arrival_counts, dtype, f"{A.name} pieces by row")


@codelet(kind="workers")
def spread_rows(out: Out, v: In, starts: In, rows: In) -> None:
    for k in worker_range(len(v) if rows is None else len(rows)):
        value = v[k if rows is None else rows[k]]
        for entry in range(starts[k], starts[k + 1]):
            out[entry] = value


@codelet(kind="workers")
def _multiply_pieces(products: Out, halo: In, values: In, columns: In, starts: In, real: DType) -> None:
    for k in worker_range(len(products)):
        row = len(starts) - 1 - len(products) + k
        total = real(0)
        for entry in range(starts[row], starts[row + 1]):
            total += real(values[entry]) * real(halo[columns[entry]])
        products[k] = total


@codelet(kind="workers")
def _add_arrivals(y: InOut, arrived: In, starts: In, rows: In, real: DType, subtract: bool) -> None:
    for k in worker_range(len(rows)):
        total = real(0)
        for entry in range(starts[k], starts[k + 1]):
            total += arrived[entry]
        y[rows[k]] += -total if subtract else total


@codelet(kind="workers")
def _spread_pieces(out: InOut, v: In, starts: In) -> None:
    for k in worker_range(len(v)):
        row = len(starts) - 1 - len(v) + k
        for entry in range(starts[row], starts[row + 1]):
            out[entry] = v[k]
