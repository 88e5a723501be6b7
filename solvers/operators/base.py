"""What every solver may ask of the A in A x = b."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np

from ipusim.dsl import DType, Mapping, Tensor, counts, empty, float32
from ipusim.dsl.library import has_mapping, refuse_caller
from ipusim.ir.types import DTypeLike, as_dtype, promote

from .columns import MAX_COLUMNS, Columns, Vector, cast, join_columns, joined, parts, split_columns

AnyVector = TypeVar("AnyVector", bound=Vector)


class LinearMap(ABC):
    """A square linear map on vectors of `rows` elements, which lie on the tiles as `mapping` says."""

    name: str
    rows: int
    mapping: Mapping
    rows_per_tile: np.ndarray

    # NumPy and tensors then leave `v @ A` to this class.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.rows, self.rows

    @property
    @abstractmethod
    def T(self) -> "LinearMap":
        """The transpose."""

    @abstractmethod
    def multiply(self, x: AnyVector, dtype: DType, out: AnyVector | None = None) -> AnyVector:
        """A x, with the arithmetic in `dtype`."""

    @abstractmethod
    def stored_diagonal(self, dtype: DType) -> Tensor:
        """The tensor that holds the diagonal for work in `dtype`. It may have another type. Never write to it."""

    def diagonal(self, dtype: DTypeLike = float32) -> Tensor:
        """A copy of the diagonal, as a vector."""
        return self.stored_diagonal(as_dtype(dtype)).astype(dtype)

    def vector(self, dtype: DType, name: str) -> Tensor:
        """An unwritten vector with an element for each row."""
        return empty((self.rows,), dtype, self.mapping, name)

    def vector_like(self, x: AnyVector, dtype: DType, name: str) -> AnyVector:
        """As many unwritten vectors as x has columns."""
        made: Any = joined([self.vector(dtype, name) for _ in parts(x)])
        return made

    def room_for(self, vectors: int, dtype: DType, name: str) -> Tensor:
        """Unwritten memory in which each tile can keep its part of this many vectors, one after another."""
        return empty((self.rows * vectors,), dtype, counts(self.rows_per_tile * vectors), name)

    def residual(self, x: AnyVector, b: AnyVector) -> AnyVector:
        """b - A x in the wider of their types, against the matrix in that type."""
        difference: AnyVector = b - self.multiply(x, promote(x.dtype, b.dtype))
        return difference

    def __matmul__(self, x: AnyVector) -> AnyVector:
        """The product with a vector, or with the columns of a tensor of shape (n, k), in the type of x."""
        if isinstance(x, Columns):
            return self.multiply(x, x.dtype)
        products = [self.multiply(batch, batch.dtype) for batch in self.batches_of(x)]
        result: Any = self.shaped_like(x, products)
        return result

    def __rmatmul__(self, x: Tensor) -> Tensor:
        if np.ndim(x) != 1:
            raise refuse_caller(f"only a vector can stand left of '{self.name}'. Write `A.T @ block` for its columns.")
        return self.T @ x

    def batches_of(self, given: Tensor) -> list[Vector]:
        """A user's vector, or the columns of a tensor of shape (n, k), a few at a time."""
        self.check_vector(given)
        real = given if given.dtype.is_float else given.astype(float32)
        columns = [real] if real.ndim == 1 else split_columns(real, lambda: self.vector(real.dtype, given.name))
        return [joined(columns[first : first + MAX_COLUMNS]) for first in range(0, len(columns), MAX_COLUMNS)]

    def shaped_like(self, given: Tensor, batches: list[Vector]) -> Tensor:
        """Results for the `batches_of` a tensor, in that tensor's shape."""
        columns = [column for batch in batches for column in parts(batch)]
        if given.ndim == 1:
            return columns[0]
        block = empty(given.shape, columns[0].dtype, counts(self.rows_per_tile), columns[0].name)
        join_columns([cast(column, block.dtype) for column in columns], block)
        return block

    def check_vector(self, given: object) -> None:
        """Refuse anything but a tensor of shape (n,) or (n, k) whose rows lie where this map's do."""
        if not isinstance(given, Tensor):
            raise refuse_caller(
                f"'{self.name}' works on tensors, not on {type(given).__name__}. For a Matrix, use A.distribute(array)."
            )
        if given.ndim not in (1, 2) or len(given) != self.rows or not given.size:
            raise refuse_caller(f"'{self.name}' has {self.rows:,} columns, but '{given.name}' has shape {given.shape}.")
        if not has_mapping(given, self.mapping if given.ndim == 1 else counts(self.rows_per_tile)):
            raise refuse_caller(
                f"'{given.name}' does not lie on the tiles as the rows of '{self.name}' do. Bring a vector there with "
                "A.distribute(...), or place both matrices alike with Matrix.from_host(..., like=A)."
            )
