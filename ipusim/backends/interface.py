"""What a tile group asks of a backend. Work is prepared once, as actions, and then run many times."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ipusim.errors import CodeletError
from ipusim.ir.code import Check, Kernel, Print
from ipusim.ir.program import Copy, Variable
from ipusim.machine import Machine

# A piece of work with its arguments in place. Calling it runs it. A backend chains only the actions that it made.
Action = Callable[[], None]
LaunchKey = tuple[Hashable, ...]

MAX_PRINTS = 100_000


class Cancelled(Exception):
    """The run was stopped from outside, so the memory is in no defined state."""


@dataclass(frozen=True)
class Operand:
    """A group's part of a variable, as an argument of a kernel.

    Row t of `parts` is the start and the length in `data` on a launch's t-th tile. With parts [[0, 3], [3, 2]], the
    first tile sees `data[0:3]` and the second `data[3:5]`. A `constant` operand is one that the program never writes.
    """

    variable: Variable
    data: np.ndarray
    parts: np.ndarray
    constant: bool

    @property
    def lengths(self) -> np.ndarray:
        """The number of elements on each of the launch's tiles."""
        return self.parts[:, 1]


@dataclass(frozen=True)
class Launch:
    """A kernel on some of a group's tiles. A tile's place in `tiles` is called its row.

    A variable that `is_final` keeps its values from when the launch first runs until the run ends.
    """

    kernel: Kernel
    operands: tuple[Operand, ...]
    tiles: np.ndarray
    is_final: Callable[[Variable], bool] = lambda variable: False

    def key(self, reads: Sequence[int]) -> LaunchKey:
        """A key that is equal for launches with the same tiles, sizes, and variables as the arguments `reads`."""
        sizes = [operand.variable.layout.extent_key for operand in self.operands]
        variables = [self.operands[number].variable for number in reads]
        return self.tiles.tobytes(), *sizes, *variables

    def only(self, rows: np.ndarray) -> "Launch":
        """The same launch on some of its tiles. `rows` is an array of rows, or a mask."""
        operands = tuple(replace(operand, parts=operand.parts[rows]) for operand in self.operands)
        return replace(self, operands=operands, tiles=self.tiles[rows])


@dataclass
class Prepared:
    """A compiled launch.

    `actions(heat)` checks the launch's indices and gives the actions that run it. They are valid until the run
    ends. `heat` grows with the launch's runs. At 1, actions that are faster but costly to make are
    likely to repay.

    `work()` gives a row of work for each tile. Without a `tally`, it is the same for as long as the actions are valid.
    With one, it is the work of the latest call, and equal tallies mean equal work.
    """

    actions: Callable[[float], list[Action]]
    work: Callable[[], np.ndarray]
    tally: np.ndarray | None = None


class Backend(ABC):
    """The maker of one group's actions, for the tiles of a machine."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.workers = machine.workers
        # An array, so that native code can watch it. While it is not zero, loops and waits raise `Cancelled`.
        self.cancelled = np.zeros(1, np.int64)
        # What codelets have printed, as (tile, text).
        self.printed: list[tuple[int, str]] = []

    def compile_later(self, text: str, fast: bool, load: Callable[[], object]) -> Callable[[], bytes] | None:
        """Note native code that `load` will need. Gives what waits for its object code, if that is being made."""
        return None

    def finish_compiling(self, group: int) -> None:  # noqa: B027
        """Make ready all kernels of the launches so far. Otherwise each is compiled when it is first needed."""

    @abstractmethod
    def launch(self, launch: Launch) -> Prepared:
        """The launch, compiled."""

    @abstractmethod
    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> Action:
        """An action that copies runs of elements. A row of `blocks` is (source start, target start, length)."""

    @abstractmethod
    def wait(self, leader: np.ndarray, follower: np.ndarray, lead: int) -> Action:
        """An action that waits until one shared counter is at least `lead` ahead of another."""

    @abstractmethod
    def post(self, counter: np.ndarray) -> Action:
        """An action that adds one to a shared counter, after everything before it has become visible."""

    @abstractmethod
    def chain(self, actions: Sequence[Action]) -> Callable[[], None]:
        """A function that runs this backend's actions in order, at less cost than calling each."""

    def declare(self, variable: Variable, data: np.ndarray, loaded: bool = False) -> list[Action]:
        """Actions that note that a variable's contents are now undefined or, if `loaded`, all new."""
        return []

    def check_output(self, name: str, variable: Variable) -> None:  # noqa: B027
        """Raise if a variable is not fit to be read as a result of the run. Only the checking mode can tell."""

    def forget(self, variable: Variable) -> None:  # noqa: B027
        """Drop whatever was derived from a variable's contents, since they are new."""

    def restart(self) -> None:  # noqa: B027
        """Drop whatever was derived from values that the last run computed."""

    def print(self, statement: Print, tile: int, values: Sequence[object]) -> None:
        """Keep a line that a codelet printed."""
        if len(self.printed) < MAX_PRINTS:
            self.printed.append((tile, statement.template.format(*values)))


def check_failure(launch: Launch, check: Check, tile: int, index: int, bound: int) -> CodeletError:
    """The error for a failed assertion or bounds check, which reads the same on every backend."""
    place = f"{check.where}: codelet '{launch.kernel.name}' on tile {tile}"
    if check.buffer is None:
        return CodeletError(f"{place} failed: {check.label}.")
    what = f"'{check.label}'"
    if check.buffer.kind != "local":
        variable = launch.operands[check.buffer.id].variable
        what += f" (tensor '{variable.name}')"
    valid = f"0 to {bound - 1} are valid here" if bound > 0 else "this tile holds none of it"
    return CodeletError(
        f"{place}: index {index} is out of range for {what}; {valid}. A codelet sees only its own tile's part of a "
        "tensor, numbered from 0."
    )
