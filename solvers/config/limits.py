"""The keywords rtol, atol and maxiter, laid over a solver's config."""

import math
import numbers
from typing import Any

from ipusim.errors import InputError

from .models import MAX_COUNT, IterativeConfig, SolverConfig, nested_solvers
from .parsing import parse_solver


def with_limits(
    solver: SolverConfig, rtol: float | None = None, atol: float | None = None, maxiter: int | None = None
) -> SolverConfig:
    """The solver with these limits in place of its own. One that is None stays as the config has it.

    A solver without limits of its own, such as the restarter, passes them to its inner solver.
    """
    if rtol is None and atol is None and maxiter is None:
        return solver
    document = solver.document()
    if not isinstance(solver, IterativeConfig):
        inner = nested_solvers(solver).get("innerSolver")
        if inner is None:
            raise _has_no_limits(solver, rtol=rtol, atol=atol, maxiter=maxiter)
        document["innerSolver"] = with_limits(inner, rtol, atol, maxiter)
        return parse_solver(document)

    document.pop("numFixedIterations", None)
    if rtol is not None:
        document["relTolerance"] = _tolerance("rtol", rtol)
        document.pop("relResidual", None)
    if atol is not None:
        document["absTolerance"] = _tolerance("atol", atol)
    if maxiter is not None:
        iterations = _count("maxiter", maxiter)
        document["maxIterations"] = iterations
        if solver.min_iterations > iterations:
            document["minIterations"] = iterations
    return parse_solver(document)


def _has_no_limits(solver: SolverConfig, **keywords: float | None) -> InputError:
    given = " and ".join(name for name, value in keywords.items() if value is not None)
    return InputError(
        f"{given} cannot apply to {solver.type}, which does not iterate. Make it the preconditioner of a solver that "
        f'does: {{"type": "GMRES", "preconditioner": {{"type": "{solver.type}"}}}}.'
    )


def _tolerance(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 <= value < math.inf):
        raise InputError(f"{name} must be a finite number that is at least 0, not {value!r:.60}.")
    return float(value)


def _count(name: str, value: Any) -> int:
    if not (_is_number(value) and 0 <= value <= MAX_COUNT and value == int(value)):
        raise InputError(f"{name} must be a whole number from 0 to {MAX_COUNT:,}, not {value!r:.60}.")
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
