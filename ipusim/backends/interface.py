"""What a tile group asks of a backend. Work is prepared once, as actions, and then run many times."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ipusim.errors import CodeletError
from ipusim.ir.code import Check, Kernel, Print
from ipusim.ir.program import Copy, Variable

Action = Any
MAX_PRINTS = 100_000


class Cancelled(Exception):
    """The run was stopped from outside, so the memory is in no defined state."""


@dataclass(frozen=True)
class Operand:
    """A group's part of a variable. Row t of `parts` is the start and length in `data` on a launch's t-th tile."""

    variable: Variable
    data: np.ndarray
    parts: np.ndarray
    constant: bool


@dataclass(frozen=True)
class Launch:
    """A kernel on some of a group's tiles."""

    kernel: Kernel
    operands: tuple[Operand, ...]
    tiles: np.ndarray

    def key(self, reads: Sequence[int]) -> tuple[Any, ...]:
        """Equal for launches on the same tiles, with the same sizes and the same variables as arguments `reads`."""
        sizes = (operand.variable.layout.extent_key for operand in self.operands)
        return self.tiles.tobytes(), *sizes, *(self.operands[number].variable for number in reads)

    def only(self, rows: np.ndarray) -> "Launch":
        operands = tuple(replace(operand, parts=operand.parts[rows]) for operand in self.operands)
        return Launch(self.kernel, operands, self.tiles[rows])


@dataclass
class Prepared:
    """A compiled launch. `actions(hot)` checks its indices, and is valid until a constant operand is loaded anew.

    A `hot` launch has run often, so actions that are faster but costly to make are likely to pay.

    `work()` has a row for each tile, and holds as long. With `tally`, the work varies instead: it is that of the latest
    call, and equal tallies mean equal work.
    """

    actions: Callable[[bool], list[Action]]
    work: Callable[[], np.ndarray]
    tally: np.ndarray | None = None


class Backend(ABC):
    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.cancelled = np.zeros(1, np.int64)
        self.printed: list[tuple[int, str]] = []

    @abstractmethod
    def launch(self, launch: Launch) -> Prepared: ...

    @abstractmethod
    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> Action:
        """Copy the runs that the rows of `blocks` give as (source start, target start, length), in elements."""

    @abstractmethod
    def wait(self, leader: np.ndarray, follower: np.ndarray, lead: int) -> Action:
        """Wait until one shared counter is at least `lead` ahead of another."""

    @abstractmethod
    def post(self, counter: np.ndarray) -> Action:
        """Add one to a shared counter, after everything before it has become visible."""

    @abstractmethod
    def chain(self, actions: Sequence[Action]) -> Callable[[], None]:
        """A function that runs the actions in order."""

    def declare(self, variable: Variable, data: np.ndarray, loaded: bool = False) -> list[Action]:
        """Actions that note that a variable's contents are now undefined or, if `loaded`, all new."""
        return []

    def check_output(self, name: str, variable: Variable) -> None:  # noqa: B027
        """A variable is about to be read as a result of the run."""

    def forget(self, variable: Variable) -> None:  # noqa: B027
        """A variable, which may be a constant operand, has new contents."""

    def print(self, statement: Print, tile: int, values: Sequence[Any]) -> None:
        if len(self.printed) < MAX_PRINTS:
            self.printed.append((tile, statement.template.format(*values)))


def check_failure(launch: Launch, check: Check, tile: int, index: int, bound: int) -> CodeletError:
    place = f"{check.where}: codelet '{launch.kernel.name}' on tile {tile}"
    if check.buffer is None:
        return CodeletError(f"{place} failed: {check.label}.")
    what = f"'{check.label}'"
    if check.buffer.kind != "local":
        what += f" (tensor '{launch.operands[check.buffer.id].variable.name}')"
    valid = f"0 to {bound - 1} are valid here" if bound > 0 else "this tile holds none of it"
    return CodeletError(
        f"{place}: index {index} is out of range for {what}; {valid}. A codelet sees only its own tile's part of a "
        "tensor, numbered from 0."
    )
