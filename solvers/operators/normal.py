"""The normal equations A^T A x = A^T b of a least-squares problem, whose matrix is never formed."""

from ipusim.dsl import DType, Tensor

from .base import AnyVector, LinearMap
from .columns import Vector, cast
from .matrix import Matrix


class NormalEquations(LinearMap):
    """A^T A, as a product with `factor` and one with `transposed`. Any solver for symmetric matrices can work on it."""

    def __init__(self, factor: Matrix, transposed: Matrix, diagonal: Tensor) -> None:
        self.name = "normal equations"
        self.rows = transposed.rows
        self.mapping = transposed.mapping
        self.rows_per_tile = transposed.rows_per_tile
        self.factor = factor
        self.transposed = transposed
        self.observations: Vector | None = None
        """The b whose A^T b is the outermost solver's right-hand side."""
        self._diagonal = diagonal

    @property
    def T(self) -> "NormalEquations":
        return self

    def multiply(self, x: AnyVector, dtype: DType, out: AnyVector | None = None) -> AnyVector:
        return self.transposed.multiply(self.factor.multiply(x, dtype), dtype, out)

    def stored_diagonal(self, dtype: DType) -> Tensor:
        return self._diagonal

    def misfit(self, x: Vector) -> Vector:
        """b - A x in the type of x, computed in that of b."""
        assert self.observations is not None
        difference = self.observations - self.factor.multiply(x, self.observations.dtype)
        narrow: Vector = cast(difference, x.dtype)
        return narrow
