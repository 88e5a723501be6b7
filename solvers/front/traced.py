"""A solver inside the user's own program."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ipusim.dsl import Tensor, callback, float32, float64, int32, scalar, twofloat32
from ipusim.dsl.library import refuse_caller, repeatable, reset_for_each_run
from ipusim.dsl.program import current
from ipusim.ir.types import promote
from ipusim.options import Place

from ..config import ConfigLike, RunConfig, load_config, with_limits
from ..methods.context import Context, Lane
from ..methods.nest import Nest, has_plug_in
from ..methods.status import Status
from ..operators.base import LinearMap
from ..operators.columns import Vector, cast, choose, joined, parts
from ..operators.matrix import Matrix
from ..operators.scaled import ScaledCopy
from ..problems.hints import Hints
from ..tiling.patterns import Values
from . import automatic
from .frame import Frame
from .hinting import hints_for
from .projection import Projections

_ROUNDING = {float32: 2.0**-24, twofloat32: 2.0**-48, float64: 2.0**-53}


@dataclass(frozen=True)
class Ending:
    """How a solve ended, as replicated scalars."""

    converged: Tensor
    status: Tensor
    iterations: Tensor
    krylov_iterations: Tensor
    residual: Tensor


class TracedSolver:
    """A solver that has been set up in a program. Calling it traces a solve: `x = solver(b, x0=guess)`.

    After a solve, these replicated scalars hold its outcome, and can steer `if_` and `while_`:

    - `converged`: whether b - A x, computed again on the tiles, meets the tolerance. That is before x is rounded to
      the type of b, whose range must hold x.
    - `status`: a `Status`, as an integer.
    - `iterations` of the outermost solver, and `krylov_iterations` of all Krylov methods.
    - `residual`: relative to b. It is NaN for a method that computes none.

    For several right-hand sides they hold the worst, and `columns` has the same five for each column.
    """

    def __init__(
        self, A: LinearMap, config: RunConfig, approximation: Matrix | None, name: str, history: bool, hints: Hints
    ) -> None:
        assert config.solver
        self.A = A
        self.columns: list[Ending] = []
        self._approximation = approximation
        self._projections = Projections(A, hints)
        self._frame = Frame(A, config, keeps_units=has_plug_in(config.solver))
        self._scaled_approximation = self._frame.scaled_alike(approximation) if approximation else None
        context = Context(scalar(False), root=name, recording=history, changeable=True, hints=hints)
        context.like_graphene = config.like_graphene
        if approximation:
            scaled = self._scaled_approximation
            context.approximations[self._frame.matrix] = scaled.matrix if scaled else approximation
        with repeatable() as self._set_up_again:
            context.halted[...] = False
            self._nest = Nest(config.solver, self._frame.matrix, context)
        self.converged = scalar(False, name="converged")
        self.status, self.iterations, self.krylov_iterations = (scalar(0, int32) for _ in range(3))
        self.residual = scalar(np.nan, float32, "residual")

    def __call__(self, b: Tensor, x0: Tensor | None = None) -> Tensor:
        """The solution, in the type and shape of b. That is a vector of A's, or k of them in a shape of (n, k)."""
        batches = self.A.batches_of(b)
        guesses: list[Any] = [None] * len(batches) if x0 is None else self.A.batches_of(x0)
        if x0 is not None and x0.shape != b.shape:
            raise refuse_caller(f"x0 has shape {x0.shape}, but b has shape {b.shape}.")
        self.columns = []
        solutions = [self._solve(batch, guess) for batch, guess in zip(batches, guesses, strict=True)]
        for each in dataclasses.fields(Ending):
            worst = np.logical_and if each.name == "converged" else np.maximum
            values = [getattr(column, each.name) for column in self.columns]
            total = values[0]
            for value in values[1:]:
                total = worst(total, value)
            getattr(self, each.name)[...] = total
        return self.A.shaped_like(b, solutions)

    def setup(self) -> None:
        """Trace the set-up again, for the values that the matrix has at this point of the program.

        If a method has a set-up on the host, as multigrid does, the program waits here while the host repeats it.
        """
        if self._nest.context.host_setups:
            self._repeat_on_host()
        self._set_up_again()

    def _solve(self, b: Vector, x0: Vector | None) -> Vector:
        nest = self._nest
        given_type = b.dtype
        b = self._projections.compatible(b)
        posed = self._frame.pose(b, x0, nest, first_column=len(self.columns))
        x = self._frame.matrix.vector_like(b, nest.solution_type, "x")
        x[...] = 0 if posed.x0 is None else posed.x0
        nest.solve(x, cast(posed.b, nest.rhs_type), x0 is None, posed.lanes)
        solution = self._projections.shortest(posed.solution(cast(x, promote(given_type, float32))))
        for lane, column, side in zip(posed.lanes, parts(solution), parts(b), strict=True):
            outcome = lane.outcome
            assert outcome
            status = choose(nest.context.halted, int(Status.ZERO_PIVOT), self._checked_status(lane, column, side))
            converged = (status == int(Status.CONVERGED)) & (nest.goal is not None)
            self.columns.append(
                Ending(converged, status, outcome.iterations, outcome.krylov_iterations, outcome.residual)
            )
        return joined([cast(column, given_type) for column in parts(solution)])

    def _checked_status(self, lane: Lane, x: Tensor, b: Tensor) -> Tensor:
        """The solver's status, unless it has converged on a scaled system and that says too little of x and b."""
        outcome = lane.outcome
        assert outcome
        size_type = float64 if b.dtype == float64 else float32
        limits = np.finfo(float32 if b.dtype == twofloat32 else b.dtype)
        largest = np.abs(cast(x, size_type)).max()
        has_load = np.abs(cast(b, size_type)).max() > 0
        # Where x is so large that rounding hides the residual, a small one proves nothing.
        noise = _ROUNDING[self._nest.rhs_type] * self._frame.largest_term(x) * lane.unit
        x_has_vanished = (outcome.iterations > 0) & (largest < float(limits.smallest_normal))
        b_has_vanished = outcome.target == 0
        is_doubtful = (noise > outcome.target) | (has_load & (x_has_vanished | b_has_vanished))
        status = choose(is_doubtful, int(Status.STAGNATED), int(Status.CONVERGED))
        status = choose(largest <= float(limits.max), status, int(Status.NON_FINITE_VALUE))
        checked: Tensor = choose(outcome.status == int(Status.CONVERGED), status, outcome.status)
        return checked

    def _repeat_on_host(self) -> None:
        # Not only those that have been changed so far: in a loop, a change may be traced after this.
        changed = [each for each in (self.A, self._approximation) if isinstance(each, Matrix) and not each.is_generated]
        if not changed:
            return
        sent = [part for matrix in changed for part in matrix.storage.entries(matrix.storage.widest).parts]
        targets = [target for target, _ in self._updates() if target.size]
        for target in targets:
            reset_for_each_run(target)
        callback(partial(self._new_data, changed, targets), *sent, into=targets)

    def _new_data(self, changed: list[Matrix], targets: list[Tensor], *arrays: np.ndarray) -> list[Any]:
        for number, matrix in enumerate(changed):
            matrix.learn(Values(*arrays[3 * number : 3 * number + 3]))
        data = {id(target): values for target, values in self._updates()}
        return [data[id(target)] for target in targets]

    def _updates(self) -> list[tuple[Tensor, Any]]:
        """The scaled copies have followed on the tiles, so only their host's side is brought up to date."""
        copies: list[ScaledCopy | None] = [self._frame.copy, self._scaled_approximation]
        for copy in filter(None, copies):
            copy.learn()
        return list(self._nest.updates())


def make_solver(
    A: LinearMap,
    config: ConfigLike = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    maxiter: int | None = None,
    block_size: int | None = None,
    near_null_space: Place | ArrayLike | None = None,
    null_space: Place | ArrayLike | None = None,
    fields: Place | ArrayLike | None = None,
    precondition_with: Matrix | None = None,
    name: str = "solver",
    history: bool = False,
) -> TracedSolver:
    """Set a solver up for a `Matrix` or an `Operator`, in the program that is being traced.

    `config` is a preset's name, a file or a dictionary. With none, a Matrix gets the method that `solve` would try
    first, and an Operator gets GMRES in refinement to 1e-6. `rtol`, `atol` and `maxiter` replace the outermost
    solver's. Preconditioners are made from the matrix `precondition_with`, if that is given, on the same vectors.
    `block_size`, `near_null_space`, `null_space` and `fields` are as for `solve`; the projections run on the tiles.
    With `history`, each iteration of each solver goes to the run's records, under a path that starts with `name`.
    """
    if not isinstance(A, LinearMap):
        raise refuse_caller(f"make_solver takes a Matrix or an Operator, not {type(A).__name__}. Use Matrix.from_host.")
    if precondition_with is not None:
        if not isinstance(precondition_with, Matrix):
            raise refuse_caller(f"precondition_with is a Matrix, not {type(precondition_with).__name__}.")
        precondition_with.check_vector(A.vector(float32, A.name))
    given = load_config(config)
    if given.benchmark == "spmv":
        raise refuse_caller("the config 'spmv' holds no solver. For a product, write A @ v.")
    limits = automatic.Limits(rtol, atol, maxiter)
    keywords = {
        "block_size": block_size,
        "near_null_space": near_null_space,
        "null_space": null_space,
        "fields": fields,
    }
    hints = hints_for(A.rows, given, keywords)
    if given.solver:
        chosen = given.model_copy(update={"solver": with_limits(given.solver, *limits)})
    else:
        stored = A if isinstance(A, Matrix) else precondition_with
        program = current()
        method = automatic.first_choice(stored and stored.source_matrix, program.tiles, program.machine, limits, hints)
        chosen = load_config(method | given.document())
    return TracedSolver(A, chosen, precondition_with, name, history, hints)
