"""Native calls with their arguments in place."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ipusim.backends.interface import Backend, Cancelled, Launch, check_failure
from ipusim.backends.llvm import frames, kernels
from ipusim.backends.llvm.actions import ACTIONS, write_actions
from ipusim.backends.llvm.native import load
from ipusim.ir.code import Check, Kernel, Print

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_Printer = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)
_SHORT_ARRAY = 256


@dataclass(frozen=True)
class NativeCall:
    """`holds` keeps alive what the frame points to, and `failure` explains a failed check."""

    function: int
    frame: np.ndarray
    first: int
    last: int
    holds: Any = None
    failure: Callable[[], Exception] | None = None

    def __call__(self) -> None:
        chain([self])()


@functools.cache
def action_address(name: str) -> int:
    return load(write_actions(), ACTIONS)[ACTIONS.index(name)]


def call_action(name: str, arrays: Sequence[np.ndarray], first: int, last: int) -> NativeCall:
    return NativeCall(action_address(name), _addresses(arrays), first, last, arrays)


def chain(calls: Sequence[NativeCall]) -> Callable[[], None]:
    rows = [(call.function, call.frame.ctypes.data, call.first, call.last) for call in calls]
    table, native = np.array([*rows, (0, 0, 0, 0)], np.int64), _Entry(action_address("chain"))
    address, count = table.ctypes.data, len(calls)

    def run() -> None:
        if outcome := native(address, 0, count):
            failure = calls[table[-1, 0]].failure
            raise failure() if failure and outcome == frames.CHECK_FAILED else Cancelled()

    return run


class NativeKernel:
    """A form of a kernel, compiled. Unless it is `hot`, compiling quickly matters more than running quickly."""

    def __init__(self, backend: Backend, kernel: Kernel, module: kernels.Module, hot: bool = True) -> None:
        loops = any(buffer.kind == "tile" or buffer.size > _SHORT_ARRAY for buffer in kernel.buffers)
        self._backend, self._reports = backend, module.reports
        (self._function,) = load(module.text, fast=hot and loops)
        self._printer = _Printer(self._print) if any(isinstance(report, Print) for report in self._reports) else None

    def call(self, launch: Launch, tally: np.ndarray | None = None) -> NativeCall:
        def failure() -> Exception:
            number, tile, index, bound = status[frames.FAILED_CHECK :].tolist()
            check = self._reports[number]
            assert isinstance(check, Check)
            return check_failure(launch, check, tile, index, bound)

        status = np.zeros(frames.STATUS_WORDS, np.int64)
        status[frames.CANCEL_FLAG] = self._backend.cancelled.ctypes.data
        status[frames.PRINTER] = ctypes.cast(self._printer or 0, ctypes.c_void_p).value or 0
        arrays = [status, launch.tiles, status if tally is None else tally]
        arrays += [array for operand in launch.operands for array in (operand.data, operand.parts)]
        return NativeCall(self._function, _addresses(arrays), 0, len(launch.tiles), (arrays, self), failure)

    def _print(self, number: int, tile: int, address: int) -> None:
        statement = self._reports[number]
        assert isinstance(statement, Print)
        raw, types = ctypes.string_at(address, 8 * len(statement.args)), [arg.dtype for arg in statement.args]
        values = [dtype.decode(np.frombuffer(raw, dtype.storage, 1, 8 * i))[0] for i, dtype in enumerate(types)]
        self._backend.print(statement, tile, values)


def _addresses(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([array.ctypes.data for array in arrays], np.int64)
