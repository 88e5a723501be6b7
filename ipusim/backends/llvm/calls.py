"""Native calls with their arguments in place, and the one way from Python into native code: `chain`."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ipusim.backends.interface import Backend, Cancelled, Launch, check_failure
from ipusim.backends.llvm import frames
from ipusim.backends.llvm.actions import ACTIONS, write_actions
from ipusim.backends.llvm.jit import Library, load
from ipusim.backends.llvm.kernels import Module
from ipusim.ir.code import Buffer, Check, Kernel, Print

# (frame, first, last) -> why it stopped, or 0
_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
# (number of the print, tile, address of its values)
_Printer = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)
_SHORT_ARRAY = 256
_WORD_BYTES = 8


@dataclass(frozen=True)
class NativeCall:
    """The address of a native function, and its arguments, as `frames.py` describes them.

    `holds` keeps alive the code and all that the frame points to. `failure` makes the error for a failed check.

    If its rows can run in any order and at once, `divisible_bytes` is the data that they work on. It can then be cut at
    multiples of `stride`, and where parts cannot share a frame, `call_for_part` makes the same call with another.
    """

    function: int
    frame: np.ndarray
    first: int
    last: int
    holds: object = None
    failure: Callable[[], Exception] | None = None
    divisible_bytes: int = 0
    stride: int = 1
    call_for_part: Callable[[], "NativeCall"] | None = None

    def divided(self, count: int) -> list["NativeCall"]:
        units = (self.last - self.first) // self.stride
        edges = [self.first + units * number // count * self.stride for number in range(count + 1)]
        calls = [self, *(self.call_for_part() if self.call_for_part else self for _ in range(count - 1))]
        return [replace(call, first=edges[number], last=edges[number + 1]) for number, call in enumerate(calls)]

    def __call__(self) -> None:
        chain([self])()


def action_address(name: str) -> int:
    """The address of one of the functions in `actions.py`, which stay loaded."""
    return _actions().address(name)


def call_action(name: str, arrays: Sequence[np.ndarray], first: int, last: int) -> NativeCall:
    """A call of one of the functions in `actions.py`, whose frame has the addresses of `arrays`."""
    return NativeCall(action_address(name), _addresses(arrays), first, last, holds=arrays)


def chain(calls: Sequence[NativeCall]) -> Callable[[], None]:
    """A function that makes all the calls in order, and enters native code only once to do so."""
    rows = [(call.function, call.frame.ctypes.data, call.first, call.last) for call in calls]
    # The spare row gets the number of the call that stopped.
    table = np.array([*rows, (0, 0, 0, 0)], np.int64)
    address = table.ctypes.data
    count = len(calls)
    native = _Entry(action_address("chain"))

    def run() -> None:
        outcome = native(address, 0, count)
        if not outcome:
            return
        stopped = calls[table[-1, 0]]
        if stopped.failure and outcome == frames.CHECK_FAILED:
            raise stopped.failure()
        raise Cancelled

    return run


class NativeKernel:
    """A form of a kernel, compiled. Unless it is `hot`, compiling quickly matters more than running quickly."""

    def __init__(self, backend: Backend, kernel: Kernel, module: Module, hot: bool = True) -> None:
        self._backend = backend
        self._reports = module.reports
        self._text = module.text
        self._fast = hot and any(map(_may_be_long, kernel.buffers))
        self._made = backend.compile_later(self._text, self._fast, lambda: self._library)
        prints = any(isinstance(report, Print) for report in self._reports)
        self._printer = _Printer(self._print) if prints else None

    @functools.cached_property
    def _library(self) -> Library:
        return load(self._text, fast=self._fast, made=self._made)

    def call(self, launch: Launch, tally: np.ndarray | None = None) -> NativeCall:
        """The call for all of a launch's tiles. `tally` is the memory that this form finds at `frames.TALLY`."""
        status = np.zeros(frames.STATUS_WORDS, np.int64)
        status[frames.CANCEL_FLAG] = self._backend.cancelled.ctypes.data
        if self._printer:
            status[frames.PRINTER] = ctypes.cast(self._printer, ctypes.c_void_p).value or 0

        # A form that has no tally never looks at that word, so any array can stand in.
        arrays = [status, launch.tiles, status if tally is None else tally]
        for operand in launch.operands:
            arrays += [operand.data, operand.parts]

        def failure() -> Exception:
            number, tile, index, bound = status[frames.FAILED_CHECK :].tolist()
            check = self._reports[number]
            assert isinstance(check, Check)
            return check_failure(launch, check, tile, index, bound)

        frame = _addresses(arrays)
        # Checks and prints must come in the order of the tiles.
        data = 0 if self._reports else sum(int(each.lengths.sum()) * each.data.itemsize for each in launch.operands)
        function = self._library.address("entry")
        return NativeCall(function, frame, 0, len(launch.tiles), (arrays, self), failure, divisible_bytes=data)

    def _print(self, number: int, tile: int, address: int) -> None:
        """What native code calls for a print. Each value is at the start of a word of its own."""
        statement = self._reports[number]
        assert isinstance(statement, Print)
        words = ctypes.string_at(address, _WORD_BYTES * len(statement.args))
        values = []
        for position, arg in enumerate(statement.args):
            stored = np.frombuffer(words, arg.dtype.storage, count=1, offset=_WORD_BYTES * position)
            values.append(arg.dtype.decode(stored)[0])
        self._backend.print(statement, tile, values)


@functools.cache
def _actions() -> Library:
    return load(write_actions(), ACTIONS)


def _may_be_long(buffer: Buffer) -> bool:
    """Whether a loop over a buffer could repay vectorising it."""
    return buffer.kind == "tile" or buffer.size > _SHORT_ARRAY


def _addresses(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([array.ctypes.data for array in arrays], np.int64)
