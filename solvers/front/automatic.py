"""What to try when the user gives no solver: a ladder of methods, from the cheapest to the most robust."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ipusim.machine import Machine

from ..config import parse_solver, with_limits
from ..problems.hints import DETECT, Hints
from ..problems.poisson import Poisson
from ..problems.sources import HostMatrix, with_values
from ..problems.traits import Traits, inspect
from .structured import Method, structured_methods

TOLERANCE = 1e-9
# The row-scaled residual may be this many times the relative tolerance.
_ROW_SCALED_SLACK = 100

# What the first rung stores, and the share of a tile that it is to fill: the rest is room for the later rungs.
_BYTES_PER_ROW, _BYTES_PER_ENTRY, _FILL = 100, 24, 0.4
# Even a small matrix gets this many, which leaves room for the basis of a long GMRES cycle.
_MIN_TILES = 16
# Below this many rows, multigrid and field splits are tried only if the user has given hints for them.
_MIN_STRUCTURED_ROWS = 2000
# From this many rows or tiles, they are tried before ILU.
_MANY_ROWS = 20_000
_MANY_TILES = 256
# An iteration limit is this much work, counted in entries touched, within bounds: seconds, for all but large matrices.
_WORK = 4e8
_MIN_ITERATIONS, _MAX_ITERATIONS = 2400, 20_000
# A superstep's fixed cost on the host, as a number of rows.
_ROWS_PER_SUPERSTEP = 2000
_RESTARTS = (400, 300, 200, 150, 100, 70, 50, 35, 25, 18, 12, 8, 5)
_ILU = {"type": "ILU", "pivots": "shifted"}
_STABLE_ILU = {"type": "ILU", "pivots": "stable"}
_OVERLAPPING = {"type": "Schwarz", "overlap": 2, "innerSolver": _ILU | {"fillLevel": 4}}
# That is tried where a tile has too few rows for ILU, unless all tiles' blocks might have more entries than this.
_FEW_ROWS_PER_TILE = 8
_MAX_OVERLAPPING_ENTRIES = 1e7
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


def first_choice(A: HostMatrix | None, tiles: int, machine: Machine, limits: Limits, hints: Hints) -> dict[str, Any]:
    """The config for a solver that cannot escalate. With no A, nothing is known of the entries."""
    if A is not None:
        return ladder(A, inspect(A, hints), tiles, machine, None, limits, hints)[0].variants[0]
    inner = {"type": "GMRES", "relResidual": 1e-4, "maxIterations": 1000}
    solver = {"type": "IterativeRefinement", "mixedPrecision": True, "relTolerance": 1e-6, "innerSolver": inner}
    return {"solver": with_limits(parse_solver(solver), *limits)}


def ladder(
    A: HostMatrix,
    traits: Traits,
    tiles: int,
    machine: Machine,
    users_scaling: str | None,
    limits: Limits,
    hints: Hints,
) -> list[Rung]:
    """Methods that suit the structure come first where tile-local ILU is weak, and otherwise after its first try.

    A scaling that the user has chosen holds for every rung.
    """
    rows = A.shape[0]
    has_modes = hints.near_null_space is not None or (hints.block_size or 1) > 1
    is_hinted = has_modes or hints.fields is not None
    structured = structured_methods(traits, rows, has_modes) if is_hinted or rows >= _MIN_STRUCTURED_ROWS else []
    is_flow = bool(traits.constraints and traits.primary and traits.primary.differential)
    place = 0 if is_hinted or is_flow or rows >= _MANY_ROWS or tiles >= _MANY_TILES else 1
    methods = _general_methods(traits, _suits_overlap(A, tiles))
    methods[place:place] = structured
    restarts = _restarts(rows, machine.tile_bytes // 8, rows / tiles)
    rungs = [
        _rung(A, traits, restarts, replace(method, scaling=users_scaling or method.scaling), limits)
        for method in methods
    ]
    return list({rung.method: rung for rung in rungs}.values())


def _suits_overlap(A: HostMatrix, tiles: int) -> bool:
    """Each entry of a block ends a walk of at most three steps from the tile's rows. Hubs make those many."""
    if not isinstance(A, sparse.csr_array) or A.shape[0] > _FEW_ROWS_PER_TILE * tiles:
        return False
    links = with_values(A, np.ones(A.nnz))
    walks = links @ (links @ np.diff(A.indptr))
    return bool(np.minimum(walks, A.nnz).sum() <= _MAX_OVERLAPPING_ENTRIES)


def _general_methods(traits: Traits, with_overlap: bool) -> list[Method]:
    """The method changes first, then the working type.

    Scaled rows suit float32 and BiCGStab. The last ones leave the rows as they are, since GMRES then minimises the
    very residual that is asked for; some also do without ILU, which an indefinite matrix can make unstable.
    """
    scaling = "match" if traits.weak_diagonal and not traits.symmetric else "equilibrate"
    other_scaling = "equilibrate" if scaling == "match" else "match"
    definite = traits.definite
    first = "CG" if definite else "PBiCGStab"
    methods = [
        Method(first, _STABLE_ILU, "float32", scaling),
        None if definite else Method("GMRES", _STABLE_ILU, "float32", scaling),
        Method(first, _STABLE_ILU if definite else _ILU, "float64", scaling),
        Method("GMRES", _OVERLAPPING, "float64", "none") if with_overlap else None,
        Method("GMRES", _ILU, "float64", "none"),
        Method("GMRES", _STABLE_ILU if definite else _ILU, "float64", scaling),
        Method("GMRES", None, "float64", "none"),
        Method("CG", None, "float64", "equilibrate") if traits.symmetric else None,
        None if definite else Method("PBiCGStab", _STABLE_ILU, "float64", other_scaling),
    ]
    return [method for method in methods if method]


def _restarts(rows: int, words: int, rows_per_tile: float) -> list[int]:
    """Longest first, less those whose basis and triangle alone are more than a tile's `words`."""
    lengths = sorted({min(length, rows) for length in _RESTARTS}, reverse=True)
    return [length for length in lengths[:-1] if length * (rows_per_tile + length / 2) < words] + lengths[-1:]


def _rung(A: HostMatrix, traits: Traits, restarts: list[int], method: Method, limits: Limits) -> Rung:
    refined = method.real == "float32"
    preconditioner = method.preconditioner
    solvers: list[dict[str, Any]] = [{"type": method.krylov, "preconditioner": preconditioner, **method.keys}]
    if method.krylov == "GMRES":
        lengths = [length for length in restarts if length <= 50 or not refined]
        solvers = [solvers[0] | {"restart": length, "flexible": refined} for length in lengths]
    if preconditioner and preconditioner["type"] == "ILU":
        solvers.append(solvers[-1] | {"preconditioner": preconditioner | {"diagonalBased": True}})
    complete = [with_limits(parse_solver(_with_own_limits(A, solver, refined)), *limits) for solver in solvers]
    layout: dict[str, Any] = {}
    if not isinstance(A, Poisson):
        layout = {"partition": "fast-weighted", "scaling": method.scaling}
        # A user who gives an absolute tolerance has said in which units to judge the rows.
        if not limits.atol:
            layout["rowScaledTolerance"] = float(f"{_ROW_SCALED_SLACK * (limits.rtol or TOLERANCE):.12g}")
        if traits.singular:
            layout["nullSpace"] = DETECT
    variants = [{**layout, "solver": solver.document()} for solver in complete]
    name = f"{method.real} {method.krylov.removeprefix('P')}"
    name += f" with {method.label or preconditioner['type']}" if preconditioner else ""
    return Rung(f"{name}{' in refinement' * refined}{_SCALING_WORDS[method.scaling]}", variants)


def _with_own_limits(A: HostMatrix, solver: dict[str, Any], refined: bool) -> dict[str, Any]:
    work = A.nnz + (A.shape[0] + _ROWS_PER_SUPERSTEP) * solver.get("restart", 0) / 4
    limit = int(np.clip(_WORK / work, _MIN_ITERATIONS // (2 if "restart" in solver else 1), _MAX_ITERATIONS))
    if not refined:
        return solver | {"workingType": "float64", "relTolerance": TOLERANCE, "maxIterations": limit}
    # A restart loses the short recurrences much, but gives the others a fresh start.
    inner_limit = {"CG": limit // 2, "MINRES": 4 * limit}.get(solver["type"], limit // 8)
    inner = solver | {"relResidual": 2e-5, "maxIterations": inner_limit}
    # Twelve steps cannot reach the goal at a rate that does not even halve the residual in three.
    patience = 2 if "stagnationFactor" in solver else 3
    outer = {"relTolerance": TOLERANCE, "maxIterations": 12, "stagnationIterations": patience, "stagnationFactor": 0.5}
    return {"type": "IterativeRefinement", "extendedPrecisionType": "twofloat32", **outer, "innerSolver": inner}
