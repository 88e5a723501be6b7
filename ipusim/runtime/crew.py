"""What is asked of the groups that own a range of tiles, and what they report.

One tile group is a crew, and so is a team of crews. A node's leader has the team of that node's groups, and the
controller has the team of all leaders. So each level speaks only to the next, in the same words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ipusim.compiler.executable import Position
from ipusim.runtime.checkpoints.parts import PartFile
from ipusim.runtime.store import Content, Piece

Phase = Literal["compute", "exchange", "sync"]


@dataclass(frozen=True)
class Window:
    """An order to run from `position`, for at most this many `supersteps`, as a task called `name`.

    With a `phase`, only that phase of one superstep runs. A window that lasts over `seconds` is cut short.
    """

    name: str
    position: Position
    supersteps: int = 1
    phase: Phase | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class WorkTable:
    """What a crew's tiles did in the superstep that is step number `step`: its t-th tile did `rows[which[t]]`."""

    step: int
    rows: np.ndarray
    which: np.ndarray


class Emitted(NamedTuple):
    """A crew's part of each value of the `Emit` that is step number `step`, after this many supersteps."""

    superstep: int
    step: int
    values: list[bytes]


class Printed(NamedTuple):
    """A line that a codelet printed in the superstep that completed this many."""

    superstep: int
    tile: int
    text: str


@dataclass
class Report:
    """What happened in a window, which ended at `position`.

    `trace` has the number of a table of work for each superstep. Only new `tables` are sent along, and `retired` ones
    will not come up again. Of the `emits` that were passed, `emitted` has those to which the crew has something to add,
    by their places in that count. `seconds` is the time that the work itself took.
    """

    position: Position
    trace: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    tables: dict[int, WorkTable] = field(default_factory=dict)
    retired: list[int] = field(default_factory=list)
    emits: int = 0
    emitted: dict[int, Emitted] = field(default_factory=dict)
    printed: list[Printed] = field(default_factory=list)
    error: Exception | None = None
    seconds: float = 0.0


def compact_trace(tables: ArrayLike) -> np.ndarray:
    """Numbers of tables in the narrowest type, since the controller takes in a long trace from every node."""
    trace = np.asarray(tables, np.int64)
    return trace.astype(np.min_scalar_type(trace.max(initial=0)))


class Crew(Protocol):
    """Variables are named by their ids, since these calls cross processes. Positions are those of the whole variable.

    `hold`, `release` and `cancel` are called from another thread, while a window runs.
    """

    def restart(self) -> None:
        """Get ready for a new run, of which the controller knows no table yet."""

    def load(self, contents: Mapping[int, Content]) -> None:
        """Replace the crew's parts of these variables."""

    def read(self, variable: int, start: int, stop: int) -> list[Piece]:
        """What the crew has of positions `start` to `stop - 1`."""

    def save(self, variables: Sequence[int], folder: Path) -> list[PartFile]:
        """Have each group write its parts of these variables to a file of its own in the folder."""

    def check_outputs(self) -> None:
        """In the checking mode, raise if an output has elements that were never written."""

    def run(self, window: Window) -> Report: ...

    def hold(self) -> int:
        """Begin no further superstep until `release`. Gives a superstep that no group has begun yet."""

    def release(self, stop: int) -> None:
        """Go on, and end the window before superstep `stop`."""

    def cancel(self) -> None:
        """End the window wherever it is. The crew cannot be used afterwards."""
