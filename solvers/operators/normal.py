"""The normal equations A^T A x = A^T b of a least-squares problem, whose matrix is never formed."""

from collections.abc import Sequence

from ipusim.dsl import DType, Tensor

from .base import AnyVector, LinearMap
from .columns import Vector, cast
from .matrix import Matrix


class Chain:
    """A product with several matrices in turn."""

    def __init__(self, steps: Sequence[Matrix]) -> None:
        self.steps = steps

    def multiply(self, x: AnyVector, dtype: DType, out: AnyVector | None = None) -> AnyVector:
        for step in self.steps[:-1]:
            x = step.multiply(x, dtype)
        return self.steps[-1].multiply(x, dtype, out)

    def __matmul__(self, x: AnyVector) -> AnyVector:
        return self.multiply(x, x.dtype)


class NormalEquations(LinearMap):
    """A^T A, as a product with `factor` and one with `transposed`. Any solver for symmetric matrices can work on it."""

    def __init__(self, factor: Chain, transposed: Chain, diagonal: Tensor) -> None:
        last = transposed.steps[-1]
        self.name = "normal equations"
        self.rows = last.rows
        self.mapping = last.mapping
        self.rows_per_tile = last.rows_per_tile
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
