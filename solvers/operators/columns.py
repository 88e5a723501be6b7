"""Several vectors that are solved for together, and the few functions that treat them like one.

Each column is a tensor of its own. The compiler fuses their elementwise work, joins their reductions into one tree and
their halos into one exchange, and the sparse kernels read each entry of a matrix once for all. So a column's values are
exactly those that it would have alone.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ipusim import dsl
from ipusim.dsl import DType, In, Out, Tensor, codelet, float16, float32, worker_range
from ipusim.dsl.bundles import Bundle

# More columns at once would gain little, and each adds to the code on every tile.
MAX_COLUMNS = 8
# A report names the line of the method that asked for the work, not the line here that passes it on.
CHARGE_CALLERS = True


class Columns(Bundle):
    """A vector, or a number, for each of several right-hand sides."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one column."""
        return tuple(self.parts[0].shape)

    def __truediv__(self, other: Any) -> "Columns":
        # A column that is done is carried along, and its numbers may all be zero.
        return self._apply("divide", self, choose(other == 0, 1, other) if isinstance(other, Columns) else other)


Vector: TypeAlias = Tensor | Columns


def parts(value: Vector) -> tuple[Tensor, ...]:
    return value.parts if isinstance(value, Columns) else (value,)


def joined(tensors: list[Tensor] | tuple[Tensor, ...]) -> Vector:
    """The opposite of `parts`."""
    return tensors[0] if len(tensors) == 1 else Columns(tensors)


def each(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function once for each column. An argument that is not `Columns` is the same in all calls."""
    widths = [len(argument.parts) for argument in arguments if isinstance(argument, Columns)]
    if not widths:
        return function(*arguments)
    by_column = [argument.parts if isinstance(argument, Columns) else [argument] * widths[0] for argument in arguments]
    return Columns(map(function, *by_column))


def cast(vector: Any, dtype: DType) -> Any:
    return vector if vector.dtype == dtype else vector.astype(dtype)


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where`, whose type annotations know nothing of columns."""
    return np.where(condition, if_true, if_false)


def scalar_type(dtype: DType) -> DType:
    """The type of inner products and coefficients. Float16 has too little range for them."""
    return float32 if dtype == float16 else dtype


def dot(u: Vector, v: Vector) -> Any:
    wide = scalar_type(u.dtype)
    return each(dsl.dot, cast(u, wide), cast(v, scalar_type(v.dtype)))


def norm(v: Vector, order: float = 2) -> Any:
    return each(dsl.norm, cast(v, scalar_type(v.dtype)), order)


def split_columns(block: Tensor, make: Callable[[], Tensor]) -> list[Tensor]:
    """The columns of a tensor of shape (n, k), in vectors from `make` that have its rows' tiles."""
    columns = [make() for _ in range(block.shape[1])]
    _split(columns, block)
    return columns


def join_columns(columns: list[Tensor], block: Tensor) -> None:
    _join(block, columns)


@codelet(kind="workers")
def _split(columns: Out, block: In) -> None:
    for i in worker_range(len(block)):
        for number, column in enumerate(columns):
            column[i] = block[i, number]


@codelet(kind="workers")
def _join(block: Out, columns: In) -> None:
    for i in worker_range(len(block)):
        for number, column in enumerate(columns):
            block[i, number] = column[i]
