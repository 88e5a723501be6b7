"""What to try for a complex system or a least-squares problem when the user gives no solver."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ipusim.machine import Machine

from ..config import parse_solver, with_limits
from ..problems.least_squares import column_exponents, has_sparse_normal_matrix
from ..problems.scaling import equilibration
from ..problems.sources import with_values
from .automatic import TOLERANCE, Limits, Rung
from .forms import Form

_SYMMETRY = 1e-10
# An equilibrated diagonal entry below this is no pivot.
_WEAK = 1e-3
# Columns whose norms differ by less than 2 to this power are left alone, which keeps the solution the shortest.
_EVEN_COLUMNS = 4
# The row-scaled residual may be this many times the relative tolerance.
_ROW_SCALED_SLACK = 100
# An iteration limit is this much work, counted in entries touched, within bounds.
_WORK = 1e9
_MIN_ITERATIONS, _MAX_ITERATIONS = 4000, 20_000
# In exact arithmetic, one would do.
_ITERATIONS_PER_UNKNOWN = 20
_RESTARTS = (200, 100, 50, 25, 10)
_ILU = {"type": "ILU", "pivots": "stable"}
_JACOBI = {"type": "Jacobi"}
_SCALING_WORDS = {"none": ", unscaled", "equilibrate": "", "match": ", rows permuted"}

# A method, its preconditioner, its working type and the scaling.
_Step = tuple[str, dict[str, Any] | None, str, str]


class Ladder(NamedTuple):
    description: str
    rungs: list[Rung]


def own_ladder(form: Form, tiles: int, machine: Machine, users_scaling: str | None, limits: Limits) -> Ladder | None:
    """What the matrix is, and the methods for it. None if those for a real square matrix suit its real form."""
    if form.fits:
        description, steps = _for_least_squares(form.matrix)
        description = f"{'complex, ' * form.is_complex}{form.A.shape[0]:,} x {form.A.shape[1]:,}, {description}"
    elif form.has_complex_entries and (found := _for_complex(form.A.tocsr())):
        description, steps = found
    else:
        return None
    rows_per_tile = form.matrix.shape[0] / tiles
    restarts = [length for length in _RESTARTS if length * (rows_per_tile + length) < machine.tile_bytes / 8]
    rungs = [
        _rung(form.matrix, (*step[:3], users_scaling or step[3]), restarts or [_RESTARTS[-1]], limits) for step in steps
    ]
    return Ladder(description, list({rung.method: rung for rung in rungs}.values()))


def _for_least_squares(A: sparse.csr_array) -> tuple[str, list[_Step]]:
    """CG in float32 is cheapest, but faces the square of A's condition number.

    Scaling and preconditioning change which solution is found where there are many, as with more columns than rows.
    So they come last there, and so does float32, whose rounding errors leave the row space of A.
    """
    is_wide = A.shape[0] < A.shape[1]
    is_uneven = np.ptp(column_exponents(A)) >= _EVEN_COLUMNS
    steps: list[_Step] = []
    if not is_wide:
        steps.append(("CG", _JACOBI, "float32", "equilibrate") if is_uneven else ("CG", None, "float32", "none"))
    if is_wide or not is_uneven:
        steps.append(("LSQR", None, "float64", "none"))
    steps.append(("LSQR", _JACOBI, "float64", "equilibrate"))
    if has_sparse_normal_matrix(A):
        steps.append(("LSQR", {"type": "ILU", "pivots": "shifted"}, "float64", "equilibrate"))
    return f"so this is least squares, with {'uneven' if is_uneven else 'even'} columns", steps


def _for_complex(A: sparse.csr_array) -> tuple[str, list[_Step]] | None:
    scaling = equilibration(with_values(A, np.abs(A.data)))
    parts = [scaling.apply(with_values(A, part)).data for part in (A.data.real, A.data.imag)]
    scaled = with_values(A, parts[0] + 1j * parts[1])
    if not A.data.imag.any() or abs(scaled - scaled.T.conj()).max() <= _SYMMETRY:
        return None
    is_symmetric = abs(scaled - scaled.T).max() <= _SYMMETRY
    is_weak = bool(np.abs(scaled.diagonal()).min() < _WEAK)
    first = "COCG" if is_symmetric else "PBiCGStab"
    preconditioner = None if is_weak else _ILU
    permuted: _Step = ("PBiCGStab", _ILU, "float32", "match")
    steps: list[_Step | None] = [
        permuted if is_weak and not is_symmetric else None,
        (first, preconditioner, "float32", "equilibrate"),
        (first, preconditioner, "float64", "equilibrate"),
        ("COCG", None, "float64", "equilibrate") if is_symmetric else None,
        ("GMRES", preconditioner, "float64", "equilibrate"),
        ("GMRES", _ILU, "float64", "match"),
        ("LSQR", None, "float64", "equilibrate"),
    ]
    description = f"complex {'symmetric' if is_symmetric else 'and nonsymmetric'}{' with a weak diagonal' * is_weak}"
    return description, [step for step in steps if step]


def _rung(A: sparse.csr_array, step: _Step, restarts: list[int], limits: Limits) -> Rung:
    method, preconditioner, real, scaling = step
    refined = real == "float32"
    limit = int(np.clip(_WORK / A.nnz, _MIN_ITERATIONS, _MAX_ITERATIONS))
    limit = min(limit, _ITERATIONS_PER_UNKNOWN * max(min(A.shape), 100))
    solvers: list[dict[str, Any]] = [{"type": method, "preconditioner": preconditioner}]
    if method == "GMRES":
        limit //= 4
        solvers = [solvers[0] | {"restart": length, "flexible": False} for length in restarts]
    layout: dict[str, Any] = {"partition": "fast-weighted", "scaling": scaling}
    # A user who gives an absolute tolerance has said in which units to judge the rows.
    if not limits.atol:
        layout["rowScaledTolerance"] = float(f"{_ROW_SCALED_SLACK * (limits.rtol or TOLERANCE):.12g}")
    complete = [with_limits(parse_solver(_with_own_limits(solver, refined, limit)), *limits) for solver in solvers]
    name = f"{real} {method.removeprefix('P')}" + (f" with {preconditioner['type']}" if preconditioner else "")
    variants = [{**layout, "solver": solver.document()} for solver in complete]
    return Rung(f"{name}{' in refinement' * refined}{_SCALING_WORDS[scaling]}", variants)


def _with_own_limits(solver: dict[str, Any], refined: bool, limit: int) -> dict[str, Any]:
    if not refined:
        return solver | {"workingType": "float64", "relTolerance": TOLERANCE, "maxIterations": limit}
    inner = solver | {"relResidual": 2e-5, "maxIterations": limit // (4 if solver["type"] == "PBiCGStab" else 2)}
    outer = {"relTolerance": TOLERANCE, "maxIterations": 8, "stagnationIterations": 2}
    return {"type": "IterativeRefinement", "extendedPrecisionType": "twofloat32", **outer, "innerSolver": inner}
