"""The host's C library. Both backends call the same functions, so that they agree to the last bit."""

import ctypes
import functools
import math
from collections.abc import Callable

from ipusim.ir.types import FLOAT64, DType

_BINARY = ("pow", "atan2", "hypot", "fmod")


def symbol_for(op: str, dtype: DType) -> str:
    """The C name of an operation: `exp` for float64, and `expf` for the narrower types."""
    return op if dtype is FLOAT64 else f"{op}f"


@functools.cache
def address_of(symbol: str) -> int:
    """The address of a function of the C library."""
    # Python's math module is linked against the platform's libm, which finds it without searching for it by name.
    library = ctypes.CDLL(getattr(math, "__file__", None))
    pointer = ctypes.cast(getattr(library, symbol), ctypes.c_void_p)
    return pointer.value or 0


@functools.cache
def library_function(op: str, dtype: DType) -> Callable[..., float]:
    """One of the IR's library functions, to call from Python."""
    number = ctypes.c_double if dtype is FLOAT64 else ctypes.c_float
    parameters = [number, number] if op in _BINARY else [number]
    prototype = ctypes.CFUNCTYPE(number, *parameters)
    return prototype(address_of(symbol_for(op, dtype)))
