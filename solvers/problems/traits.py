"""The properties of a matrix that decide which methods suit it, and how its residuals should be weighed."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .blocks import RowBlocks
from .poisson import Poisson
from .scaling import equilibration
from .sources import HostMatrix

_SYMMETRY = 1e-10
_WEAK = 1e-3
# A sum of entries that is below this share of the sum of their sizes is zero but for their rounding.
_CANCELLED = 1e-14


@dataclass(frozen=True)
class Traits:
    symmetric: bool
    definite_diagonal: bool
    """Whether the diagonal has one sign and no zeros, as in a definite matrix."""
    laplacian_like: bool
    """Whether nearly all the weight beside the diagonal has the opposite sign, as in a diffusion problem."""
    weak_diagonal: bool
    """Whether some diagonal entry is zero, or tiny beside both its row and its column."""

    @property
    def definite(self) -> bool:
        """Whether it looks definite. That is not proved."""
        return self.symmetric and self.definite_diagonal

    def __str__(self) -> str:
        diagonal = "a weak" if self.weak_diagonal else "a one-signed" if self.definite_diagonal else "a mixed-sign"
        return f"{'symmetric' if self.symmetric else 'nonsymmetric'} with {diagonal} diagonal"


def inspect(A: HostMatrix) -> Traits:
    if isinstance(A, Poisson):
        return Traits(symmetric=True, definite_diagonal=True, laplacian_like=True, weak_diagonal=False)
    if isinstance(A, RowBlocks):
        return inspect(A.sample())
    scaled = equilibration(A).apply(A)
    diagonal = scaled.diagonal()
    signed = scaled.data * np.repeat(np.sign(diagonal), np.diff(A.indptr))
    same_sign = signed[signed > 0].sum() - np.abs(diagonal).sum()
    opposite_sign = -signed[signed < 0].sum()
    return Traits(
        symmetric=bool(abs(scaled - scaled.T).max() <= _SYMMETRY),
        definite_diagonal=bool((diagonal > 0).all() or (diagonal < 0).all()),
        laplacian_like=bool(same_sign < 0.05 * opposite_sign),
        weak_diagonal=bool(np.abs(diagonal).min() < _WEAK),
    )


@dataclass(frozen=True)
class Floating:
    """The parts of a system that are coupled to no other, and that fix no level, as in a pure Neumann problem.

    `parts` numbers each row's part. Where a part's columns each sum to zero, so do its elements of any A x: it is
    `conserving`. Where its rows do, a constant can be added to its x: it is `levelless`.
    """

    parts: np.ndarray
    conserving: np.ndarray
    levelless: np.ndarray

    @staticmethod
    def of(A: sparse.csr_array) -> "Floating":
        from scipy.sparse.csgraph import connected_components

        count, parts = connected_components(A, directed=False)

        def sums_to_zero(axis: int) -> np.ndarray:
            remains = np.abs(A.sum(axis=axis)) > _CANCELLED * abs(A).sum(axis=axis)
            # An empty row fixes no level either, but is a fault of another kind.
            return (np.bincount(parts, remains, count) == 0) & (np.bincount(parts) > 1)

        return Floating(parts, sums_to_zero(0), sums_to_zero(1))

    def means(self, vector: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The vector that has this one's mean on each of the `chosen` parts, and zeros elsewhere."""
        means = np.bincount(self.parts, vector) / np.bincount(self.parts)
        return np.where(chosen, means, 0)[self.parts]
