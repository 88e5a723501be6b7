"""Block preconditioners with a Schur complement, for saddle points and coupled fields."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from scipy import sparse

from ipusim.dsl import In, Out, Tensor, codelet, function, worker_range
from ipusim.ir.layout import offsets_of

from ..config import Count, SolverConfig, option, register_solver
from ..operators.columns import Vector, each, joined, parts, scalar_type
from ..operators.entries import take
from ..operators.matrix import Matrix
from ..operators.storage import Updates
from ..problems.fields import block, second_group
from ..problems.hints import Hints
from ..problems.scaling import Scaling
from ..problems.sources import with_values
from ..tiling.distribution import Distribution
from ..tiling.tiled import TiledCsr
from .multigrid.algebra import ones_of, product, reciprocal, restricted, rows_scaled
from .solver import Correction, Solver, quotient

# The Schur complement is formed only if that takes at most this many multiplications for each entry of the matrix.
# An unknown that takes part in many constraints would make it dense, and then only its diagonal is kept.
_MAX_WORK_PER_ENTRY = 100
_AMG = {"type": "AMG"}
_JACOBI = {"type": "Jacobi"}


@register_solver("FieldSplit")
class FieldSplit(Correction):
    """A block factorisation of [[F, G], [B, C]], with the Schur complement S = C - B F^-1 G.

    `primarySolver` stands for F^-1. With exact solvers, GMRES needs one iteration with the full factorisation, two with
    a triangle, and three with the diagonal if C = 0 (Murphy, Golub and Wathen 2000). The diagonal one is diag(F, -S),
    which is definite for a symmetric saddle point, as MINRES needs.

    With D the diagonal of F, `schurSolver` is given L = C - B D^-1 G, and S^-1 is approximated in one of these ways:

    - lumped: L^-1. For Stokes flow Jacobi's method is enough, since L's diagonal is like the pressure's mass matrix. If
      F is itself a mass matrix, as for Darcy flow, L is a Laplacian and needs multigrid.
    - commutator: -L^-1 (B D^-1 F D^-1 G) L^-1, for C = 0 and an F with convection or a time step (Elman, Howle, Shadid,
      Shuttleworth and Tuminaro 2006).
    - block: C^-1, where the fields are only loosely coupled. The solver is then given C.

    A row stays on its tile, so splitting a vector needs no exchange.
    """

    class Config(SolverConfig):
        primary_solver: SolverConfig | None = option(None, "For the first group of rows. Default: AMG.")
        schur_solver: SolverConfig | None = option(None, "For the second. Default: Jacobi if lumped, or else AMG.")
        schur: Literal["lumped", "commutator", "block"] = option("lumped", "What stands for the Schur complement.")
        factorization: Literal["upper", "lower", "full", "diagonal"] = option("upper", "The block factors to apply.")
        schur_field: Count | None = option(None, "The second group. Default: the constraints, or else the last field.")

    needs_entries = True
    handles_columns = True
    computes = False

    def setup(self) -> None:
        config = self.config
        context = self.context
        context.did_on_host("field split")
        self.dtype = scalar_type(self.working_type)
        hints = context.hints_for(self.A)
        is_second = self._second_group(hints)
        self.rows = np.flatnonzero(~is_second), np.flatnonzero(is_second)
        self._is_sparse: bool | None = None
        self.matrices = self._placed(dict(self._blocks()))
        F, L = self.matrices["F"], self.matrices["L"]
        self.places = [self._places(matrix, rows) for matrix, rows in zip((F, L), self.rows, strict=True)]
        self.inverse_diagonal = quotient(1, F.diagonal(self.dtype)) if config.schur == "commutator" else None
        with context.knowing(hints.of_rows(self.rows[0])):
            self.primary = self.nest(config.primary_solver or _AMG, "primarySolver", F)
        with context.knowing(hints.of_rows(self.rows[1])):
            default = _JACOBI if config.schur == "lumped" else _AMG
            self.secondary = self.nest(config.schur_solver or default, "schurSolver", L)

    def correct(self, z: Vector, r: Vector) -> None:
        form = self.config.factorization
        G, B = self.matrices["G"], self.matrices["B"]
        f, g = (each(self._part, r, group) for group in (0, 1))
        solve_primary = _traced_once(self.primary) if form == "full" else self.primary.apply
        if form != "upper":
            u = solve_primary(f)
        if form in ("lower", "full"):
            g = g - B.multiply(u, self.dtype)
        p = self._solve_schur(g)
        if form in ("upper", "full"):
            u = solve_primary(f - G.multiply(p, self.dtype))
        if form == "diagonal" and self.config.schur != "block":
            p = -p
        each(_join, z, u, self.places[0], p, self.places[1])

    def updates(self) -> Updates:
        for name, values in self._blocks():
            matrix = self.matrices[name]
            matrix.scaling = self._scaling(name)
            yield from matrix.replace_host(matrix.host.stored().with_values(values))
        yield from super().updates()

    def _solve_schur(self, g: Vector) -> Any:
        if self.inverse_diagonal is None:
            return self.secondary.apply(g)
        F, G, B = (self.matrices[name] for name in "FGB")
        solve = _traced_once(self.secondary)
        gradient = self.inverse_diagonal * G.multiply(solve(g), self.dtype)
        return -solve(B.multiply(self.inverse_diagonal * (F @ gradient), self.dtype))

    def _part(self, r: Tensor, group: int) -> Tensor:
        part = self.matrices["FL"[group]].vector(r.dtype, f"field {group}")
        take(part, r, self.places[group])
        return part

    def _second_group(self, hints: Hints) -> np.ndarray:
        field = self.config.schur_field
        if field is not None and (hints.fields is None or field not in hints.fields):
            raise self.refusal(f"has the schurField {field}, but no row has that field. Give them with --fields.")
        is_second = second_group(self.A.to_host(), hints.fields, field)
        if is_second is None:
            cause = "the diagonal does not show them" if hints.fields is None else "all its rows have one field"
            raise self.refusal(f"needs two groups of rows, but {cause}. Give them with --fields (fields= in Python).")
        return is_second

    def _blocks(self) -> Iterator[tuple[str, sparse.csr_array]]:
        A = self.A.to_host()
        F, G, B, C = (block(A, rows, columns) for rows in self.rows for columns in self.rows)
        yield from (("F", F), ("G", G), ("B", B))
        if self.config.schur == "block":
            yield "L", C
            return
        if self._is_sparse is None:
            self._is_sparse = np.diff(G.indptr).astype(np.int64)[B.indices].sum() <= _MAX_WORK_PER_ENTRY * A.nnz
        scaled = rows_scaled(G, reciprocal(F.diagonal()))
        if self._is_sparse:
            eliminated = product(B, scaled, self.context.changeable)
        else:
            eliminated = with_values(sparse.eye_array(B.shape[0], format="csr"), B.multiply(scaled.T).sum(axis=1))
        yield "L", restricted(C - eliminated, ones_of(C) + ones_of(eliminated))

    def _placed(self, blocks: dict[str, sparse.csr_array]) -> dict[str, Matrix]:
        whole = self.A.distribution
        first, second = (
            Distribution.for_matrix(blocks[name], whole.owners[rows], len(whole.counts))
            for name, rows in zip("FL", self.rows, strict=True)
        )
        sides = {"F": (first, None), "G": (first, second), "B": (second, first), "L": (second, None)}
        matrices = {}
        for name, values in blocks.items():
            tiled = TiledCsr(values, *sides[name])
            matrices[name] = Matrix.of(f"{self.A.name} {name}", tiled, self.context.changeable, self._scaling(name))
            if self.context.changeable:
                # `updates` may be traced before the first solve, and must know of all tensors by then.
                matrices[name].values(self.dtype)
        return matrices

    def _scaling(self, name: str) -> Scaling:
        """Multigrid needs to know what has become of the user's constant vector."""
        if name not in ("F", "L"):
            return Scaling()
        rows = self.rows["FL".index(name)]
        whole = self.A.scaling
        return Scaling(*(np.broadcast_to(side, self.A.rows)[rows] for side in (whole.rows, whole.columns)))

    def _places(self, matrix: Matrix, rows: np.ndarray) -> Tensor:
        """For each row of a group, its place among all the rows of its tile."""
        whole = self.A.distribution
        stored = rows[matrix.distribution.order]
        places = whole.positions[stored] - offsets_of(whole.counts)[whole.owners[stored]]
        return matrix.indices(matrix.patterns.per_row(places), "places")


def _traced_once(solver: Solver) -> Any:
    """`solver.apply`, for use in several places without a copy of its code in each."""
    traced = function(lambda *columns: parts(solver.apply(joined(columns))))
    return lambda r: joined([column.copy() for column in traced(*parts(r))])


@codelet(kind="workers")
def _join(whole: Out, first: In, first_places: In, second: In, second_places: In) -> None:
    for i in worker_range(len(first)):
        whole[first_places[i]] = first[i]
    for i in worker_range(len(second)):
        whole[second_places[i]] = second[i]
