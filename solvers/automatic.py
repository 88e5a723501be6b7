"""What to try when the user gives no solver: a ladder of methods, from the cheapest to the most robust."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.machine import Machine

from .poisson import Poisson
from .result import Attempt, SolveResult
from .scaling import equilibration
from .system import UserMatrix

TOLERANCE = 1e-9

# What the first rung stores, and the share of a tile that it is to fill: the rest is room for the later rungs.
_BYTES_PER_ROW, _BYTES_PER_ENTRY, _FILL = 100, 24, 0.4
_SYMMETRY = 1e-10
_MIN_MULTIGRID_ROWS = 20_000
# Iteration limits are set so that a rung makes about this many passes over an entry of the matrix, within bounds.
_WORK = 6e8
_MIN_ITERATIONS, _MAX_ITERATIONS = 2000, 20_000
_ILU = {"type": "ILU", "pivots": "shifted"}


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
    return min(tiles, A.shape[0])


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


def ladder(A: UserMatrix, traits: Traits) -> list[Rung]:
    """First the method changes, then the working type."""
    budget = int(np.clip(_WORK / A.nnz, _MIN_ITERATIONS, _MAX_ITERATIONS))
    scaling = "match" if traits.weak_diagonal and not traits.symmetric else "equilibrate"
    definite = traits.symmetric and traits.definite_diagonal

    def rung(method: str, krylov: dict[str, Any], wide: bool, scaling: str = scaling) -> Rung:
        preconditioners = [krylov.pop("preconditioner", _ILU)]
        if preconditioners == [_ILU]:
            preconditioners.append(_ILU | {"diagonalBased": True})
        lengths = [{"restart": n} for n in (200, 100, 50, 25, 12, 6) if n <= krylov.get("restart", 0)] or [{}]
        variants = [krylov | length | {"preconditioner": M} for length in lengths for M in preconditioners[:1]]
        variants += [variants[-1] | {"preconditioner": M} for M in preconditioners[1:]]
        solvers = [_in_float64(v, budget) if wide else _refined(v, budget) for v in variants]
        name = f"float64 {method}" if wide else f"float32 {method} in twofloat32 refinement"
        return Rung(name, [{"scaling": scaling, "solver": solver} for solver in solvers])

    rungs = []
    if definite and traits.laplacian_like and _MIN_MULTIGRID_ROWS <= A.shape[0]:
        rungs.append(rung("CG with AMG", {"type": "CG", "preconditioner": {"type": "AMG"}}, wide=False))
    for wide in (False, True):
        if definite:
            rungs.append(rung("CG with ILU(0)", {"type": "CG"}, wide))
        if not definite:
            rungs.append(rung("BiCGStab with ILU(0)", {"type": "PBiCGStab"}, wide))
        if wide or not definite:
            rungs.append(
                rung("GMRES with ILU(0)", {"type": "GMRES", "restart": 200 if wide else 50, "flexible": not wide}, wide)
            )
    rungs.append(rung("GMRES", {"type": "GMRES", "restart": 200, "preconditioner": None}, True, "equilibrate"))
    return rungs


def failure_message(best: SolveResult, attempts: list[Attempt]) -> str:
    cramped = any(attempt.reason == "does not fit" for attempt in attempts)
    return (
        f"Not converged: the best of {len(attempts)} methods ended with '{best.reason}' at a true residual of "
        f"{best.residual:.2e}. {'Some did not fit; more tiles would let them run. ' * cramped}"
        "The matrix may be singular, or need a preconditioner made for it. Start from the config of this run."
    )


def _refined(krylov: dict[str, Any], budget: int) -> dict[str, Any]:
    inner = krylov | {"relResidual": 1e-4, "maxIterations": budget // 10}
    outer = {"relTolerance": TOLERANCE, "maxIterations": 15, "stagnationIterations": 3}
    return {"type": "IterativeRefinement", "extendedPrecisionType": "twofloat32", **outer, "innerSolver": inner}


def _in_float64(krylov: dict[str, Any], budget: int) -> dict[str, Any]:
    return krylov | {"workingType": "float64", "relTolerance": TOLERANCE, "maxIterations": budget}
