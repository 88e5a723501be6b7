"""The native backend. A superstep is one call into code that LLVM compiled for the host."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.backends.fused import fused_work
from ipusim.backends.interface import Backend, Cancelled, Launch, Prepared, check_failure
from ipusim.backends.llvm import kernels
from ipusim.backends.llvm.actions import ACTIONS, write_actions
from ipusim.backends.llvm.native import load
from ipusim.compiler.counting import add_counters
from ipusim.compiler.rehearsal import rehearse
from ipusim.ir.code import Block, Check, Print
from ipusim.ir.program import Copy, Variable

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_Printer = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)


@dataclass(frozen=True)
class _Action:
    """A native call. `holds` keeps alive what the frame points to."""

    function: int
    frame: np.ndarray
    first: int
    last: int
    holds: Any = None
    failure: Callable[[], Exception] | None = None


@dataclass(frozen=True)
class _Compiled:
    function: int
    reports: list[Check | Print]


@dataclass(frozen=True)
class _Codelet:
    main: _Compiled
    work: np.ndarray
    rehearsal: _Compiled | None = None
    reads: frozenset[int] = frozenset()


class LlvmBackend(Backend):
    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._functions = dict(zip(ACTIONS, load(write_actions(), ACTIONS), strict=True))
        self._run = _Entry(self._functions["chain"])
        self._codelets: dict[tuple[Any, ...], _Codelet] = {}
        self._rehearsed: dict[tuple[Any, ...], np.ndarray] = {}

    def launch(self, launch: Launch) -> Prepared:
        if fused := fused_work(launch, self.workers):
            return Prepared(self._bind(self._compile(launch, launch.kernel.body), launch), fused)
        codelet = self._codelet(launch)
        if codelet.rehearsal:
            return Prepared(self._bind(codelet.main, launch), lambda: self._rehearse(codelet, launch) @ codelet.work)
        tally = np.zeros((len(launch.tiles), len(codelet.work)), np.int64)
        return Prepared(self._bind(codelet.main, launch, tally), lambda: tally @ codelet.work, tally)

    def copy(self, source: np.ndarray, target: np.ndarray, blocks: np.ndarray, origin: Copy) -> _Action:
        arrays = source, target, blocks
        return _Action(self._functions[f"copy{source.itemsize}"], _addresses(*arrays), 0, len(blocks), arrays)

    def wait(self, leader: np.ndarray, follower: np.ndarray, lead: int) -> _Action:
        arrays = leader, follower, self.cancelled
        return _Action(self._functions["wait"], _addresses(*arrays), lead, 0, arrays)

    def post(self, counter: np.ndarray) -> _Action:
        return _Action(self._functions["post"], counter, 0, 0)

    def chain(self, actions: Sequence[_Action]) -> Callable[[], None]:
        rows = [(action.function, action.frame.ctypes.data, action.first, action.last) for action in actions]
        table, native = np.array([*rows, (0, 0, 0, 0)], np.int64), self._run
        address, count = table.ctypes.data, len(actions)

        def run() -> None:
            if outcome := native(address, 0, count):
                failure = actions[table[-1, 0]].failure
                raise failure() if failure and outcome == kernels.CHECK_FAILED else Cancelled()

        return run

    def forget(self, variable: Variable) -> None:
        self._rehearsed = {key: tally for key, tally in self._rehearsed.items() if variable not in key}

    def _codelet(self, launch: Launch) -> _Codelet:
        kernel = launch.kernel
        key = id(kernel), *(operand.constant for operand in launch.operands)
        if key not in self._codelets:
            counted = add_counters(kernel.body)
            split = rehearse(kernel.body, counted, {b for b in kernel.buffers if launch.operands[b.id].constant})
            main = self._compile(launch, split.performance if split else counted.body)
            rest = (self._compile(launch, split.rehearsal, fast=False), split.reads) if split else ()
            self._codelets[key] = _Codelet(main, counted.work, *rest)  # type: ignore[arg-type]
        return self._codelets[key]

    def _rehearse(self, codelet: _Codelet, launch: Launch) -> np.ndarray:
        assert codelet.rehearsal
        variables = [operand.variable for operand in launch.operands]
        sizes = (variable.layout.extent_key for variable in variables)
        key = id(codelet), launch.tiles.tobytes(), *sizes, *(variables[number] for number in sorted(codelet.reads))
        if key not in self._rehearsed:
            tally = np.zeros((len(launch.tiles), len(codelet.work)), np.int64)
            self.chain([self._bind(codelet.rehearsal, launch, tally)])()
            self._rehearsed[key] = tally
        return self._rehearsed[key]

    def _compile(self, launch: Launch, body: Block, fast: bool = True) -> _Compiled:
        buffers = launch.kernel.buffers
        module = kernels.write_module(buffers, body, self.workers)
        loops = any(buffer.kind == "tile" or buffer.size > 256 for buffer in buffers)
        return _Compiled(load(module.text, fast=fast and loops)[0], module.reports)

    def _bind(self, compiled: _Compiled, launch: Launch, tally: np.ndarray | None = None) -> _Action:
        def receive(number: int, tile: int, address: int) -> None:
            statement = compiled.reports[number]
            assert isinstance(statement, Print)
            raw = ctypes.string_at(address, 8 * len(statement.args))
            types = [arg.dtype for arg in statement.args]
            self.print(
                statement, tile, [t.decode(np.frombuffer(raw, t.storage, 1, 8 * i))[0] for i, t in enumerate(types)]
            )

        def failure() -> Exception:
            number, tile, index, bound = status[kernels.FAILED_CHECK :].tolist()
            return check_failure(launch, compiled.reports[number], tile, index, bound)  # type: ignore[arg-type]

        printer = _Printer(receive)
        status = np.zeros(kernels.FAILED_BOUND + 1, np.int64)
        status[kernels.CANCEL_FLAG] = self.cancelled.ctypes.data
        status[kernels.PRINTER] = ctypes.cast(printer, ctypes.c_void_p).value
        arrays = [status, launch.tiles, status if tally is None else tally]
        arrays += [array for operand in launch.operands for array in (operand.data, operand.parts)]
        return _Action(compiled.function, _addresses(*arrays), 0, len(launch.tiles), (arrays, printer), failure)


def _addresses(*arrays: np.ndarray) -> np.ndarray:
    return np.array([array.ctypes.data for array in arrays], np.int64)
