"""The projections of a singular system inside a program. They do on the tiles what `Singular` does on the host."""

from typing import Any

import numpy as np
from scipy import sparse

from ipusim.dsl import Tensor, tensor, twofloat32
from ipusim.dsl.library import refuse_caller
from ipusim.ir.types import promote

from ..operators.base import LinearMap
from ..operators.columns import Vector, cast, dot
from ..operators.matrix import Matrix
from ..problems.hints import CONSTANT, Hints
from ..problems.null_space import NullSpace, orthonormal

# Each null vector takes a vector on the tiles, and an inner product in every solve.
_MAX_VECTORS = 64


class Projections:
    """Only a null space that the user has declared is projected out. An `Operator` has it on both sides."""

    def __init__(self, A: LinearMap, hints: Hints) -> None:
        self._left: list[Tensor] = []
        self._right: list[Tensor] = []
        given = hints.null_space
        if not isinstance(given, np.ndarray) and given != CONSTANT:
            return
        if isinstance(A, Matrix):
            null_space = NullSpace.of(A.source_matrix, hints)
            assert null_space
            self._left = _on_tiles(A, null_space.left[A.distribution.order])
            is_same = null_space.left.shape == null_space.right.shape and not (null_space.left != null_space.right).nnz
            self._right = self._left if is_same else _on_tiles(A, null_space.right[A.distribution.order])
        else:
            vectors = given if isinstance(given, np.ndarray) else np.ones((A.rows, 1))
            self._left = self._right = _on_tiles(A, orthonormal(vectors))

    def compatible(self, b: Vector) -> Any:
        """In extended precision, since rounding would make it incompatible again."""
        return _without(self._left, b)

    def shortest(self, x: Vector) -> Any:
        return cast(_without(self._right, x), x.dtype)


def _on_tiles(A: LinearMap, basis: sparse.csr_array) -> list[Tensor]:
    if basis.shape[1] > _MAX_VECTORS:
        raise refuse_caller(f"a null space in a program has at most {_MAX_VECTORS} vectors, not {basis.shape[1]:,}.")
    return [tensor(vector, twofloat32, A.mapping, "null vector", persistent=True) for vector in basis.T.toarray()]


def _without(basis: list[Tensor], vector: Any) -> Any:
    for null_vector in basis:
        vector = cast(vector, promote(vector.dtype, twofloat32))
        direction = cast(null_vector, vector.dtype)
        vector = vector - dot(vector, direction) * direction
    return vector
