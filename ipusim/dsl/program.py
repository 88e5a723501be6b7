"""The program that is being traced, and the blocks that are open in it."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from types import FrameType
from typing import Any, Literal, Self

from ipusim.dsl.untyped import UntypedTensors
from ipusim.errors import TraceError
from ipusim.ir.code import Location
from ipusim.ir.layout import Layout
from ipusim.ir.program import Graph, Step, Variable
from ipusim.ir.types import DType, DTypeLike, as_dtype
from ipusim.machine import Machine

_LIBRARY_PATHS = tuple(str(Path(__file__).parents[1] / name) for name in ("dsl", "ir", "ops", "__init__.py"))
_tracing = threading.local()
_watchers: list[Callable[["Program"], None]] = []


@dataclass(eq=False)
class Block:
    """Steps that run together. Tensors made in a block can be used until it is closed."""

    kind: str
    where: Location
    steps: list[Step] = field(default_factory=list)
    closed: bool = False
    used: set["Block"] = field(default_factory=set)


@dataclass(frozen=True)
class Channel:
    """The host's end of a print, a record or a callback. `record` names the list that keeps its values."""

    receive: Callable[..., Any] | None
    record: str | None = None


class Program:
    """A program for `tiles` tiles of a machine (by default, all). DSL code inside `with program:` adds to it."""

    def __init__(self, tiles: int | None = None, machine: Machine | str | Path = "gc200") -> None:
        if not isinstance(tiles, Integral | None):
            raise refuse(f"the number of tiles is an integer, not {tiles!r}. Name a machine with machine=.")
        model = Machine.load(machine)
        self.tiles = model.tiles_per_ipu * (model.ipus or 1) if tiles is None else int(tiles)
        self.machine = model.holding(self.tiles)
        self._graph = Graph(self.machine, self.tiles)
        self._channels: list[Channel] = []
        self._blocks: list[Block] = []
        self._stage: tuple[str, ...] = ()
        self._memo: dict[Any, Any] = {}

    def __enter__(self) -> Self:
        if self._blocks:
            raise TraceError(f"{caller()}: this program is already being traced.")
        self._outer = getattr(_tracing, "program", None)
        self._before = _snapshot(self._graph), list(self._channels), dict(self._memo)
        self._blocks = [Block("program", caller())]
        self._untyped = UntypedTensors(self._graph)
        _tracing.program = self
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _tracing.program = self._outer
        block = self._blocks[0]
        self._blocks = []
        self._stage = ()
        if kind is None:
            self._graph.main += block.steps
            for watcher in _watchers:
                watcher(self)
        else:
            block.closed = True
            self._graph, self._channels, self._memo = self._before

    def _emit(self, step: Step) -> None:
        step.stage = self._stage
        step.where = caller()
        self._blocks[-1].steps.append(step)
        self._untyped.note_writes(self._blocks[-1].steps)

    def _variable(
        self,
        name: str,
        dtype: DType,
        layout: Layout,
        shape: tuple[int, ...],
        space: Literal["tile", "host", "remote"] = "tile",
    ) -> Variable:
        variable = Variable(len(self._graph.variables), name, dtype, layout, shape, caller(), space)
        self._graph.variables.append(variable)
        return variable

    def _holds(self, variable: Variable) -> bool:
        """Whether the variable is this program's, rather than another program's or one of a `with` block that failed.

        Variables are equal if their numbers are, so only those of one program may be compared.
        """
        variables = self._graph.variables
        return variable.id < len(variables) and variables[variable.id] is variable

    def _channel(self, channel: Channel) -> int:
        self._channels.append(channel)
        return len(self._channels) - 1

    @contextmanager
    def _block(self, kind: str) -> Iterator[Block]:
        block = Block(kind, caller())
        self._blocks.append(block)
        try:
            yield block
        finally:
            block.closed = True
            self._blocks.pop()
            self._blocks[-1].used |= block.used


def _snapshot(graph: Graph) -> Graph:
    parts: dict[str, Any] = {name: part.copy() for name, part in vars(graph).items() if isinstance(part, list | dict)}
    return replace(graph, **parts)


def current() -> Program:
    """The program that is being traced. Library code reads its `tiles` and `machine`."""
    program: Program | None = getattr(_tracing, "program", None)
    if program is None:
        raise refuse("tensors are built inside a program. Put this code under `with Program() as program:`.")
    return program


@contextmanager
def watching_traces(watcher: Callable[[Program], None]) -> Iterator[None]:
    """Within this block, `watcher` gets each program at the end of a `with program:` that raised no error."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def user_frame() -> FrameType:
    """The innermost frame that is not part of the DSL, of the op libraries, or of a module with CHARGE_CALLERS set."""
    frame = sys._getframe(1)
    while frame.f_back and _is_library(frame):
        frame = frame.f_back
    return frame


def _is_library(frame: FrameType) -> bool:
    if frame.f_code.co_filename.startswith(_LIBRARY_PATHS):
        return True
    return frame.f_globals.get("__name__") == "contextlib" or "CHARGE_CALLERS" in frame.f_globals


def caller() -> Location:
    frame = user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def refuse(message: str) -> TraceError:
    """An error for library code to raise, which names the user's line."""
    return TraceError(f"{caller()}: {message}")


def element_type(dtype: DTypeLike) -> DType:
    """The type that a user has named, or an error with their line."""
    try:
        return as_dtype(dtype)
    except TraceError as error:
        raise refuse(str(error)) from None
