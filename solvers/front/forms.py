"""The kinds of problem that a user may pose, each as a real one: complex or not, and square or least squares."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from ipusim.errors import InputError
from ipusim.machine import Machine

from ..config import RunConfig, SolverConfig, nested_solvers
from ..files import as_any_matrix
from ..problems.hints import CONSTANT, Hints
from ..problems.poisson import Poisson
from ..problems.real_form import from_pairs, real_form, to_pairs
from ..problems.sources import HostMatrix, on_pattern, with_values
from ..tiling.partition import checked_owners
from ..tiling.tiled import Partition, check_room, place
from . import automatic
from .result import SolveResult, Verdict
from .vectors import Case, cases_for, dense

_Outcome = TypeVar("_Outcome", SolveResult, Verdict)


@dataclass(frozen=True)
class Form:
    """The user's matrix A, and the way to and from the real `matrix` that the tiles work on."""

    A: HostMatrix
    fits: bool
    """Whether the least-squares solution is wanted."""
    is_complex: bool
    """Whether x is complex, because A is or because b is."""

    @staticmethod
    def of(A: HostMatrix, config: RunConfig) -> "Form":
        rows, columns = A.shape
        fits = rows != columns or config.least_squares
        if fits and config.benchmark == "spmv":
            raise InputError(
                f"The spmv benchmark takes a square system, but this is least squares, {rows} x {columns}."
            )
        return Form(A.tocsr() if fits else A, fits, is_complex=_has_complex_entries(A))

    @cached_property
    def matrix(self) -> Any:
        return real_form(self.A.tocsr()) if self.is_complex else self.A

    @property
    def has_complex_entries(self) -> bool:
        return _has_complex_entries(self.A)

    def with_values(self, new: Any) -> "Form":
        """The same problem with new values, on the positions that A stores."""
        given = as_any_matrix(new)
        if isinstance(self.A, Poisson):
            raise InputError("A generated Poisson matrix is fixed. Prepare `Poisson(...).tocsr()` to change values.")
        old = self.A.tocsr()
        if given.shape != old.shape:
            shapes = ["{:,} rows and {:,} columns".format(*each.shape) for each in (given, old)]
            raise InputError(f"The new matrix has {shapes[0]}, but the prepared one has {shapes[1]}.")
        if not self.has_complex_entries:
            if np.iscomplexobj(given):
                raise InputError(
                    "The new values are complex, but the prepared ones are real. Prepare a complex matrix."
                )
            return dataclasses.replace(self, A=on_pattern(given, old))
        real, imaginary = (
            on_pattern(with_values(given, part), old).data for part in (given.data.real, given.data.imag)
        )
        return dataclasses.replace(self, A=with_values(old, real + 1j * imaginary))

    def adjoint(self) -> Any:
        return self.A.tocsr().T.conj()

    def default_tiles(self, machine: Machine) -> int:
        rows, columns = self.A.shape
        return automatic.default_tiles(self.matrix if rows >= columns else self.matrix.T, machine)

    def pose(self, config: RunConfig, b: Any, x0: Any) -> tuple["Form", list[Case]]:
        """The form that these vectors need, which is this one unless they differ in being complex, and their cases."""
        rows, columns = self.A.shape
        if self.fits and 1 in (rows, columns) and b is None and config.b is None and config.x is None:
            raise InputError(f"The matrix is {rows} x {columns}. Is it a vector? If not, give a right-hand side too.")
        cases = cases_for(self.A, config, b, x0)
        vectors: list[Any] = [vector for case in cases for vector in (case.b, case.x0)]
        is_complex = self.has_complex_entries or any(map(np.iscomplexobj, vectors))
        form = self if is_complex == self.is_complex else dataclasses.replace(self, is_complex=is_complex)
        if not (is_complex or self.fits):
            return form, cases
        whole = [(dense(self.A, case.b), np.full(columns, case.x0)) for case in cases]
        if is_complex:
            _require_euclidean(config.solver)
        return form, [Case(*map(to_pairs, pair)) if is_complex else Case(*pair) for pair in whole]

    def hints(self, given: Hints) -> Hints:
        """What is known of A, as it holds for `matrix`."""
        if self.fits and any(value is not None for value in vars(given).values()):
            raise InputError(
                "Block sizes, fields and null spaces describe a square system. Give none for least squares."
            )
        if not self.is_complex:
            return given
        null_space = given.null_space
        if isinstance(null_space, str) and null_space == CONSTANT:
            null_space = np.ones((self.A.shape[0], 1))
        return Hints(
            block_size=given.block_size and 2 * given.block_size,
            near_null_space=_for_both_parts(given.near_null_space),
            null_space=_for_both_parts(null_space),
            fields=None if given.fields is None else np.repeat(given.fields, 2),
        )

    def partition(self, given: Partition | None, machine: Machine, tiles: int) -> Partition | None:
        """The two parts of an unknown share a tile, where a method may combine them."""
        if not self.is_complex:
            return given
        if isinstance(given, np.ndarray):
            return np.repeat(checked_owners(given, self.A.shape[0], tiles, "partition"), 2)
        if self.fits:
            return given
        check_room(self.matrix, machine, tiles)
        sizes = abs(self.A.tocsr()) if self.has_complex_entries else self.A
        return np.repeat(place(sizes, machine, tiles, given).distribution.owners, 2)

    def solution(self, x: np.ndarray) -> np.ndarray:
        return from_pairs(x) if self.is_complex else x

    def result(self, result: SolveResult) -> SolveResult:
        """In the user's terms."""
        if not self.is_complex:
            return result
        columns = [_as_complex(column) for column in result.columns]
        return dataclasses.replace(_as_complex(result), rows=self.A.shape[0], columns=columns)


def _has_complex_entries(A: HostMatrix) -> bool:
    return isinstance(A, sparse.csr_array) and np.iscomplexobj(A)


def _for_both_parts(vectors: Any) -> Any:
    return np.kron(vectors, np.eye(2)) if isinstance(vectors, np.ndarray) else vectors


def _as_complex(outcome: _Outcome) -> _Outcome:
    x = None if outcome.x is None else from_pairs(outcome.x)
    row = outcome.zero_pivot_row
    if row is None:
        return dataclasses.replace(outcome, x=x)
    message = outcome.message.replace(f"in row {row + 1} ", f"in row {row // 2 + 1} ")
    return dataclasses.replace(outcome, x=x, zero_pivot_row=row // 2, message=message)


def _require_euclidean(config: SolverConfig | None) -> None:
    """The other norms of the real form are not those of the complex residual."""
    if config is None:
        return
    if getattr(config, "norm", "L2") != "L2":
        raise InputError(f"A complex system's residual is measured in L2. Leave out 'norm' for {config.type}.")
    for nested in nested_solvers(config).values():
        _require_euclidean(nested)
