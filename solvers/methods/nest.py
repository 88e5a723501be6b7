"""A whole nest of solvers, as its clients see it."""

from collections.abc import Sequence

from ipusim.dsl import DType, if_

from ..config import SOLVER_TYPES, SolverConfig, nested_solvers
from ..operators.base import LinearMap
from ..operators.columns import Vector, scalar_type
from ..operators.storage import Updates
from .context import Context, Lane
from .solver import Solver


class Nest:
    """The outermost solver for a config, with all those inside it. Making one traces their set-up."""

    def __init__(self, config: SolverConfig, A: LinearMap, context: Context) -> None:
        self.context = context
        self.root = Solver.create(config, A, context, context.root, outermost=True)
        self.goal = self.root.goal
        self.solution_type: DType = scalar_type(self.root.dtype)
        self.rhs_type: DType = scalar_type(self.root.rhs_type)

    @property
    def fixed_iterations(self) -> int:
        """The iterations of a root that watches no residual."""
        return self.root.fixed_iterations

    def solve(self, x: Vector, b: Vector, from_zero: bool, lanes: Sequence[Lane]) -> None:
        """If the set-up met a zero pivot, x stays as it is."""
        with self.context.solving(lanes), if_(~self.context.halted):
            self.root.run(x, b, from_zero)

    def updates(self) -> Updates:
        return self.root.all_updates()


def has_plug_in(config: SolverConfig) -> bool:
    """Whether a solver of the user's is in the nest. It may have data of its own, in the user's units."""
    is_built_in = SOLVER_TYPES[config.type].__module__.startswith(f"{__package__}.")
    return not is_built_in or any(map(has_plug_in, nested_solvers(config).values()))
