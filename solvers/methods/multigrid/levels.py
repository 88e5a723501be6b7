"""The levels that a coarsening makes on the host, laid out on the tiles."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...operators.matrix import Matrix
from ...tiling.distribution import Distribution
from ...tiling.tiled import TiledCsr
from .algebra import dense_inverse, spectral_radius
from .gathering import Gathering

# A level is not worth having if it keeps more than this share of the rows above it.
LEAST_COARSENING = 0.9


class Step(NamedTuple):
    """The way from one level to the next."""

    P: sparse.csr_array
    R: sparse.csr_array
    coarse: sparse.csr_array
    roots: np.ndarray
    """For each coarse row, the fine row on whose tile it lives."""


class Coarsening(ABC):
    """A way to make levels. It makes its discrete choices once, so that new values give matrices of the same patterns.

    With `keep_zeros`, those patterns also hold the positions that are zero only for the present values.
    """

    def __init__(self, keep_zeros: bool) -> None:
        self.keep_zeros = keep_zeros

    @abstractmethod
    def start(self, A: Matrix) -> None:
        """Called before the first step, and again when A has new values."""

    @abstractmethod
    def step(self, level: int, A: sparse.csr_array, radius: float) -> Step | None:
        """None if this level has no useful coarser one. `radius` is an upper estimate for D^-1 A."""


def constant_of(A: Matrix) -> np.ndarray:
    """A multiple of the user's vector of ones, in the units of the scaled matrix."""
    return A.scaling.constant(A.rows)


class Levels:
    """Level l has the matrix A{l}, and R{l} and P{l} to and from the next; the last is a dense "coarse inverse".

    A level that cannot be coarsened is the last, and is only smoothed.
    """

    def __init__(self, A: Matrix, coarsening: Coarsening, coarse_rows: int, gathering: Gathering) -> None:
        self._fine = A
        self._coarsening = coarsening
        self._coarse_rows = coarse_rows
        self._tiled: dict[str, TiledCsr] = {}
        self.refresh()
        fine = A.distribution
        for level, roots in enumerate(self._roots):
            name = f"A{level + 1}" if f"A{level + 1}" in self._matrices else "coarse inverse"
            coarse = Distribution.for_matrix(self._matrices[name], gathering(fine.owners[roots]), len(fine.counts))
            self._tiled[name] = TiledCsr(self._matrices[name], coarse)
            self._tiled[f"R{level}"] = TiledCsr(self._matrices[f"R{level}"], coarse, fine)
            self._tiled[f"P{level}"] = TiledCsr(self._matrices[f"P{level}"], fine, coarse)
            fine = coarse

    def parts(self) -> Iterator[tuple[str, TiledCsr]]:
        for name, tiled in self._tiled.items():
            yield name, tiled.with_values(self._matrices[name])

    def refresh(self) -> None:
        """Compute all values from the matrix's present ones."""
        self._matrices: dict[str, sparse.csr_array] = {}
        self._roots: list[np.ndarray] = []
        self.radii: list[float] = []
        self._coarsening.start(self._fine)
        A = self._fine.to_host()
        for level in itertools.count():
            self.radii.append(spectral_radius(A))
            step = self._coarsening.step(level, A, self.radii[-1])
            if step is None:
                return
            A = step.coarse
            self._roots.append(step.roots)
            self._matrices |= {f"P{level}": step.P, f"R{level}": step.R}
            if A.shape[0] <= self._coarse_rows:
                self._matrices["coarse inverse"] = dense_inverse(A)
                return
            self._matrices[f"A{level + 1}"] = A
