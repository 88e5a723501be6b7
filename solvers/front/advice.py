"""What to tell a user whose solve has failed."""

from collections.abc import Iterator

from ..config import RunConfig, SolverConfig, nested_solvers
from ..methods.status import Status
from ..problems.poisson import Poisson
from ..problems.sources import HostMatrix
from ..problems.traits import inspect

SOLUTION_OUT_OF_RANGE = "The solution lies outside the range of float64. Scale A or b."
HARMFUL_GUESS = "x0 is a worse guess than 0. Leave it out."
FIXED_ITERATIONS = "numFixedIterations ignores the tolerance. Raise it, or leave it out."
MEETS_TOLERANCE = "That meets the tolerance"
_NO_CONFIG = "Give no config, and ipusim tries several methods in turn."


def incompatible(unreachable: float) -> str:
    return (
        "The system is singular and b is incompatible: the elements of A x always sum to 0, on the whole or on a part "
        f"of it, and those of b do not. No x has a residual below {unreachable:.1e}. Subtract b's mean there, as "
        "--null-space constant does for the whole, or fix one unknown."
    )


def outside_range(share: float) -> str:
    return (
        f"The system is singular and b is incompatible: {share:.1e} of it lies outside the range of A, so no x has a "
        "smaller residual. Name the null vectors with --null-space (null_space= in Python) to solve for the rest of b."
    )


def projected(share: float) -> str:
    return f"The null space held {share:.1e} of b. That part was taken out, and the residual is that of the rest."


def at_rounding_floor(floor: float, reached: float) -> str:
    return (
        f"This is the rounding floor: even the exact solution, rounded to float64, leaves a residual of about "
        f"{floor:.0e}. Ask for less with --rtol (rtol= in Python), such as {10 * reached:.0e}."
    )


def uneven_rows(row_scaled: float) -> str:
    return (
        f"The rows differ much in size, and with each divided by its own, the residual is {row_scaled:.1e}. So x may "
        'be wrong where rows are small. Give no config, or set "rowScaledTolerance" beside "scaling": "equilibrate".'
    )


def row_scaled_missed(row_scaled: float, limit: float) -> str:
    return (
        f"{MEETS_TOLERANCE}, but with each row divided by its own size the residual is {row_scaled:.1e}, not "
        f'{limit:.0e}. So x may be wrong where rows are small. To accept that, set "rowScaledTolerance": 0.'
    )


def for_failure(status: Status, config: RunConfig, A: HostMatrix) -> str:
    """The remedy that is likeliest to work comes first. None is offered that the config already uses."""
    solvers = list(_all_solvers(config.solver))
    types = {solver.type for solver in solvers}
    traits = inspect(A)
    symmetric_only = sorted(types & {"CG", "MINRES", "PipelinedCG", "SingleReductionCG"})
    if status != Status.ZERO_PIVOT and symmetric_only and not traits.symmetric:
        return f"{symmetric_only[0]} needs a symmetric matrix, and this one is not. Use PBiCGStab or GMRES."
    if status == Status.BREAKDOWN and "MINRES" in types and len(types - {"IterativeRefinement"}) > 1:
        return "MINRES needs a symmetric definite preconditioner. Leave this one out, or use GMRES."

    needs_matching = traits.weak_diagonal and not traits.symmetric
    has_strict_ilu = any(getattr(solver, "pivots", None) == "strict" for solver in solvers)
    is_float64 = any(solver.working_type == "float64" for solver in solvers)
    scaling = None
    if needs_matching and config.scaling != "match":
        scaling = '"scaling": "match"'
    elif config.scaling == "none" and not isinstance(A, Poisson):
        scaling = '"scaling": "equilibrate"'
    shifted = 'ILU with "pivots": "shifted"' if has_strict_ilu else None
    wider = None if is_float64 else '"workingType": "float64"'
    gmres = None if "GMRES" in types else "GMRES"
    refinement = None if "IterativeRefinement" in types or is_float64 else "IterativeRefinement around the solver"
    multigrid = "AMG as the preconditioner" if traits.laplacian_like and "AMG" not in types else None
    by_status: dict[Status, tuple[str, list[str | None]]] = {
        Status.BREAKDOWN: ("An inner product vanished, also after restarting.", [gmres, scaling]),
        Status.ITERATION_LIMIT: (
            "Raise maxIterations (--maxiter), or use a stronger method.",
            [multigrid, scaling, "fewer tiles"],
        ),
        Status.STAGNATED: ("The residual stopped falling.", [refinement, scaling, gmres, wider]),
        Status.DIVERGED: ("", [scaling, shifted, gmres, wider]),
        Status.NON_FINITE_VALUE: ("A value overflowed.", [scaling, wider]),
        Status.ZERO_PIVOT: ("", [_together(scaling, shifted), "GMRES with no preconditioner"]),
    }
    cause, remedies = by_status[status]
    offered = [remedy for remedy in remedies if remedy]
    others = f"With this config, try {', or '.join(offered)}." if offered else ""
    return " ".join(filter(None, [cause, _NO_CONFIG, others]))


def _together(*remedies: str | None) -> str:
    return " together with ".join(filter(None, remedies))


def _all_solvers(config: SolverConfig | None) -> Iterator[SolverConfig]:
    if config is not None:
        yield config
        for nested in nested_solvers(config).values():
            yield from _all_solvers(nested)
