"""`solve` for one solve, `prepare` for many, and `build_program` for none."""

import os
from collections.abc import Mapping
from typing import Any, Unpack

from ipusim.documents import preset_names
from ipusim.dsl import Program
from ipusim.errors import InputError
from ipusim.options import shows_options

from ..config import ConfigLike
from .options import SolveOptions
from .prepared import PreparedSolver
from .result import SolveResult


@shows_options(SolveOptions)
def solve(
    A: Any,
    b: Any = None,
    config: ConfigLike = None,
    *,
    x0: Any = None,
    check: bool = True,
    **options: Unpack[SolveOptions],
) -> SolveResult:
    """Solve A x = b on simulated IPUs.

    A is a SciPy sparse matrix, a dense array, a file or a `Poisson`. `b` and `x0` are arrays, constants or files; with
    no b, it is A times a vector of ones. `config` is a preset's name, a file or a dictionary. With none, the method is
    chosen from the matrix and aims at a true residual of 1e-9. If a tolerance is not met, `NotConvergedError` is
    raised with the result in it, unless `check` is False.

    >>> result = ipu.solve([[4, -1], [-1, 3]], [2, 5], "mpir")
    >>> result.converged, result.x.round(9).tolist()
    (True, [1.0, 2.0])

    If A or b is complex, so is x. If A is not square, x minimises ||b - A x||, and residuals are those of the normal
    equations.
    """
    if isinstance(b, Mapping) or (isinstance(b, str) and b in preset_names("solvers") and not os.path.exists(b)):
        raise InputError("The second argument is b, but this is a config. Use solve(A, config=...).")
    with PreparedSolver(A, config, reusable=False, **options) as prepared:
        return prepared.solve(b, x0, check=check)


@shows_options(SolveOptions)
def prepare(A: Any, config: ConfigLike = None, **options: Unpack[SolveOptions]) -> PreparedSolver:
    """Partition and compile once, for many right-hand sides or new values.

    >>> with ipu.solvers.prepare([[4, -1], [-1, 3]], "mpir") as prepared:
    ...     [prepared.solve(b).x.round(9).tolist() for b in ([2, 5], [3, 2])]
    [[1.0, 2.0], [1.0, 1.0]]
    """
    return PreparedSolver(A, config, reusable=True, **options)


@shows_options(SolveOptions)
def build_program(
    A: Any, b: Any = None, config: ConfigLike = None, *, x0: Any = None, **options: Unpack[SolveOptions]
) -> Program:
    """The program that `solve` would run first, to compile, inspect or price without running it."""
    return PreparedSolver(A, config, reusable=False, **options)._program(b, x0)
