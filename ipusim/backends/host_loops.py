"""Loops over arrays that NumPy cannot express, written in Python and compiled for the host.

They serve work on the host, such as partitioning, and have no modelled cost.

    @compiled
    def count_columns(indices: np.ndarray, counts: np.ndarray) -> None:
        for entry in range(len(indices)):
            counts[indices[entry]] += 1

Arguments are numbers and contiguous one-dimensional arrays of booleans, integers, float32 or float64. The caller
allocates every array. A function returns one number or nothing, and may use:

- assignment, `if`, `while`, `for` over a `range` with a constant step, `break`, `continue` and `return`;
- `+ - * / // % & | ^ << >>`, comparisons, `and`, `or`, `not` and `a if condition else b`;
- `len`, `min`, `max`, `abs`, `int`, `float`, its module's numeric constants, and other compiled functions.

All arithmetic is in int64 or float64, in the order written. A variable keeps the type of its first value. An index
outside its array, negative ones included, raises IndexError. Other threads run during a call.

Where llvmlite does not load, the same function runs as Python. Its results are the same, provided that every integer
fits in 64 bits and in the array that it is stored in.
"""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

_SCALAR_TYPES = {"int": ctypes.c_int64, "float": ctypes.c_double, "bool": ctypes.c_bool, "none": None}
_compiling = threading.Lock()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as native code. It is compiled on its first call with each set of types, and then kept on disk."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        types = tuple(map(_type_of, arguments))
        # Threads that come at once would each compile it.
        with _compiling:
            native = _native(function, types)
        return native(*arguments)

    return call


def interpreted(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of running `function` as Python."""
    # The elements of a memoryview are Python's own numbers, which do not overflow as an int32 would.
    plain = [memoryview(each) if isinstance(each, np.ndarray) else each for each in arguments]  # type: ignore[arg-type]
    return function(*(each.item() if isinstance(each, np.generic) else each for each in plain))


def _type_of(argument: Any) -> np.dtype | str:
    if isinstance(argument, np.ndarray):
        if argument.ndim != 1 or not argument.flags.c_contiguous or not argument.dtype.isnative:
            raise TypeError("A compiled loop takes only contiguous one-dimensional arrays in the host's byte order.")
        return argument.dtype
    if isinstance(argument, bool | np.bool_):
        return "bool"
    return "int" if isinstance(argument, int | np.integer) else "float"


@functools.cache
def _native(function: Callable[..., Any], types: tuple[np.dtype | str, ...]) -> Callable[..., Any]:
    try:
        from ipusim.backends.llvm import jit
        from ipusim.backends.llvm.loop_writer import LoopWriter
    except (ImportError, OSError):
        return functools.partial(interpreted, function)
    writer = LoopWriter(function, types)
    library = jit.load(writer.text)
    parameters: list[Any] = [ctypes.POINTER(ctypes.c_int64)]
    for each in types:
        parameters += [_SCALAR_TYPES[each]] if isinstance(each, str) else [ctypes.c_void_p, ctypes.c_int64]
    entry = ctypes.CFUNCTYPE(_SCALAR_TYPES[writer.result_type], *parameters)(library.address("entry"))
    # The code is unloaded with the library.
    entry.library = library  # type: ignore[attr-defined]
    faults = writer.faults
    written = sorted(writer.written)

    def run(*arguments: Any) -> Any:
        if not all(arguments[position].flags.writeable for position in written):
            raise ValueError(f"{function.__name__} writes to an array that is read-only.")
        flat = []
        for each in arguments:
            flat += [each.ctypes.data, len(each)] if isinstance(each, np.ndarray) else [np.asarray(each).item()]
        fault = ctypes.c_int64(-1)
        result = entry(fault, *flat)
        if fault.value >= 0:
            error, message = faults[fault.value]
            raise error(message)
        return result

    return run
