"""The host's C library. Both backends call the same functions, so that they agree to the last bit."""

import ctypes
import functools
import math
from typing import Any

from ipusim.ir.types import FLOAT64, DType

_BINARY = ("pow", "atan2", "hypot", "fmod")


def symbol_for(op: str, dtype: DType) -> str:
    return op if dtype is FLOAT64 else f"{op}f"


@functools.cache
def c_function(symbol: str) -> Any:
    # Python's math module is linked against the platform's libm, which finds it without searching for it by name.
    return getattr(ctypes.CDLL(getattr(math, "__file__", None)), symbol)


@functools.cache
def library_function(op: str, dtype: DType) -> Any:
    number = ctypes.c_double if dtype is FLOAT64 else ctypes.c_float
    address = ctypes.cast(c_function(symbol_for(op, dtype)), ctypes.c_void_p).value
    return ctypes.CFUNCTYPE(number, *[number] * (2 if op in _BINARY else 1))(address or 0)
