"""The properties of a matrix that decide which methods suit it, and how its residuals should be weighed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from .blocks import RowBlocks
from .fields import block, constraint_rows, second_group
from .hints import Hints
from .nodes import NEARLY_CANCELLED, find_nodes, sampled_rows
from .poisson import Poisson
from .scaling import equilibration, row_maxima
from .sources import HostMatrix, rows_of_entries, with_values

_SYMMETRY = 1e-10
_WEAK = 1e-3
_FEW = 0.05
# On a square, the first eigenvalue turns negative when the shift times the number of rows reaches about -5.
_FIRST_WAVE = 2
# If no row sums to more than this once the diagonal is scaled to 1, equilibration leaves no diagonal entry weak.
_DOMINATED = 32
# A sum of entries that is below this share of the sum of their sizes is zero but for their rounding.
_CANCELLED = 1e-14
# The same for entries that a file may have held with few digits.
_CANCELLED_IN_A_FILE = 1e-6
# Convection dominates if the skew part has this share of the weight in a quarter of the rows.
_CONVECTIVE = 0.1
# A row lies on a jump if a neighbour's diagonal is this many times its own. The rows of a mesh have several.
_JUMP = 1e3
_ROWS_ON_JUMPS = 0.002


@dataclass(frozen=True)
class Traits:
    """Symmetry and the diagonal are judged on all rows, and the rest on a sample of them."""

    symmetric: bool
    definite_diagonal: bool
    """Whether the diagonal has one sign and no zeros, as in a definite matrix."""
    same_sign_share: float
    """The weight of the entries beside the diagonal that have its sign, over the weight of the others."""
    weak_diagonal: bool
    """Whether some diagonal entry is zero, or tiny beside both its row and its column."""
    row_length: float = 7
    """The mean number of stored entries in a row."""
    differential: bool = False
    """Whether most rows nearly annihilate a constant, as those of a differential operator do."""
    shift: float = 0
    """The median row's sum over its diagonal, where that is more than rounding. A mass term makes it positive. In
    Helmholtz's equation it is negative, and the matrix is indefinite if the domain is large enough."""
    waves: bool = False
    """Whether the shift is negative enough for that."""
    convective: bool = False
    jumps: bool = False
    """Whether the coefficients jump by orders of magnitude between neighbours."""
    block_size: int = 1
    singular: bool = False
    """Whether a constant is in the null space of A or of its transpose: on all rows, or on the constraints."""
    primary: "Traits | None" = None
    """Those of the first group of rows, if there are two."""
    constraints: int = 0
    """The rows of the second group, if it is that of a saddle point."""
    stabilised: bool = False
    """Whether the second group has a diagonal."""

    @property
    def definite(self) -> bool:
        """Whether it looks definite. That is not proved."""
        return self.symmetric and self.definite_diagonal

    @property
    def laplacian_like(self) -> bool:
        """Whether nearly all the weight beside the diagonal has the opposite sign, as in a diffusion problem."""
        return self.same_sign_share < _FEW

    def __str__(self) -> str:
        diagonal = "a weak" if self.weak_diagonal else "a one-signed" if self.definite_diagonal else "a mixed-sign"
        seen = {
            f"a saddle point with {self.constraints:,} constraints": self.constraints,
            f"{self.block_size} unknowns a node": self.block_size > 1,
            "dominated by convection": self.convective,
            "shifted like a Helmholtz equation": self.waves,
            "like a Laplacian": self.laplacian_like and self.definite and not self.waves,
            "a differential operator": self.differential and self.symmetric and not self.laplacian_like,
            "jumps in the coefficients": self.jumps,
            "singular, with a constant null vector": self.singular,
        }
        details = "; ".join(words for words, holds in seen.items() if holds)
        summary = f"{'symmetric' if self.symmetric else 'nonsymmetric'} with {diagonal} diagonal"
        return f"{summary} ({details})" if details else summary


def inspect(A: HostMatrix, hints: Hints | None = None) -> Traits:
    """It takes a few products with A, and a copy of the first block of a saddle point."""
    if isinstance(A, Poisson):
        return Traits(symmetric=True, definite_diagonal=True, same_sign_share=0, weak_diagonal=False, differential=True)
    if isinstance(A, RowBlocks):
        return inspect(A.sample())
    with np.errstate(all="ignore"):
        return _Inspection(A, hints or Hints()).traits()


class _Inspection:
    def __init__(self, A: sparse.csr_array, hints: Hints) -> None:
        self._A = A
        self._hints = hints
        self._diagonal = A.diagonal()
        self._scale = _unit_scale(A, self._diagonal)
        self._sizes = with_values(A, np.abs(A.data))
        self._weights = self._scale * (self._sizes @ self._scale)
        """Each row's sum of sizes, once both sides are multiplied by the scale."""
        rows = sampled_rows(A.shape[0])
        # A row with only a diagonal entry is a boundary condition, and says nothing of the equation.
        self._rows = rows[self._weights[rows] > (1 + _CANCELLED) * (self._diagonal[rows] != 0)]
        self._sample = A[self._rows]
        self._row = rows_of_entries(self._sample)

    def traits(self) -> Traits:
        diagonal = self._diagonal
        skew = self._skew_shares()
        symmetric = bool(skew.max() <= _SYMMETRY)
        one_signed = bool((diagonal > 0).all() or (diagonal < 0).all())
        sums = self._sample.sum(axis=1)
        remains = np.abs(sums) / abs(self._sample).sum(axis=1)
        differential = one_signed and _share(remains <= NEARLY_CANCELLED) > 0.5
        same_sign_share = self._same_sign_share()
        on_a_mesh = differential or (one_signed and same_sign_share < _FEW)
        shifts = np.where(remains > _CANCELLED_IN_A_FILE, sums / diagonal[self._rows], 0)
        shift = float(np.median(shifts)) if one_signed and len(shifts) else 0
        return Traits(
            symmetric=symmetric,
            definite_diagonal=one_signed,
            same_sign_share=same_sign_share,
            weak_diagonal=self._has_weak_diagonal(symmetric),
            row_length=self._A.nnz / len(diagonal),
            differential=differential,
            shift=shift,
            waves=(differential or same_sign_share < _FEW) and -shift * len(diagonal) > _FIRST_WAVE and -shift < 1,
            convective=differential and _share(skew[self._rows] > _CONVECTIVE) > 0.25,
            jumps=on_a_mesh and self._has_jumps(),
            block_size=self._block_size(differential),
            singular=self._is_singular(symmetric),
            **self._groups(),
        )

    def _skew_shares(self) -> np.ndarray:
        """About the share of each row's weight that the skew part has, from products with one random vector."""
        probe = self._scale * np.random.default_rng(0).uniform(-2, 2, len(self._scale))
        difference = self._scale * np.abs(self._A @ probe - self._A.T @ probe)
        return np.where(difference == 0, 0, np.nan_to_num(difference / self._weights, nan=1))

    def _same_sign_share(self) -> float:
        own = self._rows[self._row]
        columns = self._sample.indices
        signed = self._sample.data * self._scale[own] * self._scale[columns] * np.sign(self._diagonal[own])
        beside = signed[own != columns]
        opposite = -beside[beside < 0].sum()
        return float(beside[beside > 0].sum() / opposite) if opposite else np.inf

    def _has_weak_diagonal(self, symmetric: bool) -> bool:
        if not self._diagonal.all():
            return True
        heaviest = self._weights.max()
        if symmetric or heaviest <= _DOMINATED:
            return not heaviest <= 1 / _WEAK
        return bool(np.abs(equilibration(self._A).apply(self._A).diagonal()).min() < _WEAK)

    def _has_jumps(self) -> bool:
        """A penalty on a boundary's diagonal is no jump: the neighbour must be as heavy beside its diagonal."""
        columns = self._sample.indices
        is_stiffer = np.abs(self._diagonal[columns]) > _JUMP * np.abs(self._diagonal[self._rows[self._row]])
        rows = np.unique(self._row[is_stiffer & (self._weights[columns] > 1.1)])
        return len(rows) > _ROWS_ON_JUMPS * len(self._rows)

    def _block_size(self, differential: bool) -> int:
        if self._hints.block_size:
            return self._hints.block_size
        nodes = find_nodes(self._A) if differential else None
        return nodes.size if nodes else 1

    def _is_singular(self, symmetric: bool) -> bool:
        has_none = self._diagonal == 0
        constant = has_none.astype(np.float64) if has_none.any() else np.ones(len(has_none))
        sides = [(self._A, self._sizes)] + [(self._A.T, self._sizes.T)] * (not symmetric)
        for A, sizes in sides:
            terms = sizes @ constant
            if has_none.any():
                # Some couplings to the constraints are nothing but rounding errors themselves.
                terms = terms + terms.mean()
            # Empty rows or columns are a fault of another kind.
            if terms.any() and (np.abs(A @ constant) <= _CANCELLED * terms).all():
                return True
        return False

    def _groups(self) -> dict[str, Any]:
        A = self._A
        constraints = constraint_rows(self._diagonal)
        fields = self._hints.fields
        is_second = constraints if fields is None else second_group(A, fields)
        if is_second is None:
            return {}
        first = np.flatnonzero(~is_second)
        # Each constraint must bind some of the other unknowns, and those must be solvable alone.
        binds = (self._sizes @ ~is_second)[is_second] > 0
        if not self._diagonal[first].all() or not (binds | (self._diagonal[is_second] != 0)).all():
            return {}
        is_saddle = constraints is not None and _share(constraints[is_second]) > 0.5
        hints = replace(self._hints.of_rows(first), fields=None)
        return {
            "primary": _Inspection(block(A, first, first), hints).traits(),
            "constraints": len(is_second) - len(first) if is_saddle else 0,
            "stabilised": bool(self._diagonal[is_second].any()),
        }


def _share(holds: np.ndarray) -> float:
    return float(holds.mean()) if len(holds) else 0.0


def _unit_scale(A: sparse.csr_array, diagonal: np.ndarray) -> np.ndarray:
    """Factors for both sides that make the diagonal 1. In a row that has none, they make the largest entry about 1."""
    lacks = diagonal == 0
    scale = np.where(lacks, 0, 1 / np.sqrt(np.abs(diagonal)))
    if lacks.any():
        rows = abs(A[lacks])
        largest = row_maxima(rows, rows.data * scale[rows.indices], 0)
        largest = np.where(largest > 0, largest, np.sqrt(row_maxima(rows, rows.data, 0)))
        scale[lacks] = 1 / np.where(largest > 0, largest, 1)
    return scale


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
