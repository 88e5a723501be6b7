"""The null spaces of a singular matrix, and the projections that make its systems well posed."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ipusim.errors import InputError

from .hints import CONSTANT, Hints
from .residuals import safe_norm
from .sources import HostMatrix
from .traits import Floating

# A user's vector is a null vector if the terms of its product cancel to this share. A file may hold only six digits.
_NEARLY_CANCELLED = 1e-5
# The same for one that is only a guess.
_CANCELLED = 1e-13
# A vector adds nothing to those before it if less than this share of it lies outside their span.
_DEPENDENT = 1e-10
# What a projection leaves of a vector is its own rounding error if it is below this share.
_ROUNDING = 1e-15


@dataclass(frozen=True, eq=False)
class NullSpace:
    """Orthonormal columns N with A N = 0, on the `right`, and with A^T N = 0, on the `left`. There may be none.

    A x = b has a solution only if b is orthogonal to the left ones, and the shortest is orthogonal to the right ones.
    """

    right: sparse.csr_array
    left: sparse.csr_array
    is_declared: bool
    """Whether the user has named it, and so has asked for the solution of the projected system."""

    @staticmethod
    def of(A: HostMatrix, hints: Hints) -> "NullSpace | None":
        given = hints.null_space
        if given is None:
            return None
        if isinstance(given, np.ndarray):
            return _declared(A.tocsr(), given)
        if given == CONSTANT:
            return _declared(A.tocsr(), np.ones((A.shape[0], 1)))
        # A generated matrix has none, and one in blocks would have to be gathered.
        return _detected(A, hints) if isinstance(A, sparse.csr_array) else None

    def compatible(self, b: np.ndarray) -> np.ndarray:
        """The nearest right-hand side for which there is a solution."""
        projected = _without(self.left, _without(self.left, b))
        return projected if safe_norm(projected) > _ROUNDING * safe_norm(b) else np.zeros_like(b)

    def shortest(self, x: np.ndarray) -> np.ndarray:
        """The shortest vector that has the same product with A."""
        return _without(self.right, x)


def _without(basis: sparse.csr_array, vector: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(vector - basis @ (basis.T @ vector))


def _declared(A: sparse.csr_array, vectors: np.ndarray) -> NullSpace:
    """A vector is projected out only on the sides on which it is null. On another, that would change the system."""
    on_right, on_left = _remains(A, vectors), _remains(A.T, vectors)
    least = np.minimum(on_right, on_left)
    if (least > _NEARLY_CANCELLED).any():
        number = least.argmax()
        which = f"Vector {number} (counting from 0) of the null space" if len(least) > 1 else "The given null vector"
        raise InputError(
            f"{which} is not in the null space of A or of its transpose: the terms of its product cancel only to "
            f"{least[number]:.0e} of their size. If boundary conditions fix the solution, give no null space. Vectors "
            "that A only nearly annihilates belong in --near-null-space (near_null_space= in Python)."
        )
    right, left = (orthonormal(vectors[:, remains <= _NEARLY_CANCELLED]) for remains in (on_right, on_left))
    return NullSpace(right, left, is_declared=True)


def _detected(A: sparse.csr_array, hints: Hints) -> NullSpace | None:
    """Constants on the parts that float; or else on the rows with no diagonal, as for the pressure in a closed box."""
    floating = Floating.of(A)
    if floating.levelless.any() or floating.conserving.any():
        right, left = (_constants(floating.parts, chosen) for chosen in (floating.levelless, floating.conserving))
        return NullSpace(right, left, is_declared=False)
    guesses = (A.diagonal() == 0).astype(np.float64)[:, None]
    if hints.near_null_space is not None:
        guesses = np.hstack([guesses, hints.near_null_space])
    guesses = guesses[:, guesses.any(axis=0)]
    right, left = (orthonormal(guesses[:, _remains(side, guesses) <= _CANCELLED]) for side in (A, A.T))
    return NullSpace(right, left, is_declared=False) if right.nnz or left.nnz else None


def _remains(A: sparse.sparray, vectors: np.ndarray) -> np.ndarray:
    """For each vector, the largest share of a row's terms that is left in their sum.

    Elements count as at least the vector's mean size, since a rotation passes through zero with an absolute error.
    """
    vectors = vectors / np.abs(vectors).max(axis=0)
    sizes = np.abs(vectors)
    terms = abs(A) @ np.maximum(sizes, sizes.mean(axis=0))
    return np.asarray((np.abs(A @ vectors) / np.where(terms > 0, terms, 1)).max(axis=0))


def _constants(parts: np.ndarray, chosen: np.ndarray) -> sparse.csr_array:
    rows = np.flatnonzero(chosen[parts])
    values = 1 / np.sqrt(np.bincount(parts)[parts[rows]])
    numbers = np.cumsum(chosen) - 1
    return sparse.csr_array((values, (rows, numbers[parts[rows]])), shape=(len(parts), np.count_nonzero(chosen)))


def orthonormal(vectors: np.ndarray) -> sparse.csr_array:
    """Gram-Schmidt, twice over. NumPy's sums have one order on any host, which those of BLAS have not."""
    basis: list[np.ndarray] = []
    for vector in vectors.T:
        remainder = vector / safe_norm(vector)
        for earlier in 2 * basis:
            remainder = remainder - (earlier * remainder).sum() * earlier
        if safe_norm(remainder) > _DEPENDENT:
            basis.append(remainder / safe_norm(remainder))
    return sparse.csr_array(np.reshape(basis, (len(basis), len(vectors))).T)
