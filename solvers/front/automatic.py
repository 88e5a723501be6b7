"""What to try when the user gives no solver: a ladder of methods, from the cheapest to the most robust."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ipusim.machine import Machine

from ..config import parse_solver, with_limits
from ..problems.poisson import Poisson
from ..problems.sources import HostMatrix
from ..problems.traits import Traits, inspect

TOLERANCE = 1e-9
# The row-scaled residual may be this many times the relative tolerance.
_ROW_SCALED_SLACK = 100

# What the first rung stores, and the share of a tile that it is to fill: the rest is room for the later rungs.
_BYTES_PER_ROW, _BYTES_PER_ENTRY, _FILL = 100, 24, 0.4
# Even a small matrix gets this many, which leaves room for the basis of a long GMRES cycle.
_MIN_TILES = 16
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


class Limits(NamedTuple):
    """The user's keywords. None leaves the method's own."""

    rtol: float | None = None
    atol: float | None = None
    maxiter: int | None = None


def default_tiles(A: HostMatrix, machine: Machine) -> int:
    """As few as leave room, since ILU weakens with every tile; whole IPUs once one is not enough."""
    tiles = int((A.shape[0] * _BYTES_PER_ROW + A.nnz * _BYTES_PER_ENTRY) / (_FILL * machine.tile_bytes)) + 1
    if tiles > machine.tiles_per_ipu:
        tiles = min(machine.ipus_for(tiles), machine.ipus or tiles) * machine.tiles_per_ipu
    return min(max(tiles, min(_MIN_TILES, A.shape[0] // _MIN_TILES)), A.shape[0])


def first_choice(A: HostMatrix | None, tiles: int, machine: Machine, limits: Limits) -> dict[str, Any]:
    """The config for a solver that cannot escalate. With no A, nothing is known of the entries."""
    if A is not None:
        return ladder(A, inspect(A), tiles, machine, None, limits)[0].variants[0]
    inner = {"type": "GMRES", "relResidual": 1e-4, "maxIterations": 1000}
    solver = {"type": "IterativeRefinement", "mixedPrecision": True, "relTolerance": 1e-6, "innerSolver": inner}
    return {"solver": with_limits(parse_solver(solver), *limits)}


def ladder(
    A: HostMatrix, traits: Traits, tiles: int, machine: Machine, users_scaling: str | None, limits: Limits
) -> list[Rung]:
    """The method changes first, then the working type.

    Scaled rows suit float32 and BiCGStab. The last rungs leave the rows as they are, since GMRES then minimises the
    very residual that is asked for; some also do without ILU, which an indefinite matrix can make unstable.
    A scaling that the user has chosen holds for every rung.
    """
    scaling = "match" if traits.weak_diagonal and not traits.symmetric else "equilibrate"
    definite = traits.definite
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
        _rung(A, restarts, method, preconditioner, real, users_scaling or own_scaling, limits)
        for method, preconditioner, real, own_scaling in filter(None, steps)
    ]
    return list({rung.method: rung for rung in rungs}.values())


def _restarts(rows: int, words: int, rows_per_tile: float) -> list[int]:
    """Longest first, less those whose basis and triangle alone are more than a tile's `words`."""
    lengths = sorted({min(length, rows) for length in _RESTARTS}, reverse=True)
    return [length for length in lengths[:-1] if length * (rows_per_tile + length / 2) < words] + lengths[-1:]


def _rung(
    A: HostMatrix,
    restarts: list[int],
    method: str,
    preconditioner: dict[str, Any] | None,
    real: str,
    scaling: str,
    limits: Limits,
) -> Rung:
    refined = real == "float32"
    solvers: list[dict[str, Any]] = [{"type": method, "preconditioner": preconditioner}]
    if method == "GMRES":
        lengths = [length for length in restarts if length <= 50 or not refined]
        solvers = [solvers[0] | {"restart": length, "flexible": refined} for length in lengths]
    if preconditioner and preconditioner["type"] == "ILU":
        solvers.append(solvers[-1] | {"preconditioner": preconditioner | {"diagonalBased": True}})
    complete = [with_limits(parse_solver(_with_own_limits(A, solver, refined)), *limits) for solver in solvers]
    layout: dict[str, Any] = {}
    if not isinstance(A, Poisson):
        layout = {"partition": "fast-weighted", "scaling": scaling}
        # A user who gives an absolute tolerance has said in which units to judge the rows.
        if not limits.atol:
            layout["rowScaledTolerance"] = float(f"{_ROW_SCALED_SLACK * (limits.rtol or TOLERANCE):.12g}")
    variants = [{**layout, "solver": solver.document()} for solver in complete]
    name = f"{real} {method.removeprefix('P')}" + (f" with {preconditioner['type']}" if preconditioner else "")
    return Rung(f"{name}{' in refinement' * refined}{_SCALING_WORDS[scaling]}", variants)


def _with_own_limits(A: HostMatrix, solver: dict[str, Any], refined: bool) -> dict[str, Any]:
    work = A.nnz + (A.shape[0] + _ROWS_PER_SUPERSTEP) * solver.get("restart", 0) / 4
    limit = int(np.clip(_WORK / work, _MIN_ITERATIONS // (2 if "restart" in solver else 1), _MAX_ITERATIONS))
    if not refined:
        return solver | {"workingType": "float64", "relTolerance": TOLERANCE, "maxIterations": limit}
    # A restart loses CG much, but gives the others a fresh start.
    inner = solver | {"relResidual": 2e-5, "maxIterations": limit // (2 if solver["type"] == "CG" else 8)}
    outer = {"relTolerance": TOLERANCE, "maxIterations": 12, "stagnationIterations": 3}
    return {"type": "IterativeRefinement", "extendedPrecisionType": "twofloat32", **outer, "innerSolver": inner}
