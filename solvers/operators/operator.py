"""A linear map that is given by a function, with no stored entries."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from ipusim.dsl import DType, Tensor, stage, tensor
from ipusim.dsl.library import has_mapping, refuse_caller
from ipusim.dsl.program import current
from ipusim.ir.types import DTypeLike, as_dtype

from .base import AnyVector, LinearMap
from .columns import Vector, cast, each, parts
from .tracing import watched_call

Product = Callable[[Tensor], Tensor]


class Operator(LinearMap):
    """A matrix-free linear map. `product(v)` is DSL code that gives A v, and does not change v.

    Its vectors have the shape and the mapping of `like`, so a stencil can work on a grid. The function is traced
    wherever a solver needs a product, and should work in the type of v: refinement asks for residuals in twofloat32.
    If it works in only one type, name that as `dtype`. Methods that need the `transpose` or the `diagonal` can be used
    if those are given, as a function and as a tensor or a number.
    """

    def __init__(
        self,
        product: Product,
        *,
        like: Tensor,
        transpose: Product | None = None,
        diagonal: Tensor | float | None = None,
        dtype: DTypeLike | None = None,
        name: str = "operator",
    ) -> None:
        if not callable(product):
            raise refuse_caller(f"an Operator takes a function from v to A v, not {type(product).__name__}.")
        if not isinstance(like, Tensor) or like.is_replicated or not like.size:
            raise refuse_caller(
                "`like` is a tensor that is spread over the tiles, such as a solution or a first guess."
            )
        self.name = name
        self.rows = like.size
        self.mapping = like.mapping
        self.rows_per_tile = np.bincount(like.owners().ravel(), minlength=current().tiles)
        self._like = like
        self._product = product
        self._transpose = transpose
        self._diagonal = diagonal
        self._dtype = None if dtype is None else as_dtype(dtype)

    @property
    def T(self) -> "Operator":
        if self._transpose is None:
            raise refuse_caller(f"the Operator '{self.name}' has no transpose. Give it one with transpose=.")
        return Operator(
            self._transpose,
            like=self._like,
            transpose=self._product,
            diagonal=self._diagonal,
            dtype=self._dtype,
            name=f"{self.name}.T",
        )

    @property
    def has_diagonal(self) -> bool:
        """Whether it was given its diagonal."""
        return self._diagonal is not None

    def multiply(self, x: AnyVector, dtype: DType, out: AnyVector | None = None) -> AnyVector:
        with stage(self.name):
            # The function may give back its argument, or a tensor that it uses again, so the result is a copy.
            y = self.vector_like(x, dtype, f"{self.name} product") if out is None else out
            y[...] = each(self._times, cast(x, self._dtype or dtype))
        return y

    def stored_diagonal(self, dtype: DType) -> Tensor:
        if self._diagonal is None:
            raise refuse_caller(f"the Operator '{self.name}' has no diagonal. Give it one with diagonal=.")
        diagonal = self.vector(dtype, f"{self.name} diagonal")
        diagonal.reshape(self._like.shape)[...] = self._diagonal
        return diagonal

    def batches_of(self, given: Tensor) -> list[Vector]:
        if isinstance(given, np.ndarray) and given.shape == self._like.shape:
            given = tensor(given, self._like.dtype, self.mapping, "vector")
        if isinstance(given, Tensor) and given.shape == self._like.shape:
            placed = given if has_mapping(given, self.mapping) else given.remap(self.mapping)
            given = placed.reshape(-1)
        return super().batches_of(given)

    def shaped_like(self, given: Tensor, batches: list[Vector]) -> Tensor:
        if given.shape == self._like.shape:
            return parts(batches[0])[0].reshape(given.shape)
        return super().shaped_like(given, batches)

    def __getattr__(self, name: str) -> NoReturn:
        """A user's solver that reaches for what only a `Matrix` has gets a diagnosis."""
        if name in _OF_MATRICES:
            raise refuse_caller(f"'{self.name}' is an Operator, which has no entries and so no `{name}`. Use a Matrix.")
        raise AttributeError(f"an Operator has no attribute '{name}'")

    def _times(self, v: Tensor) -> Tensor:
        result, changes_v = watched_call(self._product, v.reshape(self._like.shape))
        if changes_v:
            raise refuse_caller(
                f"the function of the Operator '{self.name}' changes its argument, which the solver still needs. "
                "Change a .copy() of it instead."
            )
        if not isinstance(result, Tensor) or result.shape != self._like.shape:
            found = f"shape {result.shape}" if isinstance(result, Tensor) else type(result).__name__
            raise refuse_caller(
                f"the function of the Operator '{self.name}' must return a tensor of shape {self._like.shape}, "
                f"not {found}."
            )
        return result.reshape(-1)


_OF_MATRICES = frozenset({"patterns", "values", "entries", "to_host", "distribute", "collect", "local_index"})
