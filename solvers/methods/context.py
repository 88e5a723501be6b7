"""What the solvers of one nest share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ipusim.dsl import DType, Tensor, float32, record, scalar

from ..config import SolverConfig
from ..operators.base import LinearMap
from ..problems.hints import Hints
from .logs import LevelLog, Observer


@dataclass(frozen=True)
class Outcome:
    """Replicated scalars in which a solve leaves its outcome, for the program to steer by."""

    status: Tensor
    iterations: Tensor
    krylov_iterations: Tensor
    residual: Tensor
    target: Tensor
    """The largest norm of the residual that would do, as the outermost solver measures it."""


@dataclass(frozen=True)
class Lane:
    """What the solvers know of one of the right-hand sides that are being solved for."""

    unit: Tensor
    """The size on the device of a residual whose norm is 1 to the user."""
    weights: Tensor | None = None
    """Factors for the rows of the outermost solver's residual, so that it measures the user's."""
    reference: Tensor | None = None
    """The norm of b for the outermost solver, where the weights also stand for something else."""
    suffix: str = ""
    """Ends the names of its records."""
    active: Tensor | None = None
    """False while it is only carried along beside others. None means true."""
    enough: dict[str, Tensor] = field(default_factory=dict)
    """For a nested solver's path, a reduction of the residual beyond which its parent has no use for more."""
    guess_type: DType | None = None
    """The type that the root's first guess had before it was widened."""
    outcome: Outcome | None = None
    on_iterate: Callable[[Tensor], None] | None = None
    """Traces what is to happen with x after each iteration of the root."""


@dataclass
class Context:
    """`root` is the path of the solver that holds all the others."""

    halted: Tensor
    """Set during set-up if the solve cannot start."""
    root: str = "solver"
    recording: bool = True
    """Whether histories and pivots go to the run's records."""
    changeable: bool = False
    """Whether the matrix may get new values, so that a set-up on the host must be ready for `updates`."""
    observer: Observer | None = None
    hints: Hints = field(default_factory=Hints)
    """What is known of the system whose solvers are being set up."""
    like_graphene: bool = False
    """Whether Graphene's keys have exactly the meaning that they have there."""
    complex_matrix: LinearMap | None = None
    """The matrix that is the real form of a complex one, with the two parts of each unknown on one tile."""
    lanes: Sequence[Lane] = field(init=False)
    """During set-up, one that stands for no right-hand side."""
    approximations: dict[LinearMap, LinearMap] = field(default_factory=dict)
    """For a matrix or operator, the one that its preconditioners are to be made from."""
    logs: dict[str, LevelLog] = field(default_factory=dict)
    pivot_channels: dict[str, LinearMap] = field(default_factory=dict)
    """The records of bad pivots, each with the matrix whose rows it names."""
    shift_channels: list[str] = field(default_factory=list)
    host_setups: list[str] = field(default_factory=list)
    """The set-up that ran on the host, and so has no modelled cost."""
    spectral_radii: dict[LinearMap, Tensor] = field(default_factory=dict)
    """Upper estimates for D^-1 A, where a set-up on the host has found one."""
    half_ready: set[LinearMap] = field(default_factory=set)
    """The matrices whose systems are already scaled for float16."""

    def __post_init__(self) -> None:
        self.lanes = [Lane(unit=scalar(1, float32))]

    @contextmanager
    def solving(self, lanes: Sequence[Lane]) -> Iterator[None]:
        """Within the block, vectors have a column for each of these lanes."""
        outer = self.lanes
        self.lanes = lanes
        try:
            yield
        finally:
            self.lanes = outer

    def hints_for(self, A: LinearMap) -> Hints:
        """Nothing is known of a matrix that a solver has derived, if its rows are not those of the hints."""
        arrays = self.hints.near_null_space, self.hints.fields
        has_other_rows = any(array is not None and len(array) != A.rows for array in arrays)
        return Hints() if has_other_rows else self.hints

    @contextmanager
    def knowing(self, hints: Hints) -> Iterator[None]:
        """Within the block, solvers are set up for another system than the user's, of which this is known."""
        outer = self.hints
        self.hints = hints
        try:
            yield
        finally:
            self.hints = outer

    def log_for(self, path: str, config: SolverConfig, krylov: bool, lane: Lane) -> LevelLog:
        return self.logs.setdefault(path + lane.suffix, LevelLog(path, config, krylov, self.observer, lane.suffix))

    def record(self, channel: str, *values: Tensor) -> None:
        if self.recording:
            record(channel, *values)

    def did_on_host(self, what: str) -> None:
        if what not in self.host_setups:
            self.host_setups.append(what)
