"""Judging a run on the host, against the user's own matrix. Each verdict gives those fields of a `SolveResult`."""

from typing import Any

import numpy as np

from .automatic import inspect
from .methods.base import Relaxation, Solver
from .methods.pivots import NO_ROW, ROW_BITS
from .outcome import ADVICE, HARMFUL_GUESS, NORM_ORDERS, SOLUTION_OUT_OF_RANGE, Level, Status, counted
from .system import System, Vector, is_zero, safe_norm


def judge_solve(solver: Solver, run: Any, exponent: int, b: Vector, x0: Vector) -> dict[str, Any]:
    """`exponent` is that of the run's `DeviceVectors`."""
    context, goal, system = solver.context, solver.goal, solver.context.system
    levels = sorted((log.level(run.records) for log in context.logs.values()), key=lambda level: level.path)
    watched = solver.path in context.logs
    history = levels[0].histories[0] if watched and levels[0].histories else []
    endings = run.records.get(context.logs[solver.path].end_channel) if watched else None
    status = Status(endings[-1][2]) if endings else Status.ITERATION_LIMIT
    iterations = len(history) - 1 if watched else solver.fixed_iterations if isinstance(solver, Relaxation) else 1
    pivot_place, pivot_row = _zero_pivot(solver, run)
    if pivot_place:
        status, iterations = Status.ZERO_PIVOT, 0

    order = NORM_ORDERS[goal.norm] if goal else 2
    x, b = system.solution(run["x"], exponent), system.dense(b)
    solved_on_tiles = status == Status.CONVERGED and np.any(run["x"])
    out_of_range = solved_on_tiles and not np.finfo(float).tiny <= np.abs(x).max() < np.inf
    first = b if is_zero(x0) else _residual(system, system.dense(x0), b)
    r = _residual(system, x, b)
    if not np.isfinite(r).all() or not np.isfinite(x).all():
        x, r, status = system.dense(x0).copy(), first, max(status, Status.NON_FINITE_VALUE)
    elif (watched or pivot_place) and safe_norm(first, order) <= safe_norm(r, order):
        x, r = system.dense(x0).copy(), first
    converged = bool(goal and safe_norm(r, order) <= goal.target(safe_norm(b, order), safe_norm(first, order)))
    if converged:
        status, pivot_place, pivot_row = Status.CONVERGED, "", None
    elif status == Status.CONVERGED:
        status = Status.STAGNATED

    b_norm = safe_norm(b) or 1
    residual = min(safe_norm(r) / b_norm, np.finfo(float).max)
    message = (
        f"{status.reason.capitalize()}{pivot_place} after {counted(iterations, 'iteration')}, "
        f"with a true residual of {residual:.2e}."
    )
    if not converged and (goal or status not in (Status.ITERATION_LIMIT, Status.STAGNATED)):
        advice = _advice(status, solver, levels)
        if out_of_range or (status == Status.STAGNATED and residual >= 1 and safe_norm(first) > b_norm):
            advice = SOLUTION_OUT_OF_RANGE if out_of_range else HARMFUL_GUESS
        message = f"{'Not converged: ' if goal else ''}{message} {advice}"
    return {
        "x": x,
        "converged": converged,
        "reason": status.reason,
        "residual": float(residual),
        "iterations": iterations,
        "krylov_iterations": sum(level.iterations for level in levels if level.krylov),
        "has_tolerance": goal is not None,
        "message": message,
        "notes": _shift_notes(context.shift_channels, run),
        "zero_pivot_row": pivot_row,
        "levels": levels,
        "history": history or [safe_norm(first) / b_norm],
    }


def judge_product(system: System, y: np.ndarray | None, x: Vector) -> dict[str, Any]:
    """y is the tiles' A x, or None if it was left there."""
    residual, reason, message = None, "completed", "The product was computed and left on the tiles."
    if y is not None:
        error = safe_norm(_residual(system, system.dense(x), y))
        if np.isfinite(error):
            residual = error / (safe_norm(y) or 1)
            message = f"The product differs from the host's, in float64, by a relative {residual:.2e}."
        else:
            reason, message = Status.NON_FINITE_VALUE.reason, "The product overflowed."
    nothing = {"iterations": 0, "krylov_iterations": 0, "notes": [], "levels": [], "history": []}
    flags = {"converged": False, "has_tolerance": False}
    return {"x": y, "reason": reason, "residual": residual, "message": message, **flags, **nothing}


def _residual(system: System, x: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return b - system.A @ x


def _advice(status: Status, solver: Solver, levels: list[Level]) -> str:
    uses_cg = status != Status.ZERO_PIVOT and any(level.type == "CG" for level in levels)
    if uses_cg and not inspect(solver.context.system.A).symmetric:
        return "CG needs a symmetric matrix, and this one is not. Use PBiCGStab or GMRES."
    if status == Status.ITERATION_LIMIT and isinstance(solver, Relaxation) and solver.fixed_iterations:
        return "numFixedIterations ignores the tolerance. Raise it, or leave it out."
    return ADVICE[status]


def _zero_pivot(solver: Solver, run: Any) -> tuple[str, int | None]:
    """Where the first zero pivot is, in words and as the user's row."""
    for channel, users_rows in solver.context.pivot_channels.items():
        ((code,),) = run.records[channel]
        if code != NO_ROW:
            if not users_rows:
                return " on a coarse multigrid level", None
            row = solver.context.system.user_row(*divmod(int(code), 1 << ROW_BITS))
            return f" in row {row + 1} (counting from 1)", row
    return "", None


def _shift_notes(channels: list[str], run: Any) -> list[str]:
    notes = []
    for channel in channels:
        ((tiles, shift, replaced),) = run.records[channel]
        if tiles:
            notes.append(f"ILU shifted the diagonal by up to {shift:.1%} on {counted(tiles, 'tile')}.")
        if replaced:
            notes.append(f"ILU shifted {counted(replaced, 'zero pivot')} to the size of the row.")
    return notes
