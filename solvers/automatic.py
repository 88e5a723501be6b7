"""What to try when the user gives no solver: a ladder of methods, from the cheapest to the most robust."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.machine import Machine

from .outcome import HARMFUL_GUESS, SOLUTION_OUT_OF_RANGE
from .poisson import Poisson
from .result import Attempt, SolveResult
from .scaling import equilibration
from .system import UserMatrix

TOLERANCE = 1e-9

# What the first rung stores, and the share of a tile that it is to fill: the rest is room for the later rungs.
_BYTES_PER_ROW, _BYTES_PER_ENTRY, _FILL = 100, 24, 0.4
# Even a small matrix gets this many, which leaves room for the basis of a long GMRES cycle.
_MIN_TILES = 16
_SYMMETRY = 1e-10
_MIN_MULTIGRID_ROWS = 20_000
# An iteration limit is this much work, counted in entries touched, within bounds: seconds, for all but large matrices.
_WORK = 4e8
_MIN_ITERATIONS, _MAX_ITERATIONS = 2400, 20_000
# A superstep's fixed cost on the host, as a number of rows.
_ROWS_PER_SUPERSTEP = 2000
_RESTARTS = (400, 300, 200, 150, 100, 70, 50, 35, 25, 18, 12, 8, 5)
_ILU = {"type": "ILU", "pivots": "shifted"}
_STABLE_ILU = {"type": "ILU", "pivots": "stable"}
_AMG = {"type": "AMG"}
_SCALING_WORDS = {"none": ", unscaled", "equilibrate": "", "match": ", rows permuted"}


@dataclass(frozen=True)
class Rung:
    """`variants` are wrappers for one method, each needing less memory than the one before."""

    method: str
    variants: list[dict[str, Any]]


@dataclass(frozen=True)
class Traits:
    symmetric: bool
    definite_diagonal: bool
    """Whether the diagonal has one sign and no zeros, as in a definite matrix."""
    laplacian_like: bool
    """Whether nearly all the weight beside the diagonal has the opposite sign, as in a diffusion problem."""
    weak_diagonal: bool
    """Whether some diagonal entry is zero, or tiny beside both its row and its column."""

    def __str__(self) -> str:
        diagonal = "a weak" if self.weak_diagonal else "a one-signed" if self.definite_diagonal else "a mixed-sign"
        return f"{'symmetric' if self.symmetric else 'nonsymmetric'} with {diagonal} diagonal"


def default_tiles(A: UserMatrix, machine: Machine) -> int:
    """As few as leave room, since ILU weakens with every tile; whole IPUs once one is not enough."""
    tiles = int((A.shape[0] * _BYTES_PER_ROW + A.nnz * _BYTES_PER_ENTRY) / (_FILL * machine.tile_bytes)) + 1
    if tiles > machine.tiles_per_ipu:
        tiles = min(machine.ipus_for(tiles), machine.ipus or tiles) * machine.tiles_per_ipu
    return min(max(tiles, min(_MIN_TILES, A.shape[0] // _MIN_TILES)), A.shape[0])


def inspect(A: UserMatrix) -> Traits:
    if isinstance(A, Poisson):
        return Traits(symmetric=True, definite_diagonal=True, laplacian_like=True, weak_diagonal=False)
    scaled = equilibration(A).apply(A)
    diagonal = scaled.diagonal()
    signed = scaled.data * np.repeat(np.sign(diagonal), np.diff(A.indptr))
    same_sign = signed[signed > 0].sum() - np.abs(diagonal).sum()
    return Traits(
        symmetric=bool(abs(scaled - scaled.T).max() <= _SYMMETRY),
        definite_diagonal=bool((diagonal > 0).all() or (diagonal < 0).all()),
        laplacian_like=bool(same_sign < -0.05 * signed[signed < 0].sum()),
        weak_diagonal=bool(np.abs(diagonal).min() < 1e-3),
    )


def ladder(A: UserMatrix, traits: Traits, tiles: int, machine: Machine, users_scaling: str | None) -> list[Rung]:
    """The method changes first, then the working type.

    Scaled rows suit float32 and BiCGStab. The last rungs leave the rows as they are, since GMRES then minimises the
    very residual that is asked for; some also do without ILU, which an indefinite matrix can make unstable.
    A scaling that the user has chosen holds for every rung.
    """
    scaling = "match" if traits.weak_diagonal and not traits.symmetric else "equilibrate"
    definite = traits.symmetric and traits.definite_diagonal
    first = "CG" if definite else "PBiCGStab"
    multigrid = definite and traits.laplacian_like and A.shape[0] >= _MIN_MULTIGRID_ROWS
    steps = [
        ("CG", _AMG, "float32", scaling) if multigrid else None,
        (first, _STABLE_ILU, "float32", scaling),
        None if definite else ("GMRES", _STABLE_ILU, "float32", scaling),
        (first, _STABLE_ILU if definite else _ILU, "float64", scaling),
        ("GMRES", _ILU, "float64", "none"),
        ("GMRES", _STABLE_ILU if definite else _ILU, "float64", scaling),
        ("GMRES", None, "float64", "none"),
        ("CG", None, "float64", "equilibrate") if traits.symmetric else None,
        None if definite else ("PBiCGStab", _STABLE_ILU, "float64", "equilibrate" if scaling == "match" else "match"),
    ]
    restarts = _restarts(A.shape[0], machine.tile_bytes // 8, A.shape[0] / tiles)
    rungs = [
        _rung(A, restarts, method, preconditioner, real, users_scaling or own_scaling)
        for method, preconditioner, real, own_scaling in filter(None, steps)
    ]
    return list({rung.method: rung for rung in rungs}.values())


def _restarts(rows: int, words: int, rows_per_tile: float) -> list[int]:
    """Longest first, less those whose basis and triangle alone are more than a tile's `words`."""
    lengths = sorted({min(length, rows) for length in _RESTARTS}, reverse=True)
    return [length for length in lengths[:-1] if length * (rows_per_tile + length / 2) < words] + lengths[-1:]


def _rung(
    A: UserMatrix, restarts: list[int], method: str, preconditioner: dict[str, Any] | None, real: str, scaling: str
) -> Rung:
    refined = real == "float32"
    solvers: list[dict[str, Any]] = [{"type": method, "preconditioner": preconditioner}]
    if method == "GMRES":
        lengths = [length for length in restarts if length <= 50 or not refined]
        solvers = [solvers[0] | {"restart": length, "flexible": refined} for length in lengths]
    if preconditioner and preconditioner["type"] == "ILU":
        solvers.append(solvers[-1] | {"preconditioner": preconditioner | {"diagonalBased": True}})
    layout = {} if isinstance(A, Poisson) else {"partition": "metis-weighted", "scaling": scaling}
    variants = [{**layout, "solver": _with_limits(A, solver, refined)} for solver in solvers]
    name = f"{real} {method.removeprefix('P')}" + (f" with {preconditioner['type']}" if preconditioner else "")
    return Rung(f"{name}{' in refinement' * refined}{_SCALING_WORDS[scaling]}", variants)


def _with_limits(A: UserMatrix, solver: dict[str, Any], refined: bool) -> dict[str, Any]:
    work = A.nnz + (A.shape[0] + _ROWS_PER_SUPERSTEP) * solver.get("restart", 0) / 4
    limit = int(np.clip(_WORK / work, _MIN_ITERATIONS // (2 if "restart" in solver else 1), _MAX_ITERATIONS))
    if not refined:
        return solver | {"workingType": "float64", "relTolerance": TOLERANCE, "maxIterations": limit}
    # A restart loses CG much, but gives the others a fresh start.
    inner = solver | {"relResidual": 2e-5, "maxIterations": limit // (2 if solver["type"] == "CG" else 8)}
    outer = {"relTolerance": TOLERANCE, "maxIterations": 12, "stagnationIterations": 3}
    return {"type": "IterativeRefinement", "extendedPrecisionType": "twofloat32", **outer, "innerSolver": inner}


def failure_message(best: SolveResult, attempts: list[Attempt]) -> str:
    if best.message.endswith((SOLUTION_OUT_OF_RANGE, HARMFUL_GUESS)):
        return best.message
    cramped = any(attempt.reason == "does not fit" for attempt in attempts)
    return (
        f"Not converged: the best of {len(attempts)} methods ended with '{best.reason}' at a true residual of "
        f"{best.residual:.2e}. {'Some did not fit; more tiles would let them run. ' * cramped}"
        "The matrix may be singular, or need a preconditioner made for it. Start from the config of this run."
    )
