"""Sparse times dense, and dense times sparse."""

from abc import ABC, abstractmethod
from typing import Any

from ipusim.dsl import DType, Tensor, refuse, zeros
from ipusim.ops._arguments import as_tensor, converted
from ipusim.ops._moving import mapped
from ipusim.ops.linalg.planner import partials_type


class SparseMatrix(ABC):
    shape: tuple[int, ...]
    dtype: DType
    # This makes arrays and tensors leave `x @ matrix` to the matrix.
    __array_ufunc__ = None

    def __matmul__(self, dense: Any) -> Tensor:
        return matmul(self, dense)

    def __rmatmul__(self, dense: Any) -> Tensor:
        return matmul(dense, self)

    @abstractmethod
    def _times(self, x: Tensor, transposed: bool, partials: DType) -> Tensor:
        """This matrix, or its transpose, times a dense matrix of the same type."""


def matmul(a: Any, b: Any, *, transpose: bool = False, partials: DType | None = None) -> Tensor:
    """a @ b, where one is sparse and the other a dense matrix or vector. `transpose` transposes the sparse one.

    The dense operand is converted to the sparse one's type. Sums of float16 products are formed in float32. With
    `partials` of float16, those that wait in memory are kept in float16, which saves room and time.
    """
    on_left = isinstance(a, SparseMatrix)
    if on_left == isinstance(b, SparseMatrix):
        raise refuse(
            "sparse.matmul needs one StaticMatrix or DynamicMatrix and one dense operand, not "
            f"{type(a).__name__} and {type(b).__name__}."
        )
    matrix, dense = (a, b) if on_left else (b, a)
    x = converted(as_tensor(dense, beside=matrix), matrix.dtype)
    # x A is the transpose of A' x'.
    transposed = bool(transpose) == on_left
    if x.ndim not in (1, 2) or x.shape[0 if on_left else -1] != matrix.shape[not transposed]:
        shapes = matrix.shape[:: -1 if transpose else 1], x.shape
        raise refuse(f"sparse.matmul cannot multiply shape {shapes[not on_left]} by shape {shapes[on_left]}.")
    columns = x[:, None] if x.ndim == 1 else x if on_left else x.T
    sums = partials_type(x.dtype, partials)
    product = matrix._times(columns, transposed, sums) if x.size else zeros((matrix.shape[transposed], 0), x.dtype)
    return mapped(product[:, 0] if x.ndim == 1 else product if on_left else product.T)
